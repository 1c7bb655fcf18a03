"""`instrument()` attaches to the MCP server that runs in-process tools, too."""

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, workload


async def test_an_in_process_tool_is_still_one_call_judged_once(driver, model, tools, exported):
    hooks, judged = ao.Hooks(), []
    hooks.before(ao.ToolCall)(judged.append)
    ao.instrument(hooks=hooks)
    try:
        assert await driver.run(driver.build(tools.all), workload(model).prompt) == ANSWER
    finally:
        ao.uninstrument()

    seen = exported()
    assert [span.kind for span in seen.tool_calls] == ["INTERNAL"] * len(judged) != []
    failed = [span for span in seen.tool_calls if outcome(span) == "error"]
    assert (len(seen.traces), seen.count("agent_otel.tool.failures")) == (1, len(failed))
