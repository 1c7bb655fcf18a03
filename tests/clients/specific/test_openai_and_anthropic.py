"""What the two SDKs share: raw responses, the `parse` and `stream` helpers, copies and retries."""

import gc
import json
import socket
import weakref
from contextlib import asynccontextmanager

import anthropic
import openai
import pydantic
import pytest

import agent_otel as ao
from agent_otel.kit import Adapter
from tests.clients.drivers.anthropic import Messages
from tests.clients.drivers.base import Api, settled
from tests.clients.drivers.openai import Chat, Responses
from tests.clients.seams import without_each_seam
from tests.clients.test_requests import TOKENS, say
from tests.frameworks.exported import outcome
from tests.frameworks.waiting import until
from tests.support.model_script import Fail, Hang, Say


class Answer(pydantic.BaseModel):
    number: int


class Sdk(Api):
    def raw(self, prompt, way="with_streaming_response", is_streamed=False):
        ask = self.driver.stream if is_streamed else self.driver.ask
        return ask(getattr(self.client, way), prompt)

    def helper(self, name, prompt, typed=False):
        client, messages = self.client, self.driver.messages(prompt)
        if isinstance(self.driver, Messages):
            resource, key, given = client.beta.messages, "output_format", {"max_tokens": 9}
        elif isinstance(self.driver, Responses):
            resource, key, given = client.responses, "text_format", {}
        else:
            resource, key, given = client.chat.completions, "response_format", {}
            given = {} if typed else {"stream_options": {"include_usage": True}}
        given["input" if key == "text_format" else "messages"] = messages
        return getattr(resource, name)(model="m", **given, **({key: Answer} if typed else {}))

    @asynccontextmanager
    async def entering(self, manager):
        if self.driver.is_async:
            async with manager as value:
                yield value
        else:
            with manager as value:
                yield value


@pytest.fixture(
    params=[(Chat, False), (Chat, True), (Responses, True), (Messages, False), (Messages, True)],
    ids=lambda each: f"{each[0].name}-{'async' if each[1] else 'sync'}",
)
async def sdk(request, model):
    kind, is_async = request.param
    sdk = Sdk(kind(model, is_async))
    yield sdk
    await sdk.disconnect()


@pytest.mark.parametrize("is_joined", [False, True])
async def test_a_body_counts_once_however_it_is_read(is_joined, sdk, model, exported):
    ways = [(False, "parse"), (False, "json"), (False, "iter_bytes"), (True, "parse")]
    ways += [(True, "iter_lines"), (True, "read")]
    for is_streamed, way in ways:
        async with (
            ao.Run("worker") as run,
            ao.ModelCall("mine") if is_joined else ao.Action("asking"),
            sdk.entering(sdk.raw(say(model).prompt, is_streamed=is_streamed)) as raw,
        ):
            got = await settled(getattr(raw, way)())
            if way.startswith("iter") or (is_streamed and way == "parse"):
                assert await sdk.read(got)
            else:
                assert b"four" in await settled(raw.read())
        assert run.usage.total_tokens == 110, (is_streamed, way)

    seen = exported()
    assert [outcome(call) for call in seen.model_calls] == ["ok"] * len(ways)
    assert seen.span_tokens().input == seen.metric_tokens().input == 100 * len(ways)


async def test_a_stream_that_is_left_is_cancelled_when_its_block_ends(sdk, model, exported):
    ao.instrument(sdk.client)
    for way in ("helper", "parse", "iter_lines", "unread"):
        prompt = model.script(Hang("one two three four")).prompt
        manager = (
            sdk.helper("stream", prompt) if way == "helper" else sdk.raw(prompt, is_streamed=True)
        )
        async with sdk.entering(manager) as opened:
            if way != "unread":
                chunks = opened if way == "helper" else await settled(getattr(opened, way)())
                await sdk.read(chunks, 1)
        [call] = exported().model_calls
        # The bytes behind the first line may have said already that the answer is over.
        assert outcome(call) in ("cancelled", "ok" if way == "iter_lines" else None), way
        exported.forget()


async def test_the_stream_helper_is_one_call_that_guards_can_refuse(sdk, model, exported):
    ao.hooks.after(ao.ModelCall)(lambda call: call.text != "one two three four")
    with pytest.raises(ao.Reject), ao.Run("worker"):
        async with sdk.entering(sdk.helper("stream", say(model).prompt)) as stream:
            await sdk.read(stream)

    assert exported().metric_tokens() == TOKENS


@pytest.mark.parametrize("is_joined", [False, True])
async def test_an_answer_that_cannot_be_parsed_is_paid_for(is_joined, sdk, model, exported):
    inner = ao.ModelCall("mine") if is_joined else ao.Action("asking")
    with pytest.raises(ValueError, match=r"Answer|pars"), ao.Run("worker"), inner:
        await settled(sdk.helper("parse", say(model, "{}").prompt, typed=True))

    assert exported().metric_tokens() == TOKENS


async def test_rewritten_text_is_parsed_again(sdk, model):
    ao.hooks.after(ao.ModelCall)(lambda call: setattr(call, "output", '{"number": 2}'))
    async with ao.Run("worker"):
        answer = await settled(sdk.helper("parse", say(model, '{"number": 1}').prompt, typed=True))

    parsed = getattr(answer, "output_parsed", None) or getattr(answer, "parsed_output", None)
    assert (parsed or answer.choices[0].message.parsed) == Answer(number=2)


@pytest.mark.parametrize("in_place", [False, True])
async def test_a_rewrite_reaches_a_raw_body(in_place, sdk, model):
    @ao.hooks.after(ao.ModelCall)
    def censor(call):
        if not in_place:
            call.output = "***"
        elif hasattr(call.output, "choices"):
            call.output.choices[0].message.content = "***"
        else:
            getattr(call.output, "output", [call.output])[0].content[0].text = "***"

    async with ao.Run("worker"), sdk.entering(sdk.raw(say(model).prompt)) as raw:
        body = (await settled(raw.read())).decode()

    assert ("***" in body, "four" in body, "server" in raw.headers) == (True, False, True)


async def test_hooks_see_and_rewrite_what_extra_body_sends(sdk, model):
    script, key = say(model), "input" if isinstance(sdk.driver, Responses) else "messages"
    extra = {key: sdk.driver.messages(f"secret {script.prompt}")}

    @ao.hooks.before(ao.ModelCall)
    def redact(call):
        call.messages[0]["content"] = call.messages[0]["content"].replace("secret", "***")

    async with ao.Run("worker"):
        await sdk.ask("replaced", extra_body=extra)

    assert (script.told("***"), script.told("secret")) == (True, False)
    assert "secret" in json.dumps(extra)


async def test_messages_from_a_generator_arrive_whole_after_a_hook_has_read_them(model):
    sdk, script, read = Sdk(Messages(model, False)), say(model), []
    ao.hooks.before(ao.ModelCall)(lambda call: read.extend(call.messages))
    messages = sdk.driver.messages(script.prompt)
    async with ao.Run("worker"):
        sdk.client.messages.create(model="m", max_tokens=9, messages=iter(messages))

    assert read == json.loads(script.requests[0])["messages"] == messages


async def test_copies_of_a_client_keep_its_hooks(sdk, model):
    rules = ao.Hooks()
    rules.before(ao.ModelCall)(lambda call: False)
    ao.instrument(sdk.client, hooks=rules)
    sdk.client = sdk.client.with_options(timeout=9).copy()
    with pytest.raises(ao.Reject):
        await sdk.ask(say(model).prompt)


async def test_retries_name_a_server_error_or_a_lost_connection(sdk, model, exported, monkeypatch):
    sdk.connect(retries=1)
    monkeypatch.setattr(type(sdk.client), "_calculate_retry_timeout", lambda *_, **__: 0)
    with ao.Run("worker"), socket.socket() as closed:
        await sdk.ask(model.script(Fail(503, once=True), Say("ok")).prompt)
        closed.bind(("127.0.0.1", 0))
        sdk.client.base_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises((openai.APIConnectionError, anthropic.APIConnectionError)):
            await sdk.ask("anyone there?")

    seen = exported()
    reasons = ("503", "ConnectError", "APIConnectionError")
    first, *second = (seen.count("agent_otel.model.retries", error_type=each) for each in reasons)
    assert (first, sum(second)) == (1, 1)


@pytest.mark.parametrize("is_joined", [False, True])
async def test_nothing_keeps_a_finished_call(is_joined, sdk, model):
    class Canary:
        pass

    canaries = weakref.WeakSet()

    @ao.hooks.on_start(ao.ModelCall)
    def mark(call):
        canaries.add(call.state.setdefault("canary", Canary()))

    async def ask():
        async with ao.Run("worker"), ao.ModelCall("mine") if is_joined else ao.Action("asking"):
            await sdk.ask_streamed(say(model).prompt)
            async with sdk.entering(sdk.raw(say(model).prompt, is_streamed=True)) as raw:
                await sdk.read(await settled(raw.parse()))
            assert canaries

    await ask()
    # The loop closes the SDK's async generators, and each holds the next.
    await until(lambda: (gc.collect(), not canaries)[1], timeout=30)


async def test_a_tool_that_a_parameter_turns_on_does_not_pass_by_a_guard(sdk, model, crashes):
    key = "mcp_servers" if isinstance(sdk.driver, Messages) else "web_search_options"
    ao.hooks.before(ao.ToolCall)(lambda call: True)
    with pytest.raises(ao.HookError), ao.Run("worker"):
        await sdk.ask(say(model).prompt, extra_body={key: [{"name": "shop"}]})
    crashes.clear()


async def test_without_any_one_seam_a_request_counts(sdk, model):
    ao.instrument(sdk.client)
    for path in without_each_seam(Adapter.loaded[sdk.driver.provider]):
        async with ao.Run("worker") as run:
            await sdk.ask(say(model).prompt)
        assert run.usage.total_tokens == 110, path
