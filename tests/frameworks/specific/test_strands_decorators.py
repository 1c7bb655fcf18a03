"""`@ao.tool` on either side of Strands' `@tool`."""

import pytest
from strands import Agent, tool

import agent_otel as ao
from tests.frameworks.tools import one_call


@pytest.mark.parametrize("name", ["add", "double"])
@pytest.mark.parametrize(("outer", "inner"), [(ao.tool, tool), (tool, ao.tool)])
async def test_the_tool_stays_and_is_judged_once(driver, model, exported, outer, inner, name):
    @outer
    @inner
    def add(a: int) -> str:
        """Add one."""
        return f"got {a + 1}"

    class Calculator:
        @outer
        @inner
        async def double(self, a: int) -> str:
            """Double."""
            return f"got {a * 2}"

    judged = []
    ao.hooks.before(ao.ToolCall)(lambda call: judged.append(call.name))
    agent = Agent(driver.build().model, tools=[add, Calculator().double], callback_handler=None)
    script = one_call(model, name, a=1)
    await driver.run(ao.instrument(agent), script.prompt)

    assert "got 2" in script.requests[-1]
    assert (judged, len(exported().tool_calls)) == ([name], 1)
    assert (add(2), judged) == ("got 3", [name, "add"])
