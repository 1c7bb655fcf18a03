import pytest

import agent_otel as ao
from tests.support import conventions


def one_run():
    with ao.Run("support", "hello", session_id="s1", user_id="u1"):
        with ao.Step(), ao.Plan() as plan, ao.ModelCall("gpt-4o", "openai") as call:
            call.usage = ao.Usage(100, 10)
            plan.steps = ["search"]
        with ao.Step(), ao.ToolCall("search", {"q": "x"}, call_id="c1") as tool:
            tool.output = "found"
        with ao.Action("compact"):
            ao.emit("compacted", tokens=5)


def parents(spans):
    names = {span.context.span_id: span.name for span in spans}
    return {span.name: span.parent and names[span.parent.span_id] for span in spans}


def test_a_run_is_one_trace_with_a_span_for_everything_but_steps(capture):
    one_run()
    assert parents(capture.spans) == {
        "invoke_agent support": None,
        "plan support": "invoke_agent support",
        "chat gpt-4o": "plan support",
        "execute_tool search": "invoke_agent support",
        "compact": "invoke_agent support",
    }
    assert {f"{span.context.trace_id:032x}" for span in capture.spans} == {
        op.trace_id for op in capture.operations
    }
    assert {span.attributes["user.id"] for span in capture.spans} == {"u1"}
    assert capture.metric("agent_otel_runs_total", outcome="ok") == 1
    assert capture.metric("agent_otel_cost_usd_total") == pytest.approx(0.00035)
    conventions.check(capture.spans, capture.metrics_data)
