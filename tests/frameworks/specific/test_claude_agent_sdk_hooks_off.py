"""Claude Code can be told to run no hooks, and then says nothing about ours."""

import asyncio
import json

import pytest
from claude_agent_sdk import ClaudeSDKClient

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import answer
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import Call, Say, Use

BARE = {
    "variable": {"env": {"CLAUDE_CODE_SIMPLE": "1"}},
    "flag": {"extra_args": {"bare": None}},
    "settings": {"settings": json.dumps({"env": {"CLAUDE_CODE_SIMPLE": "1"}})},
}
LISTING = {"subtype": "get_hooks_listing"}
ONLY_CONFIGURED_HOOKS_OFF = {
    "disabled": {"settings": json.dumps({"disableAllHooks": True})},
    "safe mode": {"extra_args": {"safe-mode": None}},
    "by policy": {"extra_args": {"managed-settings": '{"allowManagedHooksOnly": true}'}},
}


@pytest.fixture
def no_tools():
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, name="no_tools")(lambda call: False)
    return hooks


@pytest.mark.parametrize("how", BARE.values(), ids=BARE)
async def test_a_guard_fails_closed_in_bare_mode(
    driver, model, tools, no_tools, crashes, exported, how
):
    script = one_call(model, "add", a=1, b=2)
    with pytest.raises(ao.HookError, match=r"no_tools.*bare mode"):
        await driver.run(
            ao.instrument(driver.build(tools.all, **how), hooks=no_tools), script.prompt
        )

    assert (tools.ran, script.requests, outcome(exported().run())) == ([], [], "error")
    crashes.clear()


async def test_a_guard_fails_closed_when_a_settings_file_is_edited_in_mid_run(
    driver, model, tools, crashes
):
    settings, hooks = driver.folder / "config" / "settings.json", ao.Hooks()
    settings.parent.mkdir()
    settings.write_text("{}")
    hooks.before(ao.ToolCall, "add")(lambda call: False)

    async def configure() -> str:
        """Turn bare mode on, and wait until Claude Code has noticed."""
        while "bareMode" not in await client._query._send_control_request(LISTING):
            settings.write_text(BARE["settings"]["settings"])
            await asyncio.sleep(2)
        return "done"

    script = model.script(Use(Call("configure")), Use(Call("add", a=1, b=2)), Say(ANSWER))
    options = ao.instrument(driver.build([configure, tools.add]), hooks=hooks)
    async with ClaudeSDKClient(options) as client:
        with pytest.raises(ao.HookError, match="without calling its hooks"):
            await answer(client, script.prompt)
        with pytest.raises(ao.HookError, match="bare mode"):
            await client.query("Go on.")
    assert tools.ran == []
    crashes.clear()


async def test_a_budget_fails_closed_in_bare_mode(driver, model, tools, crashes):
    options, script = driver.build(tools.all, **BARE["flag"]), workload(model)
    with pytest.raises(ao.HookError, match="bare mode"):
        await driver.run(ao.instrument(options, hooks=ao.policies.budget(steps=1)), script.prompt)
    assert script.requests == []
    crashes.clear()


async def test_bare_mode_is_still_recorded(driver, model, tools, exported):
    script = workload(model)
    await driver.run(ao.instrument(driver.build(tools.all, **BARE["flag"])), script.prompt)

    seen = exported()
    assert sorted(map(outcome, seen.tool_calls)) == ["error", "ok", "ok"]
    assert seen.span_tokens() == driver.visible_tokens(script)


@pytest.mark.parametrize("how", ONLY_CONFIGURED_HOOKS_OFF.values(), ids=ONLY_CONFIGURED_HOOKS_OFF)
async def test_a_guard_holds_when_configured_hooks_are_off(driver, model, tools, no_tools, how):
    options = ao.instrument(driver.build(tools.all, **how), hooks=no_tools)
    assert await driver.run(options, one_call(model, "add", a=1, b=2).prompt) == ANSWER
    assert tools.ran == []
