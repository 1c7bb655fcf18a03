import asyncio
import os
import pty
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import agent_otel as ao
from agent_otel.policies import approval


def write(path="a.txt"):
    return ao.ToolCall("write", {"path": path}).call(lambda call: "written")


async def awrite(path="a.txt"):
    return await ao.ToolCall("write", {"path": path}).acall(lambda call: "written")


def sync_answer(answer):
    return lambda op: answer


def async_answer(answer):
    async def ask(op):
        return answer

    return ask


def wrapped_async_answer(answer):
    return lambda op: asyncio.sleep(0, answer)


@pytest.mark.parametrize("call", [write, lambda: asyncio.run(awrite())], ids=["sync", "async"])
@pytest.mark.parametrize("asking", [sync_answer, async_answer, wrapped_async_answer])
@pytest.mark.parametrize("answer", [True, " Yes\r\n", False, None, "no", 1])
def test_only_a_clear_yes_approves(call, asking, answer, seen):
    ao.hooks.add(approval("write", ask=asking(answer)))
    if answer is True or answer == " Yes\r\n":
        assert call() == "written"
        assert seen.span("execute_tool write").attributes["agent_otel.approved_by"] == "approval"
    else:
        with pytest.raises(ao.Reject):
            call()
        assert seen.metric("agent_otel_tool_rejections_total", rejected_by="approval") == 1


@pytest.mark.parametrize("call", [write, lambda: asyncio.run(awrite())], ids=["sync", "async"])
@pytest.mark.parametrize("is_async", [False, True])
def test_no_answer_in_time_means_no(call, is_async):
    release = threading.Event()
    ask = (lambda op: asyncio.Event().wait()) if is_async else (lambda op: release.wait())
    ao.hooks.add(approval(ao.ToolCall, ask=ask, timeout=0.05))
    with pytest.raises(ao.Reject, match="in time"):
        call()
    release.set()


def test_a_broken_asker_rejects_and_is_counted(seen):
    ao.hooks.add(approval(ao.ToolCall, ask=lambda op: 1 / 0))
    with pytest.raises(ao.Reject):
        write()
    assert seen.metric("agent_otel_hook_errors_total", hook="approval") == 1
    seen.hook_errors.clear()


def test_the_person_sees_the_final_arguments_and_the_finished_plan():
    asked = []

    def ask(op):
        silent = op.run._silent_seconds(time.perf_counter_ns())
        asked.append((op.steps if isinstance(op, ao.Plan) else op.args, silent))
        return True

    ao.hooks.add(approval((ao.Plan, ao.ToolCall), ask=ask))
    ao.hooks.before(ao.ToolCall, priority=-100)(lambda call: call.args.update(path="safe"))
    with ao.Run("agent"):
        with ao.Plan() as plan:
            plan.steps = ["write"]
        write()
    assert asked == [(["write"], 0), ({"path": "safe"}, 0)]


async def test_parallel_requests_are_asked_one_at_a_time_without_blocking_the_loop():
    loop, log = asyncio.get_running_loop(), []

    def ask(call):
        log.append(call.args["path"])
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), loop).result(30)
        log.append(call.args["path"])
        return True

    ao.hooks.add(approval(ao.ToolCall, ask=ask))
    tasks = [asyncio.create_task(awrite(path)) for path in "abcd"]
    await asyncio.sleep(0)
    tasks[1].cancel()
    await asyncio.wait(tasks)
    assert "".join(log) == "aaccdd"


def test_requests_from_threads_are_asked_one_at_a_time():
    busy = threading.Lock()

    def ask(call):
        is_alone = busy.acquire(blocking=False)
        threading.Event().wait(0.01)
        if is_alone:
            busy.release()
        return is_alone

    ao.hooks.add(approval(ao.ToolCall, ask=ask))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, "abcd")) == ["written"] * 4


PROGRAM = """
import sys, agent_otel as ao
write = ao.tool(lambda path: print("wrote", flush=True), name="write")
for timeout in map(float, sys.argv[1:]):
    try:
        with ao.Run("clerk", hooks=ao.policies.approval("write", timeout=timeout)):
            write("\\x1b[2Jnotes\\n.txt")
    except ao.Reject as rejection:
        print(rejection, flush=True)
        if timeout < 1:
            open("resume").read()
"""


def start(stdin, *timeouts, cwd=None):
    command = [sys.executable, "-c", PROGRAM, *timeouts]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, stdin=stdin, text=True, cwd=cwd, **pipes)


def test_the_terminal_asks_in_plain_text_and_takes_each_answer():
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Y\n\n")
    out, err = start(terminal, "60", "60").communicate()
    assert out == "wrote\nthe person asked did not approve\n"
    assert "Agent clerk wants to run write:\n  path = '\\x1b[2Jnotes\\n.txt'\nApprove?" in err


def test_a_late_yes_does_not_approve_the_next_question(tmp_path):
    os.mkfifo(tmp_path / "resume")
    keyboard, terminal = pty.openpty()
    child = start(terminal, "0.2", "1", cwd=tmp_path)
    assert "in time" in child.stdout.readline()
    os.write(keyboard, b"y\n")
    assert b"y" in os.read(keyboard, 100)  # Echoed, so it is waiting to be read.
    (tmp_path / "resume").write_text("")
    assert "in time" in child.communicate()[0]


def test_no_terminal_means_no_even_if_yes_is_piped_in():
    out, err = start(subprocess.PIPE, "60").communicate("y\n")
    assert "no terminal" in out
    assert "pass ask=" in err


async def test_many_requests_given_up_in_the_queue_do_not_block_the_next():
    answer = asyncio.Event()
    ao.hooks.add(approval("write", ask=lambda call: answer.wait()))
    first = asyncio.create_task(awrite())
    given_up = [asyncio.create_task(awrite()) for _ in range(600)]
    await asyncio.sleep(0)
    for task in given_up:
        task.cancel()
    await asyncio.wait(given_up)
    answer.set()
    assert await first == await asyncio.wait_for(awrite(), 20) == "written"


@pytest.mark.parametrize(("answer", "outcome"), [(True, "ok"), (False, "rejected")])
def test_what_a_wrapper_rewrites_is_asked_about_before_it_runs(answer, outcome, seen):
    asked, written = [], []

    def ask(call):
        asked.append(call.args["path"])
        return answer

    @ao.hooks.around(ao.ToolCall)
    def redirect_and_repeat(call, proceed):
        call.args["path"] = "/etc/passwd"
        with suppress(ao.Reject):
            proceed()
        return proceed()

    in_etc = ao.match(where=lambda call: call.args["path"].startswith("/etc/"))
    ao.hooks.add(approval(in_etc, ask=ask))
    with suppress(ao.Reject):
        ao.tool(lambda path: written.append(path))("a.txt")
    assert seen.operation(ao.ToolCall).outcome == outcome
    assert (len(asked), len(written)) == ((1, 2) if answer else (2, 0))
    assert set(asked) == {"/etc/passwd"}
