import agent_otel as ao
from agent_otel.core.lifecycle import phases


def test_a_reported_call_reaches_watchers_but_no_guard():
    hooks, heard = ao.Hooks(), []
    hooks.on_start(ao.ToolCall)(lambda call: heard.append("start"))
    hooks.before(ao.ToolCall)(lambda call: heard.append("guard"))
    hooks.on_end(ao.ToolCall)(lambda call: heard.append((call.outcome, call._executed)))
    with ao.Run("worker", hooks=hooks):
        phases.report(ao.ToolCall("erase"), ao.Reject("no", by="human"))

    assert heard == ["start", ("rejected", False)]
