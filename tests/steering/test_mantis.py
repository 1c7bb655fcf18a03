"""What Mantis's hooks promise, on the reference agent."""

import pytest

import agent_otel as ao
from tests.reference.scripts import DELEGATE, NOTES, PLAN, READ, READ_MISSING, WRITE


def test_tool_name_patterns(scripted):
    heard = []
    ao.hooks.before(ao.ToolCall, "*_file")(lambda call: heard.append(call.name))
    scripted(PLAN, READ, [("list_files", {})], WRITE, "done").run("task")
    assert heard == ["read_file", "write_file"]


def test_rewrites_chain(scripted, folder):
    ao.hooks.before(ao.ToolCall)(lambda call: call.args.update(text=call.args["text"] + " there"))
    ao.hooks.before(ao.ToolCall)(lambda call: call.args.update(text=call.args["text"].upper()))
    scripted(PLAN, WRITE, "done").run("task")
    assert (folder / "out.txt").read_text() == "HELLO THERE"


def test_block_with_a_note_that_the_model_sees(scripted, folder):
    ao.hooks.before(ao.ToolCall, "write_*")(lambda call: ao.Reject("ask first"))
    agent = scripted(PLAN, WRITE, "done")
    assert agent.run("task") == "done"
    assert agent.model.last_heard == "Rejected: ask first"
    assert not (folder / "out.txt").exists()


@pytest.mark.parametrize(("on_error", "is_written"), [("log", True), ("reject", False)])
def test_a_broken_hook_is_skipped_or_fails_closed(on_error, is_written, scripted, folder, seen):
    ao.hooks.before(ao.ToolCall, on_error=on_error, name="broken")(lambda call: 1 / 0)
    assert scripted(PLAN, WRITE, "done").run("task") == "done"
    assert (folder / "out.txt").exists() == is_written
    assert seen.metric("agent_otel_hook_errors_total", hook="broken") == 1
    seen.hook_errors.clear()


def test_tool_failure_is_its_own_case(scripted):
    heard = []
    ao.hooks.after(ao.ToolCall)(lambda call: heard.append(("used", call.args["path"])))
    ao.hooks.on_end(ao.ToolCall, outcome="error")(
        lambda c: heard.append(("failed", c.args["path"]))
    )
    scripted(PLAN, READ, READ_MISSING, "done").run("task")
    assert heard == [("used", "notes.txt"), ("failed", "missing.txt")]


def test_veto_on_prompt_submission(scripted):
    ao.hooks.before(ao.Run)(lambda run: "password" not in run.input)
    agent = scripted(PLAN, "done")
    with pytest.raises(ao.Reject):
        agent.run("print my password")
    assert agent.model.requests == []
    assert agent.run("print my name") == "done"


def test_veto_on_finishing(scripted):
    ao.hooks.after(ao.Step, where=lambda step: step.final)(lambda step: step.text != "too soon")
    assert scripted(PLAN, "too soon", READ, "done").run("task") == "done"


def test_veto_on_a_sub_agents_finishing(scripted):
    @ao.hooks.after(ao.Step, agent="reader")
    def read_first(step):
        if step.final and step.index == 0:
            raise ao.Reject("read it first")

    agent = scripted(PLAN, DELEGATE, "a guess", READ, "alpha", "done")
    assert agent.run("task") == "done"
    assert agent.model.requests[3][-1] == {"role": "user", "content": "read it first"}
    assert agent.model.last_heard == "alpha"


@pytest.mark.parametrize("is_allowed", [True, False])
@pytest.mark.parametrize("action", ["compact", "permission_request", "load_instructions"])
def test_veto_on_an_action_that_a_plug_in_adds_to_the_loop(action, is_allowed, scripted, seen):
    """The reference agent has none of the three; any loop gets them by opening an `Action`."""

    @ao.hooks.before(ao.Step)
    def perform(step):
        try:
            with ao.Action(action):
                step.messages.append({"role": "system", "content": action})
        except ao.Reject:
            pass

    ao.hooks.before(ao.Action, action)(lambda op: is_allowed)
    agent = scripted(PLAN, "done")
    agent.run("task")
    assert agent.model.last_heard == (action if is_allowed else "task")
    assert seen.span(action).attributes["agent_otel.outcome"] == (
        "ok" if is_allowed else "rejected"
    )


def test_watching_session_start_and_end_and_a_sub_agents_start(scripted):
    heard = []
    session = ao.match(ao.Run, where=lambda run: run.parent is None)
    ao.hooks.on_start(session)(lambda run: heard.append(f"start {run.session_id}"))
    ao.hooks.on_start(ao.Run, ~session)(lambda run: heard.append(f"sub-agent {run.name}"))
    ao.hooks.on_end(session)(lambda run: heard.append(f"end {run.session_id}"))
    scripted(PLAN, DELEGATE, "alpha", "done").run("task", session_id="s-1")
    assert heard == ["start s-1", "sub-agent reader", "end s-1"]


def test_watching_permission_denied(scripted):
    heard = []
    ao.hooks.before(ao.ToolCall, "write_*", name="permissions")(lambda call: False)
    ao.hooks.on_end(ao.ToolCall, outcome="rejected")(lambda c: heard.append((c.name, c.error.by)))
    scripted(PLAN, READ, WRITE, "done").run("task")
    assert heard == [("write_file", "permissions")]


@pytest.mark.parametrize("name", ["notification", "file_changed", "task_created"])
def test_watching_notifications_and_custom_events(name, scripted):
    heard = []

    @ao.hooks.after(ao.ToolCall)
    def announce(call):
        ao.emit("something_else")
        ao.emit(name, tool=call.name)

    ao.hooks.on_event(name)(lambda event: heard.append((event.run.name, event.attributes)))
    scripted(PLAN, WRITE, "done").run("task")
    assert heard == [("reference", {"tool": "write_file"})]


def test_the_messages_and_the_agent_are_in_reach(scripted):
    heard = []

    @ao.hooks.before(ao.ToolCall, "write_file")
    def note(call):
        heard.append((call.run.instance, call.parent.messages[-1]["content"]))

    agent = scripted(PLAN, READ, WRITE, "done")
    agent.run("task")
    assert heard == [(agent, NOTES)]


def test_a_plug_in_bundles_hooks_that_the_user_can_outrank_or_remove(scripted):
    plugin, heard = ao.Hooks(), []
    plugin.before(ao.Run)(lambda run: heard.append("plug-in before"))
    plugin.after(ao.Run)(lambda run: heard.append("plug-in after"))
    agent = scripted(PLAN, "done", PLAN, "done", hooks=plugin)
    agent.hooks.before(ao.Run, priority=1)(lambda run: heard.append("user"))
    agent.run("task")
    agent.hooks.remove(plugin)
    agent.run("task")
    assert heard == ["user", "plug-in before", "plug-in after", "user"]
