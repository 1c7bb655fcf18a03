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
