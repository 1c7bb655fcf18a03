"""A request is one call, with the provider's figures, wherever it is made."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import agent_otel as ao
from agent_otel.testing import capture
from tests.frameworks.exported import outcome
from tests.support.model_bills import BILLS
from tests.support.model_script import Fail, Say, Tokens

TOKENS = Tokens(100, 10)


def say(model, text="one two three four"):
    return model.script(Say(text, tokens=TOKENS))


@pytest.mark.variants_too
async def test_a_request_in_a_tool_is_its_child_and_counts_for_the_run(
    ask, driver, model, exported
):
    async with ao.Run("worker") as run, ao.ToolCall("summarise"):
        await ask(say(model).prompt, temperature=1, max_tokens=50)

    seen = exported()
    [call] = seen.model_calls
    assert (seen.ancestors(call)[0].name, outcome(call)) == ("execute_tool summarise", "ok")
    assert seen.span_tokens() == seen.metric_tokens() == TOKENS
    assert run.usage.total_tokens == 110
    assert {
        "gen_ai.agent.name": "worker",
        "gen_ai.provider.name": driver.provider,
        "gen_ai.request.model": driver.model_name,
        "gen_ai.request.temperature": 1.0,
        "gen_ai.request.max_tokens": 50,
        "server.address": "127.0.0.1",
        "server.port": int(model.origin.rpartition(":")[2]),
    }.items() <= call.attributes.items()


async def test_tokens_and_dollars_are_those_on_the_bill(ask, driver, model):
    bills = [bill for bill in BILLS if bill.wire == driver.wire]
    assert bills
    for bill in bills:
        with capture() as seen, ao.Run("worker"):
            await ask(model.script(Say("Two words.", extra=bill.extra)).prompt, model=bill.model)
        call = seen.operation(ao.ModelCall)
        assert (call.usage.input_tokens, call.usage.output_tokens) == bill.tokens, bill.name
        assert call.cost == pytest.approx(bill.dollars), bill.name


async def test_an_unlisted_model_has_tokens_and_is_unpriced(api, model, exported):
    names = {"model": "acme-9", "modelVersion": "acme-9"}
    async with ao.Run("worker"):
        await api.ask(model.script(Say("ok", tokens=TOKENS, extra=names)).prompt, model="acme-9")

    seen = exported()
    assert "agent_otel.cost_usd" not in seen.model_calls[0].attributes
    assert (seen.metric_tokens(), seen.count("agent_otel.unpriced.calls")) == (TOKENS, 1)


@pytest.mark.variants_too
async def test_the_request_and_the_result_are_as_without_us(api, driver, model, exported):
    script = model.script(*[Say("one two", tokens=TOKENS)] * 4)

    async def both():
        whole = await api.ask(script.prompt, system="Be brief.")
        stream = await api.stream(script.prompt)
        chunks = await api.read(stream)
        return type(whole), driver.text(whole), type(stream), list(map(type, chunks))

    unseen = await both()
    async with ao.Run("worker"):
        assert await both() == unseen

    assert script.requests[2:] == script.requests[:2]
    assert len(exported().model_calls) == 2


@pytest.mark.parametrize("target", ["client", "everything"])
async def test_outside_a_run_it_is_a_trace_of_its_own_once_instrumented(
    target, api, model, exported
):
    client = api.client if target == "client" else None
    assert ao.instrument(client) is client
    await api.ask(say(model).prompt)
    ao.uninstrument(client)
    await api.ask(say(model).prompt)

    seen = exported()
    [call] = seen.model_calls
    assert not call.parent_id
    assert seen.count("gen_ai.client.inference.usage.input_tokens", gen_ai_agent_name="") == 100


@pytest.mark.variants_too
async def test_beneath_the_users_own_call_it_joins(ask, model, exported):
    async with ao.Run("worker"), ao.ModelCall("mine"):
        await ask(say(model).prompt)

    seen = exported()
    [call] = seen.model_calls
    assert (call.name, call.attributes["server.address"]) == ("chat mine", "127.0.0.1")
    assert seen.span_tokens() == seen.metric_tokens() == TOKENS


async def test_a_response_that_is_recorded_afterwards_counts_once(api, driver, model, exported):
    async with ao.Run("worker"):
        response = await api.ask(say(model).prompt)
        with ao.ModelCall("mine") as call:
            call.record(response)

    seen = exported()
    assert (len(seen.model_calls), seen.metric_tokens()) == (2, TOKENS)


async def test_overlapping_runs_keep_their_own_requests(api, driver, model, exported):
    async def run(number):
        async with ao.Run("worker", session_id=str(number)):
            prompt = model.script(Say("ok", tokens=Tokens(number, 1))).prompt
            if driver.is_async:
                return await api.ask_streamed(prompt)
            with ThreadPoolExecutor(1) as pool:
                return await asyncio.wrap_future(pool.submit(driver.ask, api.client, prompt))

    await asyncio.gather(*map(run, range(1, 9)))

    calls = [call.attributes for call in exported().model_calls]
    found = {(each["gen_ai.conversation.id"], each["gen_ai.usage.input_tokens"]) for each in calls}
    assert found == {(str(number), number) for number in range(1, 9)}


async def test_an_error_is_the_sdks_own_and_fails_the_call(ask, model, exported):
    with pytest.raises(Exception, match="scripted") as unseen:
        await ask(model.script(Fail()).prompt)
    with pytest.raises(type(unseen.value)), ao.Run("worker"):
        await ask(model.script(Fail()).prompt)

    seen = exported()
    [call] = seen.model_calls
    assert call.attributes["error.type"] == type(unseen.value).__name__
    assert seen.count("agent_otel.unpriced.calls") == 0


@pytest.mark.needs("retries")
@pytest.mark.parametrize("is_joined", [False, True])
async def test_a_retry_shows_on_the_span_and_in_a_counter(is_joined, api, model, exported):
    api.connect(retries=1)
    script = model.script(Fail(429, once=True), Say("ok", tokens=TOKENS))
    async with ao.Run("worker"), ao.ModelCall("mine") if is_joined else ao.Action("asking"):
        await api.ask(script.prompt)

    seen = exported()
    [call] = seen.model_calls
    assert (outcome(call), call.attributes["agent_otel.retries"]) == ("ok", 1)
    assert seen.count("agent_otel.model.retries", error_type="429") == 1
    assert seen.metric_tokens() == TOKENS


@pytest.mark.needs("embeddings")
async def test_embeddings_have_tokens_and_a_cost_and_are_no_model_call(api, model, exported):
    ao.hooks.before(ao.ModelCall)(lambda call: False)
    async with ao.Run("worker") as run:
        await api.embed(model.script(Say("", tokens=Tokens(1000))).prompt)

    seen = exported()
    [span] = [span for span in seen.spans if span.name.startswith("embeddings ")]
    assert seen.span_tokens() == seen.metric_tokens() == Tokens(1000)
    assert span.attributes["agent_otel.cost_usd"] == run.cost > 0


async def test_no_content_or_key_is_exported_by_default(ask, api, model, exported):
    api.connect(api_key="CANARY-key")
    async with ao.Run("worker"):
        await ask(f"CANARY {say(model, 'CANARY').prompt}", system="CANARY")
        with pytest.raises(Exception, match="CANARY"):
            await ask(model.script(Fail(message="CANARY")).prompt)

    seen = exported()
    assert len(seen.model_calls) == 2
    assert b"CANARY" not in seen.raw


async def test_content_is_exported_if_asked_for(ask, model):
    with capture(capture_content=True) as seen, ao.Run("worker"):
        await ask(f"A question. {say(model, 'The answer.').prompt}", system="Be brief.")

    span = next(span for span in seen.spans if span.instrumentation_scope.name == "agent_otel")
    exported = {key: json.dumps(value, default=dict) for key, value in span.attributes.items()}
    assert "A question." in exported["gen_ai.input.messages"]
    assert "The answer." in exported["gen_ai.output.messages"]
    assert "Be brief." in exported.get(
        "gen_ai.system_instructions", exported["gen_ai.input.messages"]
    )
