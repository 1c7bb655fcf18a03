"""`before` and `after` hooks."""

import asyncio
import contextvars
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import agent_otel as ao


def raising(error):
    def hook(op):
        raise error

    return hook


def reject_then_crash(op):
    op.reject("no")
    raise ValueError


@pytest.mark.parametrize("phase", ["before", "after"])
@pytest.mark.parametrize(
    "refuse",
    [
        raising(ao.Reject("no")),
        lambda op: False,
        lambda op: ao.Reject("no"),
        lambda op: ao.Reject,
        lambda op: PermissionError("no"),
        lambda op: op.reject("no"),
        reject_then_crash,
    ],
)
def test_every_way_of_saying_no_rejects_and_a_later_yes_does_not_undo_it(phase, refuse, ended):
    ran = []
    getattr(ao.hooks, phase)(name="guard", on_error="log")(refuse)
    getattr(ao.hooks, phase)()(lambda op: ran.append("later hook") or True)
    with pytest.raises(ao.Reject) as raised:
        ao.ToolCall("t").call(lambda op: ran.append("body"))
    assert ran == (["body"] if phase == "after" else [])
    assert [op.outcome for op in ended] == ["rejected"]
    assert raised.value.by == "guard"


def test_a_rejection_marks_only_its_own_operation():
    ao.hooks.before(ao.ToolCall)(lambda op: False)
    call = ao.ToolCall("t")
    with pytest.raises(ao.Reject), ao.Run("agent") as run, call:
        pytest.fail("the body ran")
    assert (call.outcome, run.outcome, ao.current()) == ("rejected", "error", None)


@pytest.mark.parametrize(
    ("mode", "raised", "outcome", "counted"),
    [
        ("raise", KeyError, "error", 1),
        ("reject", ao.Reject, "rejected", 1),
        ("log", None, "ok", 1),
        ("ignore", None, "ok", 0),
    ],
)
def test_error_modes(mode, raised, outcome, counted, crashes):
    @ao.hooks.before(on_error=mode)
    def half_done(call):
        call.args["x"] = 2
        raise KeyError

    call = ao.ToolCall("t", {"x": 1})
    if raised:
        with pytest.raises(raised):
            call.call(lambda op: pytest.fail("the body ran"))
    else:
        assert call.call(lambda op: op.args["x"]) == 1
    assert (call.outcome, len(crashes)) == (outcome, counted)


def test_a_crashing_selector_fails_closed():
    ao.hooks.before(where=lambda call: call.args["path"])(lambda op: None)
    with pytest.raises(KeyError):
        ao.ToolCall("t").call(lambda op: pytest.fail("the body ran"))


def test_rewrites_chain_and_never_touch_the_callers_objects():
    options, results, seen = {"depth": 1}, [], []

    @ao.hooks.before()
    def deepen(call):
        call.args["options"]["depth"] = 2

    ao.hooks.before()(lambda call: seen.append(call.args["options"]["depth"]))

    @ao.tool
    def search(options, into):
        into.append(options["depth"])

    search(options, results)
    assert (seen, results, options) == ([2], [2], {"depth": 1})


def test_after_rewrites_a_copy_of_the_result_and_otherwise_leaves_it_alone():
    cached = {"rows": [1]}
    ao.hooks.after("edited")(lambda call: call.output["rows"].append(2))
    ao.hooks.after()(lambda call: None)
    assert ao.ToolCall("edited").call(lambda op: cached) == {"rows": [1, 2]}
    assert ao.ToolCall("plain").call(lambda op: cached) is cached
    assert cached == {"rows": [1]}


def test_cycles_and_deep_nesting_reach_the_body_as_they_were():
    cycle, deep = {}, []
    cycle["self"] = cycle["again"] = cycle
    for _ in range(5000):
        deep = [deep]
    ao.hooks.before()(lambda call: call.args.update(added=True))
    got = ao.ToolCall("t", {"cycle": cycle, "deep": deep}).call(lambda op: op.args)
    assert (got["cycle"] is cycle, got["deep"] is deep, got["added"]) == (True, True, True)


def test_after_runs_only_on_success():
    ao.hooks.after()(lambda op: pytest.fail("after ran"))
    ao.ToolCall("t").call(lambda op: op.fail("x"))
    with pytest.raises(ZeroDivisionError):
        ao.ToolCall("t").call(lambda op: 1 / 0)


def test_a_critics_own_calls_are_children_of_the_plan(ended):
    ao.hooks.after(ao.Plan)(lambda plan: ao.ModelCall("critic").call(lambda op: "fine"))
    plan = ao.Plan().start()
    plan.end()
    assert ended[0].parent is plan


@pytest.mark.parametrize(
    ("key", "phase", "hook", "message"),
    [
        ("args", "before", lambda op: op.args.update(x=2), "cannot rewrite args"),
        ("before", "before", lambda op: False, "cannot reject"),
        ("output", "after", lambda op: setattr(op, "output", 1), "cannot rewrite output"),
        ("stop", "after", raising(ao.Stop()), "cannot stop"),
    ],
)
def test_a_hook_that_the_framework_would_ignore_is_a_crash(key, phase, hook, message, crashes):
    getattr(ao.hooks, phase)(name="guard")(hook)
    call = ao.ToolCall("t", {"x": 1})
    call._limits = {key: "it only watches"}
    with pytest.raises(ao.HookError, match=f"'guard' {message}.*it only watches"):
        call.start().end()
    assert (call.outcome, len(crashes)) == ("error", 1)


async def slow_no(op):
    await asyncio.sleep(0)
    return False


def test_an_async_guard_is_run_to_completion_for_a_sync_caller():
    ao.hooks.before()(slow_no)
    with pytest.raises(ao.Reject):
        ao.ToolCall("t").call(lambda op: pytest.fail("the body ran"))


async def test_an_async_guard_for_sync_code_on_a_running_loop_is_a_crash():
    ao.hooks.before()(slow_no)
    with pytest.raises(ao.HookError, match=r"'slow_no'.*running event loop"):
        ao.ToolCall("t").call(lambda op: pytest.fail("the body ran"))


async def test_cancellation_during_a_guard_is_not_a_crash(crashes):
    ao.hooks.before(on_error="log")(lambda op: asyncio.Event().wait())
    call = ao.ToolCall("t")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call.acall(lambda op: pytest.fail("the body ran")), 0.01)
    assert (call.outcome, crashes) == ("cancelled", [])


async def test_a_hook_that_only_looks_leaves_a_shared_argument_shared():
    async def look(call):
        await asyncio.sleep(0)

    @ao.tool
    async def collect(found, item):
        found["items"].append(item)

    ao.hooks.before(ao.ToolCall)(look)
    found = {"items": []}
    await asyncio.gather(*(collect(found, item) for item in "abc"))
    assert found == {"items": ["a", "b", "c"]}


def test_what_is_inside_a_tuple_is_rewritten_as_a_copy():
    @ao.hooks.before(ao.ToolCall)
    def rewrite(call):
        call.args["rows"][0]["x"] = 2

    edited, untouched = {"x": 1}, ({"y": 1},)
    rows, other = ao.tool(lambda *rows, other: (rows, other))(edited, other=untouched)
    assert (rows, edited) == (({"x": 2},), {"x": 1})
    assert other is untouched


def test_an_after_hook_does_not_edit_the_callers_arguments(ended):
    @ao.hooks.after(ao.ToolCall)
    def mask(call):
        call.args["headers"]["token"] = "***"

    headers = {"token": "secret"}
    ao.tool(lambda headers: "sent")(headers)
    assert headers == {"token": "secret"}
    assert ended[0].args == {"headers": {"token": "***"}}


def test_a_before_hook_that_assigns_the_output_is_told_that_it_cannot(crashes):
    @ao.hooks.before(ao.ToolCall)
    def cache(call):
        call.output = "cached"

    with pytest.raises(ao.HookError, match=r"'cache'.*around"):
        ao.ToolCall("t").call(lambda op: pytest.fail("the body ran"))
    assert [hook for hook, _ in crashes] == ["cache"]


def test_an_array_librarys_false_rejects_too():
    # NumPy's booleans are of a class called `bool` that is not Python's.
    numpy_false = type("bool", (), {"__bool__": lambda self: False})()
    ao.hooks.before(ao.ToolCall)(lambda call: numpy_false)
    with pytest.raises(ao.Reject):
        ao.ToolCall("t").call(lambda op: pytest.fail("the body ran"))


def in_plain_thread(work):
    """As by a worker that the run did not start, and that takes jobs from a queue."""
    with ThreadPoolExecutor() as pool:
        return contextvars.Context().run(pool.submit, work).result()


def as_from_another_process(work):
    try:
        return work()
    except ao.Reject as rejection:
        raise pickle.loads(pickle.dumps(rejection)) from None


@pytest.mark.parametrize("elsewhere", [in_plain_thread, as_from_another_process])
def test_a_rejection_that_comes_back_from_elsewhere_marks_only_its_own_call(elsewhere, ended):
    ao.hooks.before(ao.ToolCall, "inner")(raising(ao.Reject()))
    with pytest.raises(ao.Reject), ao.Run("agent"), ao.ToolCall("outer"):
        elsewhere(lambda: ao.ToolCall("inner").call(pytest.fail))
    assert [op.outcome for op in ended] == ["rejected", "error", "error"]


def test_one_reject_object_can_refuse_calls_of_overlapping_runs_and_a_later_run():
    refusal = ao.Reject()
    runs = [ao.Run("agent").start() for _ in range(2)]
    calls = [ao.ToolCall("t", parent=run).start() for run in runs]
    for op in reversed(calls):
        op.end(refusal)
    for run in runs:
        run.end()
    later = ao.Run("agent").start()
    later.end(refusal)
    assert [op.outcome for op in (*calls, later)] == ["rejected"] * 3


def test_a_call_that_escapes_its_runs_guards_through_a_job_queue_says_so(caplog):
    guards = ao.Hooks()
    guards.before(ao.ToolCall)(lambda call: True)
    search = ao.tool(lambda: None, name="search")
    with ao.Run("agent", hooks=guards):
        in_plain_thread(ao.bind(search))
        in_plain_thread(lambda: ao.ModelCall("unguarded").call(str))
    in_plain_thread(search)
    assert caplog.messages == []

    with ao.Run("agent", hooks=guards):
        in_plain_thread(search)
        in_plain_thread(search)
    (warning,) = caplog.messages
    assert all(word in warning for word in ("'search'", "'agent'", "ao.bind"))


def test_a_history_is_copied_only_for_a_hook_that_reads_it():
    history, slots = [{"role": "user", "content": "hello"}], []
    ao.hooks.before(ao.ModelCall)(lambda call: slots.append(call._messages))

    @ao.hooks.before(ao.ModelCall)
    def edit(call):
        call.messages[0]["content"] = "edited"

    sent = ao.ModelCall("m", messages=history).call(lambda call: call.messages)

    assert slots[0] is history
    assert (history[0]["content"], sent[0]["content"]) == ("hello", "edited")
