"""Detects each way in which the process exits or forks, and calls one listener."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import sys
import threading
from typing import Protocol

from agent_otel.core.internal import diagnostics, outcomes
from agent_otel.telemetry.process import sigterm


class Listener(sigterm.Listener, Protocol):
    def on_exit(self, outcome: str) -> None:
        """The process is about to exit. Operations that are still open end with `outcome`."""

    def after_fork(self) -> None:
        """Called in a forked child."""


class _Process:
    def __init__(self) -> None:
        self.listener: Listener | None = None
        self.sigterm = sigterm.Sigterm()
        self._watching = False

    def watch(self, listener: Listener, handle_sigterm: bool) -> None:
        self.listener = listener
        self.sigterm.set_listener(listener if handle_sigterm else None)
        if not self.sigterm.watch():
            diagnostics.inform(
                "setup() is not on the main thread, so SIGTERM will not flush telemetry"
            )
        self._watch_pool_worker()
        if not self._watching:
            self._watching = True
            atexit.register(self._exit)
            multiprocessing.util.register_after_fork(self, _Process._watch_pool_worker)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(
                    before=self.sigterm.before_fork,
                    after_in_parent=self.sigterm.after_fork_in_parent,
                    after_in_child=self._forked,
                )

    def _watch_pool_worker(self) -> None:
        """Hooks the exit of pool workers, which end with `os._exit` and so skip atexit."""
        multiprocessing.util.Finalize(None, self._worker_returned, exitpriority=0)
        # Celery's workers also skip multiprocessing's finalisers, unless a signal interrupts their
        # exit.
        if celery_signals := sys.modules.get("celery.signals"):
            celery_signals.worker_process_shutdown.connect(self._exit)

    def _worker_returned(self) -> None:
        """Delays the final flush until the worker's other threads, which may run agents, end.

        Older Pythons run multiprocessing's finalisers before they join those threads.
        """
        main = threading.main_thread()
        if not (self.listener and main.is_alive() and _threads_that_exit_waits_for()):
            self._exit()
            return

        def exit_after_them() -> None:
            main.join()
            while threads := _threads_that_exit_waits_for():
                threads[0].join()
            self._exit()

        with self.sigterm.deferred():
            self.listener.on_stop_request()
        waiter = threading.Thread(target=exit_after_them, name="agent-otel-exit", daemon=False)
        waiter.start()
        # The interpreter has already registered the waiter as a thread to join at exit. Marking it
        # as a daemon now makes an app thread that joins all non-daemon threads skip it, which
        # avoids a deadlock. The public `daemon` cannot be set on a running thread.
        waiter._daemonic = True  # type: ignore[attr-defined]  # noqa: SLF001

    def _exit(self, **_celery_details: object) -> None:
        self.sigterm.wait_if_dying()
        if self.listener:
            with self.sigterm.deferred():
                self.listener.on_exit(outcomes.ABANDONED)

    def _forked(self) -> None:
        self.sigterm.after_fork_in_child()
        if self.listener:
            self.listener.after_fork()


def _threads_that_exit_waits_for() -> list[threading.Thread]:
    others = set(threading.enumerate()) - {threading.main_thread()}
    return [t for t in others if not t.daemon and t.is_alive()]


process = _Process()
