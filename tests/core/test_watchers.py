import asyncio
import subprocess
import sys
import threading

import pytest

import agent_otel as ao
from agent_otel.core import diagnostics
from agent_otel.core.lifecycle import background


def test_a_crashing_watcher_is_logged_once_counted_always_and_harms_nothing(ended, crashes, caplog):
    @ao.hooks.on_end(priority=1)
    def broken(op):
        raise KeyError(op.output)

    assert [ao.ToolCall("t").call(lambda op: "CANARY") for _ in range(3)] == ["CANARY"] * 3
    assert (len(ended), len(crashes), len(caplog.records)) == (3, 3, 1)
    assert "'broken' crashed: KeyError at " in caplog.text
    assert "CANARY" not in caplog.text


def test_a_watcher_cannot_veto_and_is_told_so(crashes):
    @ao.hooks.on_start()
    def misplaced_guard(op):
        raise ao.Reject("no")

    assert ao.ToolCall("t").call(lambda op: "ran") == "ran"
    assert [name for name, _ in crashes] == ["misplaced_guard"]


async def test_an_async_caller_waits_for_async_watchers():
    log = []

    @ao.hooks.on_end()
    async def note(op):
        await asyncio.sleep(0)
        log.append(asyncio.get_running_loop())

    await ao.ToolCall("t").acall(lambda op: None)
    assert log == [asyncio.get_running_loop()]


async def test_cancelling_one_watcher_does_not_silence_the_rest(ended):
    reached = asyncio.Event()

    @ao.hooks.on_end(priority=1)
    async def slow(op):
        reached.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(ao.ToolCall("t").acall(lambda op: None))
    await reached.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(ended) == 1


def test_a_sync_caller_does_not_wait_and_the_backlog_is_bounded(monkeypatch, crashes):
    monkeypatch.setattr(background, "MAX_PENDING", 2)
    release, done, limits = threading.Event(), [], []
    monkeypatch.setattr(diagnostics, "limit_listeners", [lambda name, op: limits.append(name)])

    @ao.hooks.on_end()
    async def slow(op):
        await asyncio.to_thread(release.wait)
        done.append(op)
        raise ValueError

    for _ in range(3):
        ao.ToolCall("t").call(lambda op: None)
    assert (done, background.drain(0.01), limits) == ([], False, ["background_hooks"])
    release.set()
    assert background.drain(30)
    assert (len(done), len(crashes)) == (2, 2)


def test_pending_watchers_finish_before_the_process_exits():
    program = """
import asyncio, agent_otel as ao
@ao.hooks.on_end()
async def tell(op):
    await asyncio.sleep(0.05)
    print("told")
async def main():
    with ao.Run("agent"):
        pass
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "told\n"


async def test_a_watcher_that_awaits_something_cancelled_does_not_cancel_the_agent(crashes):
    @ao.hooks.on_end()
    async def report(op):
        upload = asyncio.get_running_loop().create_future()
        upload.cancel()
        await upload

    assert await ao.ToolCall("t").acall(lambda op: "done") == "done"
    assert [hook for hook, _ in crashes] == ["report"]


def test_a_background_watcher_that_exits_does_not_silence_the_later_ones():
    script = (
        "import sys, agent_otel as ao\n"
        "from agent_otel.core.internal import background\n"
        "@ao.hooks.on_event()\n"
        "async def watch(event):\n"
        "    sys.exit(1) if event.name == 'first' else print(event.name)\n"
        "for name in ('first', 'second'):\n"
        "    ao.emit(name)\n"
        "    assert background.drain(20)\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "second\n"


def test_a_watcher_cannot_label_a_call_that_ran_as_rejected(crashes):
    ao.hooks.on_start(ao.ToolCall)(lambda call: call.reject("no"))
    call = ao.ToolCall("t")
    assert (call.call(lambda op: "done"), call.outcome) == ("done", "ok")
    assert "use a before hook" in str(crashes[0][1])
