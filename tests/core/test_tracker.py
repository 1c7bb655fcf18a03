import threading

import pytest

import agent_otel as ao
from agent_otel.core import registry
from agent_otel.core.lifecycle import phases
from agent_otel.core.operations.tracker import Tracker


def test_a_key_finds_its_operation_until_that_ends(ended):
    tracker = Tracker()
    a, b = (tracker.track(key, ao.ToolCall("search")).start() for key in "ab")
    assert list(tracker) == [b, a]
    tracker.get("b").end(error="timeout")
    assert tracker.get("b") is tracker.get("never started") is None
    tracker.get("a").end()
    a.end(error="late")
    ao.ToolCall("never started").end()
    assert [(op, op.outcome) for op in ended] == [(b, "error"), (a, "ok")]
    assert list(tracker) == []


@pytest.mark.parametrize(
    ("outcome", "inherited"),
    [("ok", "abandoned"), ("error", "abandoned"), ("cancelled",) * 2, ("paused",) * 2],
)
def test_a_parent_closes_what_callbacks_left_open(outcome, inherited, ended):
    tracker = Tracker()
    run = tracker.track("run", ao.Run("agent")).start()
    step = tracker.track("step", ao.Step(parent=run)).start()
    call = tracker.track("call", ao.ToolCall("t", parent=step)).start()
    run.end(outcome=outcome)
    assert ended == [call, step, run]
    assert [op.outcome for op in ended] == [inherited, inherited, outcome]
    assert list(tracker) == []


def test_a_with_block_ends_itself_even_after_its_parent(ended):
    run = ao.Run("agent").start()
    with ao.ToolCall("t", parent=run) as call:
        run.end(outcome="cancelled")
    assert (ended, call.outcome) == ([run, call], "ok")


def test_a_reused_key_abandons_its_first_holder_and_a_rejected_start_leaves_no_key():
    tracker = Tracker()
    first = tracker.track("id", ao.ToolCall("t")).start()
    ao.hooks.before()(lambda op: False)
    with pytest.raises(ao.Reject):
        tracker.track("id", ao.ToolCall("t")).start()
    assert (first.outcome, list(tracker)) == ("abandoned", [])


def test_runs_that_never_end_stay_under_the_cap(ended):
    tracker = Tracker()
    for key in range(registry.MAX_UNATTENDED + 5):
        tracker.track(key, ao.Run(str(key))).start()
    assert len(list(tracker)) == registry.MAX_UNATTENDED
    assert [(op.name, op.outcome) for op in ended] == [(str(n), "abandoned") for n in range(5)]
    phases.close_all("cancelled")
    assert list(tracker) == list(registry.unattended) == []


def test_ends_racing_on_threads_count_once(ended):
    calls = [ao.ToolCall("t").start() for _ in range(500)]
    threads = [threading.Thread(target=lambda: [c.end() for c in calls]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(ended) == 500
