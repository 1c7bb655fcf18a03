"""The contract between a loop and its hooks, as the reference agent keeps it."""

import ast
import threading
from pathlib import Path

import pytest

import agent_otel as ao
from agent_otel import reference
from tests.reference.scripts import BAD_PLAN, DELEGATE, NOTES, PLAN, READ, READ_MISSING, WRITE


def test_it_imports_only_the_public_api():
    for source in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                assert not any(name.name.startswith("agent_otel.") for name in node.names), source
            elif isinstance(node, ast.ImportFrom):
                assert node.level < 2, source
                assert not (node.module or "").startswith("agent_otel"), source
            elif isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) != "self":
                assert not node.attr.startswith("_") or node.attr.endswith("__"), source
                assert owner != "ao" or node.attr in ao.__all__, source


def test_a_rejected_plan_goes_back_to_the_planner_with_the_reason(scripted):
    agent = scripted(BAD_PLAN, PLAN, "done")
    assert agent.run("task") == "done"
    *_, plan, objection = agent.model.requests[1]
    assert plan == {"role": "assistant", "content": BAD_PLAN}
    assert "step 1 does not begin with one of the tools" in objection["content"]


def test_planning_ends_at_the_limit_and_the_run_is_rejected(scripted, seen):
    with pytest.raises(ao.Reject, match="no plan was accepted"):
        scripted(BAD_PLAN, BAD_PLAN, PLAN, max_plans=2).run("task")
    assert [plan.outcome for plan in seen.find(ao.Plan)] == ["rejected", "rejected"]
    assert seen.metric("agent_otel_runs_total", outcome="rejected") == 1


@pytest.mark.parametrize("kind", [ao.Plan, ao.Step])
def test_a_final_rejection_is_not_tried_again(kind, scripted, seen):
    ao.hooks.after(kind, name="veto")(lambda op: ao.Reject("never", final=True))
    with pytest.raises(ao.Reject, match="never") as refusal:
        scripted(PLAN, "done", "done again").run("task")
    assert refusal.value.by == "veto"
    assert seen.operation(kind).outcome == seen.operation(ao.Run).outcome == "rejected"


@pytest.mark.parametrize("inside", [ao.Plan, ao.Step])
def test_a_rejected_model_call_is_not_taken_for_a_rejected_plan_or_step(inside, scripted, seen):
    ao.hooks.before(ao.ModelCall)(lambda call: not isinstance(call.parent, inside))
    with pytest.raises(ao.Reject):
        scripted(PLAN, "done").run("task")
    assert seen.operation(inside).outcome == "error"
    assert seen.metric("agent_otel_plan_rejections_total") == 0


def test_an_empty_answer_is_rejected_and_asked_for_again(scripted, seen):
    agent = scripted(PLAN, "", " \n", "done")
    assert agent.run("task") == "done"
    assert [step.outcome for step in seen.find(ao.Step)] == ["rejected", "rejected", "ok"]
    assert agent.model.last_heard.startswith("That was empty.")
    assert all(message["content"] for message in agent.model.requests[-1])


def test_a_model_that_never_answers_is_stopped(scripted, seen):
    with pytest.raises(ao.Stop):
        scripted(PLAN, READ, READ, READ, max_steps=2).run("task")
    assert seen.operation(ao.Run).step_count == 2
    assert seen.metric("agent_otel_run_stops_total", stopped_by="step_limit") == 1


def test_rewritten_input_steps_messages_and_args_are_used(scripted, folder):
    (folder / "other.txt").write_text("gamma")
    agent = scripted(PLAN, READ, "done")
    agent.hooks.before(ao.Run)(lambda run: setattr(run, "input", "another task"))
    agent.hooks.after(ao.Plan)(lambda plan: plan.steps.append("search: for gamma"))
    agent.hooks.before(ao.ModelCall)(lambda call: call.messages[0].update(name="rewritten"))
    agent.hooks.before(ao.ToolCall)(lambda call: call.args.update(path="other.txt"))
    agent.run("task")
    assert {request[1]["content"] for request in agent.model.requests} == {"another task"}
    assert {request[0]["name"] for request in agent.model.requests} == {"rewritten"}
    assert "2. search: for gamma" in agent.model.requests[1][0]["content"]
    assert agent.model.last_heard == "gamma"


def test_rewritten_outputs_are_used(scripted):
    agent = scripted(PLAN, READ, "done")

    def suffix(mark):
        return lambda op: setattr(op, "output", op.text + mark)

    agent.hooks.after(ao.ToolCall)(suffix(" tool"))
    agent.hooks.after(ao.ModelCall, where=lambda call: call.text == "done")(suffix(" model"))
    agent.hooks.after(ao.Step)(suffix(" step"))
    agent.hooks.after(ao.Run)(suffix(" run"))
    assert agent.run("task") == "done model step run"
    assert [m["content"] for m in agent.model.requests[-1][2:]] == [" step", f"{NOTES} tool"]


def test_around_wraps_every_operation(scripted):
    wrapped = []

    @ao.hooks.around()
    def note(op, proceed):
        wrapped.append(type(op).__name__)
        proceed()

    assert scripted(PLAN, READ, "done").run("task") == "done"
    assert " ".join(wrapped) == "Run Plan ModelCall Step ModelCall ToolCall Step ModelCall"


@pytest.mark.parametrize("kind", [ao.Run, ao.Step, ao.ModelCall])
def test_around_can_retry_a_failed_model(kind, scripted):
    @ao.hooks.around(kind)
    def retry(op, proceed):
        try:
            proceed()
        except ConnectionError:
            proceed()

    again = [PLAN] if kind is ao.Run else []
    assert scripted(PLAN, ConnectionError(), *again, "done").run("task") == "done"


def test_a_failed_tool_is_explained_without_the_folders_location(scripted):
    agent = scripted(PLAN, READ_MISSING, "done")
    assert agent.run("task") == "done"
    assert agent.model.last_heard == "Failed: FileNotFoundError: No such file or directory"


@pytest.mark.parametrize(
    ("name", "args", "told"),
    [
        ("run_shell", {}, "UnknownTool: there is no such tool; use list_files"),
        ("read_file", '{"path": "notes', "takes a JSON object with path"),
        ("read_file", "[1]", "takes a JSON object with path"),
        ("read_file", {"path": 7}, "path must be a string"),
        ("read_file", {}, "missing 1 required"),
        ("write_file", {"path": "notes.txt", "text": "", "overwrite": "no"}, "must be a boolean"),
    ],
)
def test_a_malformed_tool_call_fails_and_the_model_is_told(name, args, told, scripted, seen):
    agent = scripted(PLAN, [(name, args)], "done")
    assert agent.run("task") == "done"
    assert told in agent.model.last_heard
    assert seen.operation(ao.ToolCall).outcome == "error"


def test_a_read_only_agent_cannot_write(scripted, folder):
    agent = scripted(PLAN, WRITE, "done", read_only=True)
    agent.run("task")
    assert "no such tool" in agent.model.last_heard
    assert not (folder / "out.txt").exists()


def test_tools_run_in_parallel_under_their_step_and_answer_in_order(scripted, seen):
    together = threading.Barrier(2)
    ao.hooks.before(ao.ToolCall)(lambda call: together.wait(60))
    agent = scripted(PLAN, READ + READ_MISSING, "done")
    agent.run("task")
    assert {call.parent for call in seen.find(ao.ToolCall)} == {seen.find(ao.Step)[0]}
    asked, found, missing = agent.model.requests[-1][2:]
    assert [c["id"] for c in asked["tool_calls"]] == [m["tool_call_id"] for m in (found, missing)]
    assert (found["content"], missing["content"][:6]) == (NOTES, "Failed")


def test_calls_around_a_write_run_in_turn(scripted):
    threads = set()
    ao.hooks.before(ao.ToolCall)(lambda call: threads.add(threading.current_thread()))
    agent = scripted(PLAN, [*WRITE, ("read_file", {"path": "out.txt"})], "done")
    agent.run("task")
    assert (agent.model.last_heard, threads) == ("hello", {threading.current_thread()})


@pytest.mark.parametrize("calls", [READ, READ + READ], ids=["one", "parallel"])
def test_stop_passes_through_tool_calls(calls, scripted, seen):
    ao.hooks.before(ao.ToolCall)(lambda call: ao.Stop("enough"))
    agent = scripted(PLAN, calls, "done")
    with pytest.raises(ao.Stop, match="enough"):
        agent.run("task")
    assert (seen.operation(ao.Run).outcome, len(agent.model.requests)) == ("stopped", 2)


def test_the_sub_agent_is_a_child_of_its_tool_call(scripted, seen):
    agent = scripted(PLAN, DELEGATE, READ, "alpha does", "done")
    agent.run("task")
    assert agent.model.last_heard == "alpha does"
    tool = seen.span("execute_tool ask_reader")
    assert seen.span("invoke_agent reader").parent.span_id == tool.context.span_id


def test_a_stop_for_the_sub_agent_alone_is_told_to_the_model(scripted, seen):
    ao.hooks.after(ao.Step, agent="reader")(lambda step: ao.Stop("enough", output="so far"))
    agent = scripted(PLAN, DELEGATE, READ, "done")
    assert agent.run("task") == "done"
    assert agent.model.last_heard.endswith("was stopped: enough. It had said: so far")
    assert [run.outcome for run in seen.find(ao.Run)] == ["stopped", "ok"]


def test_every_model_call_is_streamed_and_counted(scripted, seen):
    scripted(PLAN, READ, "done").run("task")
    assert seen.metric("gen_ai_client_inference_time_to_first_chunk_seconds_count") == 3
    assert seen.metric("agent_otel_unpriced_calls_total") == 0
    spent = seen.metric("agent_otel_cost_usd_total", gen_ai_provider_name="scripted")
    assert spent == pytest.approx(seen.operation(ao.Run).cost)


def test_no_session_is_invented(scripted, seen):
    scripted(PLAN, "done").run("task")
    assert "gen_ai.conversation.id" not in seen.span("invoke_agent reference").attributes
