import asyncio
from contextlib import suppress

import pytest

import agent_otel as ao


def stop(op):
    raise ao.Stop("enough", output="so far")


def test_a_stop_ends_the_nearest_run_and_reaches_its_caller():
    ao.hooks.before(ao.ToolCall)(stop)
    inner, call = ao.Run("inner"), ao.ToolCall("t")
    with ao.Run("outer") as outer:
        with pytest.raises(ao.Stop) as raised, inner:
            call.call(lambda op: pytest.fail("the body ran"))
        assert ao.ModelCall("m").call(lambda op: "goes on") == "goes on"
    assert [op.outcome for op in (call, inner, outer)] == ["stopped", "stopped", "ok"]
    assert (inner.output, raised.value.output, raised.value.by) == ("so far", "so far", "stop")


def test_a_sub_agents_stop_that_nobody_catches_is_an_error_further_out():
    with pytest.raises(ao.Stop), ao.Run("outer") as outer:
        ao.Run("inner").call(stop)
    assert outer.outcome == "error"


def test_a_swallowed_stop_sticks_in_sub_agents_too_but_allows_clean_up():
    ao.hooks.after(ao.Run)(lambda run: pytest.fail("a stopped run is no success"))
    with ao.Run("outer") as outer, ao.Run("inner", inherit=False) as inner:
        with suppress(Exception), ao.ToolCall("t"):
            raise ao.Stop("enough", run=outer)
        for op in (ao.ToolCall("t"), ao.ModelCall("m"), ao.Step(), ao.Run("late")):
            with pytest.raises(ao.Stop):
                op.call(lambda op: pytest.fail("the body ran"))
        assert ao.Action("rollback").call(lambda op: "done") == "done"
    assert (outer.outcome, inner.outcome, outer.step_count) == ("stopped", "stopped", 0)


def test_a_wrapper_cannot_retry_past_a_stop():
    ran = []

    @ao.hooks.around(ao.ToolCall)
    def stubborn(call, proceed):
        with suppress(Exception):
            return proceed()
        return proceed()

    with pytest.raises(ao.Stop), ao.Run("agent"):
        ao.ToolCall("t").call(lambda op: ran.append(op) or stop(op))
    assert len(ran) == 1


async def test_a_stop_is_recognised_inside_an_exception_group():
    async def body(step):
        async with asyncio.TaskGroup() as group:
            group.create_task(ao.ToolCall("t").acall(stop))

    step = ao.Step()
    with pytest.raises(ExceptionGroup), ao.Run("agent") as run:
        await step.acall(body)
    assert (step.outcome, run.outcome) == ("stopped", "stopped")


def test_one_stop_object_can_serve_many_runs():
    shared = ao.Stop("enough")

    def body(op):
        raise shared

    for run in (ao.Run("a"), ao.Run("b")):
        with pytest.raises(ao.Stop):
            run.call(body)
        assert run.outcome == "stopped"


def test_a_stop_can_name_its_run_by_name():
    outer = ao.Run("outer")
    with pytest.raises(ao.Stop), outer, ao.Run("inner") as inner:
        raise ao.Stop("enough", run="outer")
    assert (inner.outcome, outer.outcome) == ("stopped", "stopped")


@pytest.mark.parametrize("wrong", ["other", object()])
def test_a_stop_for_no_run_is_a_clear_error_and_the_run_still_ends(wrong, ended):
    with pytest.raises(ValueError, match="run="), ao.Run("outer"):
        raise ao.Stop("enough", run=wrong)
    assert [op.outcome for op in ended] == ["error"]
