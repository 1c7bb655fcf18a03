"""A tool call knows the user's function, where the framework's tool does."""

import inspect

import pytest

import agent_otel as ao
from tests.frameworks.tools import one_call


@pytest.mark.needs("knows_tool_functions")
async def test_a_guard_selects_by_the_tools_function(driver, model, tools):
    hooks = ao.Hooks()

    @hooks.before(ao.ToolCall, where=lambda call: inspect.unwrap(call.function) is tools.add)
    def forbid(call):
        raise ao.Reject("no sums")

    script = one_call(model, "add", a=1, b=2)
    await driver.run(driver.instrument(driver.build(tools.all), hooks=hooks), script.prompt)

    assert script.told("no sums")


@pytest.mark.needs("knows_tool_functions")
async def test_a_decorated_function_of_another_name_is_the_same_call(
    driver, model, tools, exported
):
    hooks, judged = ao.Hooks(), []
    hooks.before(ao.ToolCall)(judged.append)
    agent = driver.instrument(driver.build([ao.tool(name="sum")(tools.add)]), hooks=hooks)
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)

    assert tools.ran == [("add", 1, 2)]
    assert len(judged) == len(exported().tool_calls) == 1
