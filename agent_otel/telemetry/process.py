"""Every way in which a process ends or forks, turned into calls on one object."""

from __future__ import annotations

import atexit
import logging
import multiprocessing.util
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

from agent_otel.core.outcomes import ABANDONED, CANCELLED
from agent_otel.telemetry.wakeup import Wakeup

log = logging.getLogger("agent_otel")


class Listener(Protocol):
    def _exiting(self, outcome: str) -> None:
        """The process is about to end, and with it, as `outcome`, whatever is still open."""

    def _asked_to_stop(self) -> None:
        """The process may end at any moment, as after a SIGTERM that the app handles."""

    def _forked(self) -> None:
        """This is the child."""


class _Process:
    def __init__(self) -> None:
        self.listener: Listener | None = None
        self._watching = False
        self._forker = threading.local()
        self._wakeup = Wakeup(_sigterm_is_fatal)

    def watch(self, listener: Listener) -> None:
        self.listener = listener
        if not self.watch_sigterm():
            log.info("setup() is not on the main thread, so SIGTERM will not flush telemetry")
        self._watch_pool_worker()
        if not self._watching:
            self._watching = True
            atexit.register(self._exit)
            multiprocessing.util.register_after_fork(self, _Process._watch_pool_worker)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(
                    before=self._forking, after_in_parent=self._unblock, after_in_child=self._forked
                )

    def watch_sigterm(self) -> bool:
        """False off the main thread, where Python allows no handler to be set."""
        if threading.current_thread() is not threading.main_thread():
            return False
        previous = signal.getsignal(signal.SIGTERM)
        if not isinstance(previous, _SigtermHandler) and previous not in (signal.SIG_IGN, None):
            signal.signal(signal.SIGTERM, _SigtermHandler(previous))
            self._wakeup.listen()
        return True

    def die_of_sigterm(self) -> None:
        try:
            self._exit(CANCELLED)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _watch_pool_worker(self) -> None:
        """These end by `os._exit`, which skips atexit."""
        multiprocessing.util.Finalize(None, self._worker_returned, exitpriority=0)
        # Celery's workers skip that too, unless a signal cuts their exit short.
        if celery_signals := sys.modules.get("celery.signals"):
            celery_signals.worker_process_shutdown.connect(self._exit)

    def _worker_returned(self) -> None:
        """Older Pythons call this before they wait for a worker's threads, which may run agents."""
        main = threading.main_thread()
        if not (self.listener and main.is_alive() and _threads_that_exit_waits_for()):
            self._exit()
            return

        def exit_after_them() -> None:
            main.join()
            while threads := _threads_that_exit_waits_for():
                threads[0].join()
            self._exit()

        with _sigterm_held_back():
            self.listener._asked_to_stop()
        waiter = threading.Thread(target=exit_after_them, name="agent-otel-exit", daemon=False)
        waiter.start()
        # Exit has noted by now that it must wait for this one. A thread that joins all the others
        # must pass it over, or each would wait for the other.
        waiter._daemonic = True  # type: ignore[attr-defined]

    def _exit(self, outcome: str = ABANDONED, **_celery_details: object) -> None:
        if self.listener:
            with _sigterm_held_back():
                self.listener._exiting(outcome)

    def _forking(self) -> None:
        # Python forgets a signal that reaches one of its handlers in a child that is just born.
        self._forker.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        if signal.SIGTERM not in getattr(self._forker, "mask", ()):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _forked(self) -> None:
        # A Python handler waits for native code to return. Until the child has something to
        # deliver, terminate() must kill it outright, as it would without us.
        if isinstance(handler := signal.getsignal(signal.SIGTERM), _SigtermHandler):
            signal.signal(signal.SIGTERM, handler.previous)
        self._wakeup.after_fork()
        self._unblock()
        if self.listener:
            self.listener._forked()


def _sigterm_is_fatal() -> bool:
    handler = signal.getsignal(signal.SIGTERM)
    return isinstance(handler, _SigtermHandler) and not callable(handler.previous)


def _threads_that_exit_waits_for() -> list[threading.Thread]:
    others = set(threading.enumerate()) - {threading.main_thread()}
    return [t for t in others if t.is_alive() and not t.daemon]


@contextmanager
def _sigterm_held_back() -> Iterator[None]:
    """A closing pool terminates workers that are already on their way out."""
    handler = signal.getsignal(signal.SIGTERM)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        if held:
            signal.raise_signal(signal.SIGTERM)


class _SigtermHandler:
    """Delivers telemetry, then does what would have happened without it."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler that calls this one as a courtesy has not asked for the process to die,
        # and the kernel does not let the signal kill a container's first process.
        in_charge = signal.getsignal(signal.SIGTERM) is self and os.getpid() != 1
        if in_charge and not callable(self.previous):
            process.die_of_sigterm()
            return
        try:
            if process.listener:
                process.listener._asked_to_stop()
        finally:
            if callable(self.previous):
                self.previous(number, frame)

    def __eq__(self, other: object) -> bool:
        """Libraries ask `handler == SIG_DFL` to learn whether the app handles the signal."""
        return other is self or other is self.previous

    __hash__ = object.__hash__


process = _Process()
