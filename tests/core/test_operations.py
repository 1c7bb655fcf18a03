import asyncio
import gc
import pickle
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import agent_otel as ao
from agent_otel.core import outcomes


def test_operations_nest_and_know_their_run():
    with ao.Run("outer", session_id="s", user_id="u") as outer, ao.Step() as step:
        with ao.ToolCall("delegate") as call, ao.Run("inner") as inner:
            assert ao.current() is inner
        assert ao.current() is step
    assert ao.current() is None
    assert (step.parent, call.parent, inner.parent) == (outer, step, call)
    assert (call.run, inner.run) == (outer, inner)
    assert (inner.session_id, inner.user_id) == ("s", "u")
    assert len({op.id for op in (outer, step, call, inner)}) == 4
    assert outer.duration >= inner.duration > 0


def test_steps_count_from_zero_and_plans_from_one_in_each_run():
    with ao.Run("outer") as outer:
        numbers = [ao.Step().call(lambda step: step.index) for _ in range(2)]
        attempts = [ao.Plan().call(lambda plan: plan.attempt) for _ in range(2)]
        with ao.Run("inner") as inner:
            numbers.append(ao.Step().call(lambda step: step.index))
    assert (numbers, attempts) == ([0, 1, 0], [1, 2])
    assert (outer.step_count, inner.step_count) == (3, 1)


class Interrupt(Exception):
    pass


outcomes.register_control_flow(Interrupt, "paused")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (ValueError("x"), "error"),
        (StopIteration(), "error"),
        (KeyboardInterrupt(), "cancelled"),
        (asyncio.CancelledError(), "cancelled"),
        (Interrupt(), "paused"),
        (ExceptionGroup("", [Interrupt()]), "paused"),
        (ExceptionGroup("", [Interrupt(), ValueError()]), "error"),
        (ao.Reject("no"), "rejected"),
        (ao.Stop("enough"), "stopped"),
    ],
)
def test_the_exception_decides_the_outcome_and_is_raised_unchanged(error, outcome):
    def body(op):
        raise error

    run = ao.Run("agent")
    with pytest.raises(type(error)) as raised:
        run.call(body)
    assert raised.value is error
    assert (run.outcome, run.error) == (outcome, error)


def test_fail_and_reject_record_without_raising():
    with ao.ToolCall("a") as failed:
        failed.fail("disk full")
    with ao.Plan() as rejected:
        rejected.reject("too long", by="critic")
    assert (failed.outcome, failed.error) == ("error", "disk full")
    assert (rejected.outcome, rejected.error.reason, rejected.error.by) == (
        "rejected",
        "too long",
        "critic",
    )
    failed.reject("too late")
    assert failed.outcome == "error"


def test_a_failure_returned_as_a_value_fails_the_tool_but_not_the_run():
    result = {"isError": True, "content": [{"type": "text", "text": "no such file"}]}
    call = ao.ToolCall("read")
    with ao.Run("agent") as run:
        assert call.call(lambda op: result) is result
    assert (call.outcome, call.error, run.outcome) == ("error", "no such file", "ok")


@pytest.mark.parametrize(
    ("given", "args"),
    [
        (None, {}),
        ("", {}),
        (' {"a": 1}', {"a": 1}),
        ("{broken", {"input": "{broken"}),
        ("query", {"input": "query"}),
        ([1], {"input": [1]}),
    ],
)
def test_args_is_always_a_dict(given, args):
    assert ao.ToolCall("t", given).args == args


def test_an_operation_runs_once_and_has_only_its_own_fields():
    call = ao.ToolCall("t")
    call.call(lambda op: None)
    with pytest.raises(RuntimeError, match="already run"):
        call.start()
    with pytest.raises(AttributeError):
        call.messages = []


@pytest.mark.parametrize(
    "moment", [lambda s: s, lambda s: s * 10**9, lambda s: datetime.fromtimestamp(s, UTC)]
)
def test_callbacks_may_give_their_own_times(moment):
    call = ao.ToolCall("t").start(at=moment(1_700_000_000))
    assert ao.current() is None
    call.end(at=moment(1_700_000_003))
    assert call.duration == 3


def test_bind_carries_the_operation_into_a_thread_pool():
    with ao.Run("agent") as run, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ao.bind(lambda _: ao.current()), range(4))) == [run] * 4


async def test_bind_carries_the_operation_into_a_coroutine():
    async def where():
        return ao.current()

    with ao.Run("agent") as run:
        bound = ao.bind(where)
        with ao.Step() as step:
            assert await bound() is run
            assert ao.current() is step


async def test_concurrent_runs_stay_apart():
    async def one(number):
        async with ao.Run("agent", session_id=str(number)):
            await asyncio.sleep(0)
            return await ao.ToolCall("t").acall(lambda call: call.run.session_id)

    assert await asyncio.gather(*map(one, range(20))) == [str(n) for n in range(20)]


def test_a_finished_run_holds_no_memory():
    class Payload:
        pass

    payload = Payload()
    held = weakref.ref(payload)
    with ao.Run("agent", input=payload):
        ao.ToolCall("left open", {"payload": payload}).start()
        ao.ModelCall("m", messages=[payload]).call(lambda op: "answer")
    del payload
    gc.collect()
    assert held() is None


def test_waiting_for_a_person_is_neither_busy_nor_silent():
    with ao.Run("agent") as run, ao.ToolCall("t") as call:
        with call.waiting(), call.waiting():
            busy = run._busy_seconds()
            while run.duration < busy + 0.2:
                assert run._silent_seconds(time.perf_counter_ns()) == 0
        assert run._silent_seconds(time.perf_counter_ns()) > 0
    assert run.duration - run._busy_seconds() >= 0.15


def test_decisions_survive_pickling():
    with pytest.raises(ao.Reject) as raised, ao.ToolCall("t", {"f": lambda: None}):
        raise ao.Reject("no", by="guard", final=True)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.reason, copy.by, copy.final) == ("no", "guard", True)


def test_events_reach_the_hooks_in_force_with_their_run():
    own, seen = ao.Hooks(), []
    own.on_event("file_*")(seen.append)
    ao.emit("file_changed", name="outside")
    with ao.Run("agent", hooks=own) as run:
        ao.emit("file_changed", name="a.txt")
        ao.emit("other")
    assert [(e.name, e.attributes, e.run) for e in seen] == [
        ("file_changed", {"name": "a.txt"}, run)
    ]


def test_importing_loads_only_the_standard_library_and_starts_no_thread():
    program = (
        "import sys, threading; before = set(sys.modules); import agent_otel;"
        "new = {name.partition('.')[0] for name in set(sys.modules) - before};"
        "print(sorted(new - sys.stdlib_module_names), 'asyncio' in new, threading.active_count())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.strip() == "['agent_otel'] False 1"


def test_a_child_forked_while_another_thread_adds_up_totals_can_run():
    script = (
        "import os, signal, threading, agent_otel as ao\n"
        "from agent_otel.core.internal import totals_lock\n"
        "held = threading.Event()\n"
        "def hold():\n"
        "    with totals_lock:\n"
        "        held.set()\n"
        "        threading.Event().wait(1)\n"
        "threading.Thread(target=hold).start()\n"
        "held.wait()\n"
        "if os.fork() == 0:\n"
        "    signal.alarm(20)\n"
        "    with ao.Run('child'), ao.Step():\n"
        "        os._exit(0)\n"
        "assert os.wait()[1] == 0\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
