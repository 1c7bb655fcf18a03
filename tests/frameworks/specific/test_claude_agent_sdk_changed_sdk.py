"""A later SDK may rename what is private to it, and a later Claude Code may send other messages."""

import inspect
import re

import pytest
from claude_agent_sdk._internal import client
from claude_agent_sdk._internal.query import Query
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call


@pytest.fixture
def rename(monkeypatch):
    """Gives the SDK a `Query` that is compiled from its own source, with one name changed."""

    def rename(name):
        module = inspect.getmodule(Query)
        source = re.sub(rf"(self\.|def ){name}\b", rf"\1{name}_renamed", inspect.getsource(Query))
        namespace = dict(vars(module))
        exec(source, namespace)
        renamed = namespace["Query"]
        renamed.start = lambda query: Query.start(query)  # Which the adapter has wrapped.
        monkeypatch.setattr(client, "Query", renamed)

    return rename


@pytest.mark.parametrize(
    "name", ["interrupted", "_handle_sdk_mcp_request", "_send_control_request"]
)
async def test_a_renamed_attribute_loses_a_detail_and_no_guard(
    driver, model, tools, exported, caplog, rename, name
):
    rename(name)
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    options = ao.instrument(driver.build(tools.all), hooks=hooks)
    for _ in range(2):
        assert await driver.run(options, one_call(model, "add", a=1, b=2).prompt) == ANSWER

    assert (tools.ran, [outcome(span) for span in exported().runs]) == ([], ["ok"] * 2)
    assert caplog.text.count(f"has no {name}") == 1


async def test_bare_mode_is_noticed_even_if_we_cannot_ask(driver, model, tools, crashes, rename):
    rename("_send_control_request")
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    options = ao.instrument(driver.build(tools.all, extra_args={"bare": None}), hooks=hooks)
    with pytest.raises(ao.HookError, match="without calling its hooks"):
        await driver.run(options, one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []
    crashes.clear()


async def test_without_what_guards_need_only_an_unguarded_agent_runs(
    driver, model, tools, crashes, rename
):
    rename("hooks")
    options, hooks = ao.instrument(driver.build(tools.all)), ao.Hooks()
    assert await driver.run(options, one_call(model, "add", a=1, b=0).prompt) == ANSWER

    hooks.before(ao.ToolCall)(lambda call: False)
    with pytest.raises(ao.HookError, match=r"Query\.hooks"):
        await driver.run(
            ao.instrument(options, hooks=hooks), one_call(model, "add", a=2, b=0).prompt
        )
    assert tools.ran == [("add", 1, 0)]
    crashes.clear()


async def test_a_message_that_we_misread_does_not_end_the_run(
    driver, model, tools, crashes, exported, monkeypatch
):
    read_messages = SubprocessCLITransport.read_messages

    async def with_an_odd_one(transport):
        async for frame in read_messages(transport):
            yield frame
            if frame.get("subtype") == "init":
                yield {"type": "stream_event", "event": {"type": "message_start", "message": 7}}

    monkeypatch.setattr(SubprocessCLITransport, "read_messages", with_an_odd_one)
    script = one_call(model, "add", a=1, b=2)
    assert await driver.run(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER

    assert outcome(exported().run()) == "ok"
    assert [name for name, _ in crashes] == ["claude_agent_sdk adapter"]
    crashes.clear()
