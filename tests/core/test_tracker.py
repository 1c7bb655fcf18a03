import threading

import pytest

import agent_otel as ao
from agent_otel.core import lifecycle, registry
from agent_otel.core.tracker import Tracker


def test_ends_pair_by_key_and_stray_or_repeated_ends_count_nothing(ended):
    tracker = Tracker()
    a, b = (tracker.start(key, ao.ToolCall("search")) for key in "ab")
    tracker.end("b", error="timeout")
    tracker.end("b")
    tracker.end("never started")
    tracker.end("a")
    a.end(error="late")
    ao.ToolCall("never started").end()
    assert [(op, op.outcome) for op in ended] == [(b, "error"), (a, "ok")]
    assert len(tracker) == 0


@pytest.mark.parametrize(
    ("outcome", "inherited"),
    [("ok", "abandoned"), ("error", "abandoned"), ("cancelled",) * 2, ("paused",) * 2],
)
def test_a_parent_closes_what_callbacks_left_open(outcome, inherited, ended):
    tracker = Tracker()
    run = tracker.start("run", ao.Run("agent"))
    step = tracker.start("step", ao.Step(parent=run))
    call = tracker.start("call", ao.ToolCall("t", parent=step))
    tracker.alias("plumbing", step)
    tracker.end("run", outcome=outcome)
    assert ended == [call, step, run]
    assert [op.outcome for op in ended] == [inherited, inherited, outcome]
    assert len(tracker) == 0


def test_a_with_block_ends_itself_even_after_its_parent(ended):
    run = ao.Run("agent").start()
    with ao.ToolCall("t", parent=run) as call:
        run.end(outcome="cancelled")
    assert (ended, call.outcome) == ([run, call], "ok")


def test_an_alias_finds_its_operation_and_ends_nothing():
    tracker = Tracker()
    with tracker.track("run", ao.Run("agent")) as run:
        tracker.alias("node", run)
        assert tracker.get("node") is run
        tracker.end("node")
        assert (run.outcome, tracker.get("node")) == (None, None)


def test_a_reused_key_abandons_its_first_holder_and_a_rejected_start_leaves_no_key():
    tracker = Tracker()
    first = tracker.start("id", ao.ToolCall("t"))
    ao.hooks.before()(lambda op: False)
    with pytest.raises(ao.Reject):
        tracker.start("id", ao.ToolCall("t"))
    assert (first.outcome, len(tracker)) == ("abandoned", 0)


def test_runs_that_never_end_stay_under_the_cap(ended):
    tracker = Tracker()
    for key in range(registry.MAX_UNATTENDED + 5):
        tracker.start(key, ao.Run(str(key)))
    assert len(tracker) == registry.MAX_UNATTENDED
    assert [(op.name, op.outcome) for op in ended] == [(str(n), "abandoned") for n in range(5)]
    lifecycle.close_all("cancelled")
    assert len(tracker) == len(registry.unattended) == 0


def test_ends_racing_on_threads_count_once(ended):
    calls = [ao.ToolCall("t").start() for _ in range(500)]
    threads = [threading.Thread(target=lambda: [c.end() for c in calls]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(ended) == 500
