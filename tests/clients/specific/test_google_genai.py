"""What is particular to google-genai: automatic function calling, chats and unread routes."""

import contextlib
import json
from functools import partial

import pytest
from google.genai import errors, types
from pydantic import BaseModel

import agent_otel as ao
from agent_otel.clients.google_genai import ADAPTER
from agent_otel.kit import Seam
from tests.clients.drivers.base import Api, settled
from tests.clients.drivers.google_genai import GeminiApi, Vertex
from tests.clients.test_requests import TOKENS, say
from tests.frameworks.exported import outcome
from tests.support.model_script import Call, Fail, Say, Use

MODEL = GeminiApi.model_name


@pytest.fixture(params=[False, True], ids=["sync", "async"])
async def gemini(request, model):
    api = Api(GeminiApi(model, request.param))
    api.side = api.driver.side(api.client)
    yield api
    await api.disconnect()


@pytest.fixture(params=["whole", "stream", "chat", "chat-stream"])
def loop(request, gemini):
    """Gives the model these functions, and returns its last text."""

    async def ask(prompt, *functions):
        config = {"tools": list(functions)}
        if request.param.startswith("chat"):
            chat = gemini.side.chats.create(model=MODEL, config=config)
            send = chat.send_message if request.param == "chat" else chat.send_message_stream
            result = await settled(send(prompt))
        else:
            send = gemini.ask if request.param == "whole" else gemini.stream
            result = await send(prompt, **config)
        is_stream = request.param.endswith("stream")
        return (await gemini.read(result))[-1].text if is_stream else result.text

    return ask


ran = []


def add(a: int, b: int) -> int:
    """Add two numbers."""
    ran.append((a, b))
    return a + b


@pytest.fixture(autouse=True)
def _nothing_has_run():
    ran.clear()


def adding(model, turns=1):
    uses = [Use(Call("add", a=1, b=2), tokens=TOKENS)] * turns
    return model.script(*uses, Say("done", tokens=TOKENS))


def tool_spans(seen):
    return [span for span in seen.spans if span.name.startswith("execute_tool")]


async def test_function_calling_is_a_run_with_each_request_and_call(loop, gemini, model, exported):
    unseen, script, judged, rules = adding(model), adding(model), [], ao.Hooks()
    await loop(unseen.prompt, add)
    rules.before(ao.ToolCall)(lambda call: judged.append(call.args))
    ao.instrument(gemini.client, hooks=rules)
    assert await loop(script.prompt, add) == "done"

    seen = exported()
    assert [
        each.replace(script.prompt, unseen.prompt) for each in script.requests
    ] == unseen.requests
    assert [call.name for call in seen.model_calls] == [f"generate_content {MODEL}"] * 2
    assert [outcome(call) for call in seen.model_calls] == ["ok"] * 2
    assert [seen.run_of(span) for span in tool_spans(seen)] == [seen.run("google_genai")]
    assert (judged, seen.metric_tokens()) == ([{"a": 1, "b": 2}], TOKENS + TOKENS)


async def test_a_clients_budget_holds_between_requests(loop, gemini, model):
    script = adding(model, 5)
    ao.instrument(gemini.client, hooks=ao.policies.budget(tokens=200))
    with pytest.raises(ao.Stop):
        await loop(script.prompt, add)

    assert len(script.requests) == 2


async def test_a_rejected_function_does_not_run_and_the_model_is_told(loop, model, exported):
    script = adding(model)
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    async with ao.Run("worker"):
        assert await loop(script.prompt, add) == "done"

    assert (ran, script.told("was rejected")) == ([], True)
    assert [outcome(span) for span in tool_spans(exported())] == ["rejected"]


async def test_a_stop_from_a_tool_guard_is_not_turned_into_text(gemini, model):
    @ao.hooks.before(ao.ToolCall)
    def stop(call):
        raise ao.Stop("enough")

    script = adding(model)
    with pytest.raises(ao.Stop), ao.Run("worker"):
        await gemini.ask(script.prompt, tools=[add])

    assert (ran, len(script.requests)) == ([], 1)


async def test_guards_rewrite_arguments_and_results(gemini, model):
    ao.hooks.before(ao.ToolCall)(lambda call: call.args.update(b=40))
    ao.hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", f"about {call.output}"))
    script = adding(model)
    async with ao.Run("worker"):
        await gemini.ask(script.prompt, tools=[add])

    assert (ran, script.told("about 41")) == ([(1, 40)], True)


async def test_a_function_that_raises_fails_once_with_its_own_error(gemini, model, exported):
    def add(a: int, b: int):
        raise ZeroDivisionError("no sum")

    async def add_async(a: int, b: int):
        add(a, b)

    add_async.__name__, script = "add", adding(model)
    async with ao.Run("worker"):
        function = add_async if gemini.driver.is_async else add
        await gemini.ask(script.prompt, tools=[ao.tool(function)])

    [span] = tool_spans(exported())
    assert (span.attributes["error.type"], script.told("no sum")) == ("ZeroDivisionError", True)


@pytest.mark.parametrize("block", [partial(ao.Run, "worker"), ao.using], ids=["run", "using"])
async def test_a_chats_stream_keeps_the_guards_of_the_block_that_asked(block, gemini, model):
    script, rules = say(model), ao.Hooks()
    rules.before(ao.ModelCall)(lambda call: False)
    with block(hooks=rules):
        chat = gemini.side.chats.create(model=MODEL)
        stream = await settled(chat.send_message_stream(script.prompt))
    with pytest.raises(ao.Reject):
        await gemini.read(stream)

    assert script.requests == []


async def test_a_rewritten_answer_is_parsed_again(gemini, model):
    class Note(BaseModel):
        text: str

    ao.hooks.after(ao.ModelCall)(
        lambda call: setattr(call, "output", call.text.replace("pin", "*"))
    )
    async with ao.Run("worker"):
        prompt = say(model, json.dumps({"text": "pin"})).prompt
        response = await gemini.ask(prompt, response_schema=Note)

    assert response.parsed == Note(text="*")


async def test_a_raw_response_is_counted_and_judged(gemini, model, exported):
    ao.hooks.after(ao.ModelCall)(lambda call: "three" not in call.text)
    with pytest.raises(ao.Reject), ao.Run("worker"):
        await gemini.ask(say(model).prompt, should_return_http_response=True)

    assert exported().metric_tokens() == TOKENS


async def test_a_tool_that_google_runs_does_not_pass_a_tool_guard(gemini, model, crashes):
    ao.hooks.before(ao.ToolCall)(lambda call: True)
    with pytest.raises(ao.HookError, match="google_search"), ao.Run("worker"):
        await gemini.ask(say(model).prompt, tools=[types.Tool(google_search={})])
    crashes.clear()


async def test_embeddings_have_the_count_that_the_sdk_gives_or_are_unpriced(
    gemini, model, exported
):
    counted = model.script(Say("", extra={"usageMetadata": {"promptTokenCount": 7}}))
    async with ao.Run("worker"):
        await gemini.embed(say(model).prompt)
        has_count = hasattr(await gemini.embed(counted.prompt), "usage_metadata")

    seen = exported()
    found = seen.metric_tokens().input, seen.count("agent_otel.unpriced.calls")
    assert found == ((7, 1) if has_count else (0, 2))


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_image_is_unpriced_unless_it_fails(is_async, model, exported):
    api = Api(Vertex(model, is_async))
    draw = partial(api.driver.side(api.client).models.generate_images, model="imagen-4")
    async with ao.Run("worker"):
        await settled(draw(prompt=say(model).prompt))
        with pytest.raises(errors.ClientError):
            await settled(draw(prompt=model.script(Fail()).prompt))
    await api.disconnect()

    assert exported().count("agent_otel.unpriced.calls", gen_ai_request_model="imagen-4") == 1


@pytest.mark.filterwarnings("ignore:Interactions usage is experimental")
async def test_interactions_and_live_sessions_do_not_pass_a_guard(gemini, crashes):
    rules = ao.Hooks()
    rules.before(ao.ModelCall)(lambda call: True)
    ao.instrument(gemini.client, hooks=rules)
    with pytest.raises(ao.HookError, match="interactions"):
        await settled(gemini.side.interactions.create(model=MODEL, input="Hello."))
    with pytest.raises(ao.HookError, match="Live API"):
        await gemini.client.aio.live.connect(model=MODEL).__aenter__()
    crashes.clear()


async def test_without_any_one_private_name_it_counts_and_no_guard_is_skipped(
    gemini, model, exported, crashes
):
    seams = [seam for route in ADAPTER.choice.routes for seam in route.seams]
    paths, resolve = [seam.path for seam in seams if seam.is_private], Seam.resolve
    assert paths
    rules = ao.Hooks()
    rules.before(ao.ToolCall)(lambda call: False)
    try:
        for path in paths:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(
                    Seam, "resolve", lambda it, path=path: it.path != path and resolve(it)
                )
                ADAPTER.choose_routes()
            async with ao.Run("worker") as run:
                await gemini.ask(say(model).prompt)
                await gemini.ask_streamed(say(model).prompt)
            with contextlib.suppress(ao.HookError), ao.Run("worker", hooks=rules):
                await gemini.ask(adding(model).prompt, tools=[add])
            assert (run.usage.total_tokens, ran) == (220, []), path
    finally:
        ADAPTER.choose_routes()
        crashes.clear()
