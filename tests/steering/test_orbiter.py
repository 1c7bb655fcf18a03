"""What Orbiter's hooks promise, on the reference agent."""

import asyncio

import pytest

import agent_otel as ao
from tests.reference.scripts import PLAN, READ, WRITE


def test_start_finished_and_before_and_after_each_call(scripted):
    heard = []
    ao.hooks.on_start(ao.Run)(lambda run: heard.append("start"))
    ao.hooks.on_end(ao.Run, outcome="ok")(lambda run: heard.append("finished"))
    ao.hooks.before(ao.ModelCall, ao.ToolCall)(lambda call: heard.append(f"before {call.name}"))
    ao.hooks.after(ao.ModelCall, ao.ToolCall)(lambda call: heard.append(f"after {call.name}"))
    scripted(PLAN, READ, "done").run("task")
    model, tool = ["before scripted", "after scripted"], ["before read_file", "after read_file"]
    assert heard == ["start", *model, *model, *tool, *model, "finished"]


def test_error(scripted):
    heard, fault = [], ConnectionError()
    ao.hooks.on_end(ao.Run, outcome="error")(lambda run: heard.append(run.error))
    with pytest.raises(ConnectionError):
        scripted(PLAN, fault).run("task")
    assert heard == [fault]


def test_hooks_run_one_at_a_time_in_registration_order(scripted):
    heard = []
    for name in "cab":

        @ao.hooks.before(ao.ToolCall)
        async def note(call, name=name):
            heard.append(f"<{name}")
            await asyncio.sleep(0)
            heard.append(f"{name}>")

    scripted(PLAN, READ, "done").run("task")
    assert heard == ["<c", "c>", "<a", "a>", "<b", "b>"]


@pytest.mark.parametrize("phase", ["before", "after"])
@pytest.mark.parametrize("kind", [ao.Run, ao.Plan, ao.Step, ao.ModelCall, ao.ToolCall])
def test_a_failing_interceptor_aborts_the_run(phase, kind, scripted, seen):
    later = []

    @getattr(ao.hooks, phase)(kind)
    def broken(op):
        raise OSError("the hook's own fault")

    getattr(ao.hooks, phase)(kind)(later.append)
    with pytest.raises(OSError, match="own fault"):
        scripted(PLAN, WRITE, "done").run("task")
    assert (seen.operation(ao.Run).outcome, later) == ("error", [])
    assert [name for name, _ in seen.hook_errors] == ["broken"]
    seen.hook_errors.clear()


def test_add_and_has(scripted):
    agent, plugin, heard = scripted(PLAN, "done"), ao.Hooks(), []
    plugin.on_start(ao.Run)(heard.append)
    assert not agent.hooks.has(plugin)
    agent.hooks.add(plugin)
    assert agent.hooks.has(plugin)
    assert agent.hooks.has(heard.append)
    agent.run("task")
    assert len(heard) == 1


def test_remove_takes_the_first_occurrence_and_is_silent_if_absent(scripted):
    heard = []

    def twice(run):
        heard.append("twice")

    ao.hooks.on_start(ao.Run)(twice)
    ao.hooks.on_start(ao.Run)(lambda run: heard.append("between"))
    ao.hooks.on_start(ao.Run)(twice)
    ao.hooks.remove(twice)
    ao.hooks.remove(print)
    scripted(PLAN, "done").run("task")
    assert heard == ["between", "twice"]


def test_clear_removes_hooks_and_leaves_telemetry(scripted, seen):
    ao.hooks.before(ao.Run)(lambda run: False)
    ao.hooks.clear()
    assert scripted(PLAN, "done").run("task") == "done"
    assert seen.metric("agent_otel_runs_total", outcome="ok") == 1


def test_hooks_given_when_an_agent_is_built(scripted):
    first, second, heard = ao.Hooks(), ao.Hooks(), []
    first.on_end(ao.Run)(lambda run: heard.append(("first", run.name)))
    second.on_end(ao.Run)(lambda run: heard.append(("second", run.name)))
    scripted(PLAN, "done", name="one", hooks=first).run("task")
    scripted(PLAN, "done", name="both", hooks=[first, second]).run("task")
    scripted(PLAN, "done", name="neither").run("task")
    assert heard == [("first", "one"), ("first", "both"), ("second", "both")]
