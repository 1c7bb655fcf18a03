"""A later SDK may hide its transport, and a later Claude Code may speak another protocol."""

import inspect

import pytest
from claude_agent_sdk import Transport

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import SDK_TRANSPORT
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call


async def test_bare_mode_is_noticed_even_if_we_cannot_ask(
    driver, model, tools, crashes, monkeypatch
):
    write = SDK_TRANSPORT.write

    async def misspelling(transport, data):
        await write(transport, data.replace("get_hooks_listing", "unknown_request"))

    monkeypatch.setattr(SDK_TRANSPORT, "write", misspelling)
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    options = ao.instrument(driver.build(tools.all, extra_args={"bare": None}), hooks=hooks)
    with pytest.raises(ao.HookError, match="without calling its hooks"):
        await driver.run(options, one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []
    crashes.clear()


@pytest.mark.parametrize("entry", ["run", "stream"])
async def test_without_its_transport_only_an_unguarded_agent_runs(
    driver, model, tools, crashes, monkeypatch, entry
):
    monkeypatch.setattr(Transport, "__subclasses__", list)
    monkeypatch.setattr(SDK_TRANSPORT, "connect", inspect.unwrap(SDK_TRANSPORT.connect))
    options, hooks, run = ao.instrument(driver.build(tools.all)), ao.Hooks(), getattr(driver, entry)
    assert await run(options, one_call(model, "add", a=1, b=0).prompt) == ANSWER

    hooks.before(ao.ToolCall)(lambda call: False)
    with pytest.raises(ao.HookError, match="transport"):
        await run(ao.instrument(options, hooks=hooks), one_call(model, "add", a=2, b=0).prompt)
    assert tools.ran == [("add", 1, 0)]
    crashes.clear()


async def test_a_message_that_we_misread_does_not_end_the_run(
    driver, model, tools, crashes, exported, monkeypatch
):
    read_messages = SDK_TRANSPORT.read_messages

    async def with_an_odd_one(transport):
        async for frame in read_messages(transport):
            yield frame
            if frame.get("subtype") == "init":
                yield {"type": "stream_event", "event": {"type": "message_start", "message": 7}}

    monkeypatch.setattr(SDK_TRANSPORT, "read_messages", with_an_odd_one)
    script = one_call(model, "add", a=1, b=2)
    assert await driver.run(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER

    assert outcome(exported().run()) == "ok"
    assert [name for name, _ in crashes] == ["claude_agent_sdk adapter"]
    crashes.clear()
