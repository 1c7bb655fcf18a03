"""What SumoSpace's hooks promise, on the reference agent."""

import pytest

import agent_otel as ao
from tests.reference.scripts import BAD_PLAN, DELEGATE, NOTES, PLAN, READ, READ_MISSING


def test_task_start(scripted):
    agent, heard = scripted(PLAN, "done"), []
    ao.hooks.on_start(ao.Run)(lambda run: heard.append((run.input, len(agent.model.requests))))
    agent.run("tidy up")
    assert heard == [("tidy up", 0)]


def test_plan_created_is_seen_before_the_critic(scripted):
    heard = []
    ao.hooks.after(ao.Plan)(lambda plan: heard.append((plan.steps, plan.reasoning, plan.outcome)))
    scripted(BAD_PLAN, PLAN, "done").run("task")
    assert heard == [
        (["run_shell: cat the notes"], None, None),
        (["read_file: read the notes"], "Look, then answer.", None),
    ]


def test_plan_approved(scripted):
    heard = []
    ao.hooks.on_end(ao.Plan, outcome="ok")(lambda plan: heard.append((plan.attempt, plan.steps)))
    scripted(BAD_PLAN, PLAN, "done").run("task")
    assert heard == [(2, ["read_file: read the notes"])]


def test_plan_rejected_with_reason_and_attempt(scripted):
    heard = []

    @ao.hooks.on_end(ao.Plan, outcome="rejected")
    def note(plan):
        heard.append((plan.attempt, plan.error.by, plan.error.reason))

    scripted("Hello.", "1. write_file: now", PLAN, "done").run("task")
    assert heard == [
        (1, "critic", "it has no numbered steps"),
        (2, "critic", "it writes before it has looked at anything"),
    ]


def test_tool_call_with_arguments_and_step(scripted):
    heard = []
    ao.hooks.on_start(ao.ToolCall)(lambda call: heard.append((call.args, call.parent.index)))
    scripted(PLAN, READ, READ_MISSING, "done").run("task")
    assert heard == [({"path": "notes.txt"}, 0), ({"path": "missing.txt"}, 1)]


def test_tool_result_with_error_and_duration(scripted):
    heard = []

    @ao.hooks.on_end(ao.ToolCall)
    def note(call):
        heard.append((call.output, type(call.error), 0 < call.duration < call.run.duration))

    scripted(PLAN, READ, READ_MISSING, "done").run("task")
    assert heard == [(NOTES, type(None), True), (None, FileNotFoundError, True)]


def test_task_complete_with_the_runs_summary(scripted, seen):
    heard = []

    @ao.hooks.on_end(ao.Run, outcome="ok")
    def note(run):
        heard.append((run.output, run.step_count, run.usage.total_tokens, run.cost))

    scripted(PLAN, READ, "done").run("task")
    calls = seen.find(ao.ModelCall)
    tokens, cost = sum(c.usage.total_tokens for c in calls), sum(c.cost for c in calls)
    assert heard == [("done", 2, tokens, pytest.approx(cost))]


@pytest.mark.parametrize(
    ("replies", "error", "outcome"),
    [
        ([PLAN, ConnectionError()], ConnectionError, "error"),
        ([BAD_PLAN] * 3, ao.Reject, "rejected"),
    ],
    ids=["a crash", "plan retries run out"],
)
def test_task_failed(replies, error, outcome, scripted):
    heard = []
    ao.hooks.on_end(ao.Run, outcome=ao.FAILED)(lambda run: heard.append((run.outcome, run.error)))
    with pytest.raises(error) as raised:
        scripted(*replies).run("task")
    assert heard == [(outcome, raised.value)]


def test_a_session_id_throughout(scripted, seen):
    scripted(PLAN, READ + DELEGATE, READ, "alpha", "done").run("task", session_id="s-1")
    assert len(seen.find(ao.Run)) == 2
    assert {op.run.session_id for op in seen.operations} == {"s-1"}
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.spans} == {"s-1"}
