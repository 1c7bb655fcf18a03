"""Through every framework, a call has the tokens and the cost that its provider bills."""

import contextlib

import pytest

import agent_otel as ao
from agent_otel.testing import capture
from tests.frameworks import billed_agents
from tests.support.model_bills import BILLS, BY_NAME, FAILED, INCOMPLETE
from tests.support.model_script import Call, Say, Tokens, Use
from tests.support.structured import structured


def pytest_generate_tests(metafunc):
    """A framework gets the bills in the wire formats that it can reach."""
    wires = metafunc.config.driver_class.wire_formats
    for name, bills in (("bill", BILLS), ("plain", [BY_NAME["responses-standard"]])):
        if name in metafunc.fixturenames:
            reached = [pytest.param(bill, id=bill.name) for bill in bills if bill.wire in wires]
            skip = pytest.mark.skip(reason="the driver has none of this case's `wire_formats`")
            metafunc.parametrize(name, reached or [pytest.param(None, marks=skip)])


@pytest.fixture(params=["run", pytest.param("stream", marks=pytest.mark.needs("stream"))])
def ask(request, driver, model, monkeypatch):
    """Runs an agent to which the provider gives one bill's response."""

    async def ask(bill, hooks=None, **extra):
        script = model.script(Say("Two words.", extra=bill.extra | extra))
        agent = driver.instrument(billed_agents.build(driver, bill, monkeypatch), hooks=hooks)
        await getattr(driver, request.param)(agent, script.prompt)

    return ask


def own_calls(seen):
    return [span.attributes for span in seen.model_calls if span.scope == "agent_otel"]


async def test_tokens_and_dollars_are_those_on_the_bill(ask, bill, exported):
    await ask(bill)

    seen = exported()
    call = own_calls(seen)[-1]
    assert (call["gen_ai.usage.input_tokens"], call["gen_ai.usage.output_tokens"]) == bill.tokens
    assert call.get("agent_otel.cost_usd") == pytest.approx(bill.dollars)
    assert seen.count("agent_otel.unpriced.calls") == (bill.dollars is None)
    if answered := bill.extra.get("model") or bill.extra.get("modelVersion"):
        assert call["gen_ai.response.model"] == answered
    assert "stopstop" not in call.get("gen_ai.response.finish_reasons", ())


async def test_a_response_that_failed_is_an_error(ask, plain, exported):
    hooks, errors = ao.Hooks(), []
    hooks.on_end(ao.ModelCall)(lambda call: errors.append(call.error))
    with contextlib.suppress(Exception):  # Some frameworks raise, and some carry on.
        await ask(plain, hooks, **FAILED)

    call = own_calls(exported())[0]
    assert call["agent_otel.outcome"] == "error"
    has_raised = isinstance(errors[0], Exception)
    assert call["error.type"] == (type(errors[0]).__name__ if has_raised else "server_error")
    assert call["agent_otel.cost_usd"] == pytest.approx(plain.dollars)


async def test_a_response_that_was_cut_short_says_why(ask, plain, exported):
    with contextlib.suppress(Exception):
        await ask(plain, **INCOMPLETE)

    call = own_calls(exported())[0]
    [reason] = call["gen_ai.response.finish_reasons"]
    assert reason in ("max_output_tokens", "max_tokens", "length")  # Or the framework's own word.
    assert call["agent_otel.cost_usd"] == pytest.approx(plain.dollars)


async def test_a_request_that_a_hook_makes_is_a_call_of_its_own(
    ask, plain, driver, model, exported
):
    from openai import OpenAI

    hooks, verdicts = ao.Hooks(), []

    def judge(call):
        prompt = model.script(Say("Fine.", tokens=Tokens(7, 3))).prompt
        with OpenAI(**driver.client_options()) as client:
            verdicts.append(client.responses.create(model="judge", input=prompt).output_text)

    for register in (hooks.before, hooks.after, hooks.on_end):
        register(ao.ModelCall, ~ao.match("judge"))(judge)  # Else each judges the others' requests.
    await ask(plain, hooks)

    calls = own_calls(exported())
    judged = [call for call in calls if call.get("gen_ai.request.model") == "judge"]
    [call] = [call for call in calls if call not in judged]
    assert verdicts == ["Fine."] * 3
    assert [each["gen_ai.usage.input_tokens"] for each in judged] == [7] * 3
    assert call["agent_otel.cost_usd"] == pytest.approx(plain.dollars)


@pytest.mark.needs("stream")
async def test_a_streamed_turn_that_only_calls_tools_has_them_as_its_message(driver, model, tools):
    script = model.script(Use(Call("add", a=1, b=2)), Say("3"))
    with capture(capture_content=True) as seen:
        await driver.stream(driver.instrument(driver.build(tools.all)), script.prompt)

    said = [
        part
        for span in seen.spans
        if span.attributes.get("gen_ai.operation.name") == "chat"
        if "gen_ai.output.messages" in span.attributes
        for message in structured(span.attributes["gen_ai.output.messages"])
        for part in message["parts"]
    ]
    [call] = [part for part in said if part["type"] == "tool_call"]
    assert (call["name"].split("__")[-1], call["arguments"]) == ("add", {"a": 1, "b": 2})
