"""Runs the app's code with a timeout. A job that overruns is left running in the background."""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Final, TypeAlias

from agent_otel.core.internal import greenlets, native
from agent_otel.telemetry.native_queue import SimpleQueue

MAX_OVERDUE: Final = 4

_Inbox: TypeAlias = "SimpleQueue[tuple[Callable[[], None], Future[None]] | None]"


class TimedCalls:
    """A pool of threads. They are reused, as a job may keep a model or a connection for each."""

    def __init__(self) -> None:
        self._idle: list[_Inbox] = []
        self._overdue: set[Future[None]] = set()
        self._inboxes: list[_Inbox] = []
        weakref.finalize(self, _stop_threads, self._inboxes).atexit = False
        with suppress(RuntimeError):  # Start one now: Python 3.12 starts no thread during exit.
            self._idle.append(self._new_thread())

    def run(self, job: Callable[[], None], timeout: float) -> bool:
        """Whether `job` ended in time. It is not started while too many others are overdue."""
        if len(self._overdue) >= MAX_OVERDUE:
            return False
        job, done = partial(contextvars.copy_context().run, job), native.future()
        try:
            if greenlets.are_running_here() and greenlets.can_yield():
                greenlets.spawn(partial(_call, job, done)).join(timeout)
            else:
                self._submit(job, done)
                native.wait([done], timeout, yielding=False)
        except RuntimeError:  # No thread could be started.
            return False
        finally:
            self._note_if_overdue(done)
        return done.done()

    def _note_if_overdue(self, done: Future[None]) -> None:
        if done.running():
            self._overdue.add(done)
            done.add_done_callback(self._overdue.discard)

    def _submit(self, job: Callable[[], None], done: Future[None]) -> None:
        idle = self._idle
        try:
            inbox = idle.pop()
        except IndexError:
            inbox = self._new_thread()

        def run_then_mark_idle() -> None:
            job()
            idle.append(inbox)  # Before the caller wakes, or it would start another thread.

        inbox.put((run_then_mark_idle, done))

    def _new_thread(self) -> _Inbox:
        inbox: _Inbox = SimpleQueue()
        native.start_thread(partial(_serve, inbox))
        self._inboxes.append(inbox)
        return inbox


def _stop_threads(inboxes: list[_Inbox]) -> None:
    for inbox in inboxes:
        inbox.put(None)


def _serve(inbox: _Inbox) -> None:
    while request := inbox.get():
        _call(*request)
        del request  # The request refers to the caller's text and run.


def _call(job: Callable[[], None], done: Future[None]) -> None:
    done.set_running_or_notify_cancel()
    try:
        job()
    finally:
        done.set_result(None)
