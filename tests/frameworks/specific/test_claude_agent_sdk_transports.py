"""The adapter finds each connection's transport, whoever made it, and leaves nothing open."""

import asyncio
import copy
import inspect
from unittest import mock

import pytest
from claude_agent_sdk import ClaudeSDKClient, StreamEvent, query

import agent_otel as ao
from agent_otel.kit.adapter import adapter_for
from tests.frameworks.drivers.claude_helpers import SDK_TRANSPORT, answer
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Say


class Proxy:
    """A user's transport, which need not be a subclass of `Transport`."""

    def __init__(self, options):
        self.inner = SDK_TRANSPORT("", options)

    def __getattr__(self, name):
        return getattr(self.inner, name)


async def by_query(options, transport, prompt):
    return [each async for each in query(prompt=prompt, options=options, transport=transport)]


async def by_client(options, transport, prompt):
    async with ClaudeSDKClient(options, transport) as client:
        assert client.options is options
        await client.query(prompt)
        return [each async for each in client.receive_response()]


@pytest.fixture
def no_tools():
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    return hooks


@pytest.mark.parametrize("entry", [by_query, by_client])
async def test_a_users_transport_is_guarded_and_keeps_its_partial_messages(
    driver, model, tools, no_tools, exported, entry
):
    options, script = driver.build(tools.all), one_call(model, "add", a=1, b=2)
    streaming = copy.copy(options)
    streaming.include_partial_messages = True
    transport = Proxy(streaming)
    messages = await entry(ao.instrument(options, hooks=no_tools), transport, script.prompt)

    assert (messages[-1].result, tools.ran, [*vars(transport)]) == (ANSWER, [], ["inner"])
    assert any(isinstance(each, StreamEvent) for each in messages)
    assert exported().span_tokens() == driver.visible_tokens(script)


async def test_query_closes_its_transport_before_it_raises_a_guards_error(driver, model):
    hooks, options = ao.Hooks(), driver.build()
    hooks.after(ao.Run)(lambda run: False)
    transport = Proxy(options)
    with pytest.raises(ao.Reject):
        await by_query(
            ao.instrument(options, hooks=hooks), transport, model.script(Say("a")).prompt
        )
    assert not transport.is_ready()


async def test_a_client_that_connects_again_is_still_followed(
    driver, model, tools, no_tools, exported
):
    client = ClaudeSDKClient(ao.instrument(driver.build(tools.all), hooks=no_tools))
    await client.connect()
    first = copy.copy(client)  # The SDK forgets the first connection without closing it.
    await client.connect(one_call(model, "add", a=1, b=2).prompt)
    assert await answer(client) == ANSWER
    await client.disconnect()
    await first.disconnect()

    assert (tools.ran, outcome(exported().run())) == ([], "ok")


class Resetting(Proxy):
    async def connect(self):
        await self.close()
        await self.inner.connect()


class Binding(Proxy):
    async def connect(self):
        await self.inner.connect()
        self.write, self.read_messages = self.inner.write, self.inner.read_messages


@pytest.mark.parametrize(("kind", "entry"), [(Resetting, by_query), (Binding, by_client)])
async def test_a_prompt_is_guarded_whatever_the_transport_does_to_connect(
    driver, model, exported, kind, entry
):
    hooks, options, script = ao.Hooks(), driver.build(), model.script(Say(ANSWER))
    hooks.before(ao.Run)(lambda run: script.prompt not in run.input)
    with pytest.raises(ao.Reject):
        await entry(ao.instrument(options, hooks=hooks), kind(options), script.prompt)
    assert script.requests == []


async def test_another_attribute_of_a_client_is_not_taken_for_its_transport(
    driver, model, exported
):
    client = ClaudeSDKClient(ao.instrument(driver.build()))
    client.microphone, script = mock.Mock(), model.script(Say(ANSWER))
    async with client:
        assert await answer(client, script.prompt) == ANSWER
    assert exported().span_tokens() == script.total


async def test_attaching_again_under_another_librarys_wrapper_follows_a_client_once(
    driver, model, tools, no_tools, exported
):
    options = ao.instrument(driver.build(tools.all), hooks=no_tools)
    connect = ClaudeSDKClient.connect

    async def theirs(client, prompt=None):  # Without `functools.wraps`, it hides ours.
        return await connect(client, prompt)

    ClaudeSDKClient.connect = theirs
    adapter_for(driver.framework).choose_routes()
    try:
        messages = await by_client(options, None, one_call(model, "add", a=1, b=2).prompt)
    finally:
        ClaudeSDKClient.connect = inspect.unwrap(connect)
        adapter_for(driver.framework).choose_routes()

    assert (messages[-1].result, tools.ran, outcome(exported().run())) == (ANSWER, [], "ok")


async def test_clients_at_once_keep_their_own_guards_and_totals(
    driver, model, tools, no_tools, exported
):
    plain = driver.build(tools.all)
    options = [ao.instrument(copy.copy(plain), hooks=each) for each in (no_tools, None)]
    scripts = [one_call(model, "add", a=a, b=0) for a in range(3)]
    await asyncio.gather(
        by_client(options[0], None, scripts[0].prompt),
        by_query(options[1], None, scripts[1].prompt),
        by_client(plain, None, scripts[2].prompt),
    )

    seen = exported()
    ours = [span for span in seen.tool_calls if span.scope == "agent_otel"]
    assert sorted(tools.ran) == [("add", 1, 0), ("add", 2, 0)]
    assert sorted(map(outcome, ours)) == ["ok", "rejected"]
    assert seen.span_tokens().input == scripts[0].total.input + scripts[1].total.input
