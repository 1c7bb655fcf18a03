"""Every kind of tool failure counts, and only a run that fails is an error."""

import contextlib

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Fail, Use


async def failed_tool_in_a_run_that_recovered(driver, exported, tools, script, name):
    assert await driver.run(driver.instrument(driver.build(tools)), script.prompt) == ANSWER

    seen = exported()
    tool, run = seen.tool(name), seen.run()
    assert (tool.status, outcome(tool)) == ("ERROR", "error")
    assert (run.status != "ERROR", outcome(run)) == (True, "ok")
    assert seen.count("agent_otel.tool.failures") == 1
    labels = {"gen_ai_tool_name": name, "error_type": tool.attributes["error.type"]}
    assert seen.count("agent_otel.tool.failures", **labels) == 1
    return tool


@pytest.mark.short
async def test_a_tool_that_raises(driver, model, tools, exported):
    script = one_call(model, "explode", reason="out of order")
    tool = await failed_tool_in_a_run_that_recovered(driver, exported, tools.all, script, "explode")

    expected = "ValueError" if driver.reveals_tool_exceptions else "_OTHER"
    assert tool.attributes["error.type"] == expected


@pytest.mark.short
@pytest.mark.needs("failing_tool")
async def test_a_tool_that_returns_an_error_value(driver, model, exported):
    refuse = driver.failing_tool("not today")
    script = one_call(model, "refuse")
    await failed_tool_in_a_run_that_recovered(driver, exported, [refuse], script, "refuse")


async def test_a_tool_given_bad_arguments(driver, model, tools, exported):
    script = one_call(model, "add", a=1)
    await failed_tool_in_a_run_that_recovered(driver, exported, tools.all, script, "add")
    assert tools.ran == []


async def test_a_tool_that_the_model_invented(driver, model, tools, exported):
    script = one_call(model, "teleport")
    # Some frameworks end the run over it.
    with contextlib.suppress(Exception):
        await driver.run(driver.instrument(driver.build(tools.all)), script.prompt)

    seen = exported()
    assert outcome(seen.run()) == ("ok" if script.finished else "error")
    assert outcome(seen.tool("teleport")) == "error"
    assert seen.count("agent_otel.tool.failures") == 1
    labels = {"gen_ai_tool_name": "_OTHER", "error_type": "UnknownTool"}
    assert seen.count("agent_otel.tool.failures", **labels) == 1
    assert [point for point in seen.points if "teleport" in point.attributes.values()] == []


def test_a_failing_model_fails_the_run(driver, model, tools, exported, run_agent):
    script = model.script(Use(Call("add", a=1, b=2)), Fail())
    # Some frameworks report the failure in their result.
    with contextlib.suppress(Exception):
        run_agent(driver.instrument(driver.build(tools.all)), script.prompt)

    seen = exported()
    run = seen.run()
    assert (run.status, outcome(run)) == ("ERROR", "error")
    assert run.attributes["error.type"]
    assert seen.count("agent_otel.runs", outcome="error") == 1
    assert seen.model_calls[-1].status == "ERROR"
    assert seen.span_tokens() == driver.visible_tokens(script)


@pytest.mark.can(Capability.WRAP_TOOL)
@pytest.mark.needs("reveals_tool_exceptions")
async def test_a_tool_that_around_retries_has_not_failed(driver, model, exported):
    hooks, attempts = ao.Hooks(), []

    def flaky() -> str:
        """Fail once."""
        attempts.append(1)
        if len(attempts) == 1:
            raise ConnectionError
        return "second time lucky"

    @hooks.around(ao.ToolCall)
    async def retry(call, proceed):
        try:
            await proceed()
        except ConnectionError:
            await proceed()

    script = one_call(model, "flaky")
    await driver.run(driver.instrument(driver.build([flaky]), hooks=hooks), script.prompt)

    seen = exported()
    assert script.told("second time lucky")
    assert outcome(seen.tool("flaky")) == "ok"
    assert seen.count("agent_otel.tool.failures") == 0


@pytest.mark.can(Capability.WRAP_TOOL)
@pytest.mark.needs("reveals_tool_exceptions")
def test_around_sees_a_tools_exception_however_the_agent_is_run(driver, model, tools, run_agent):
    hooks = ao.Hooks()

    @hooks.around(ao.ToolCall)
    async def fall_back(call, proceed):
        try:
            await proceed()
        except ValueError:
            return "plan B"

    script = one_call(model, "explode", reason="out of order")
    run_agent(driver.instrument(driver.build(tools.all), hooks=hooks), script.prompt)

    assert script.told("plan B")
