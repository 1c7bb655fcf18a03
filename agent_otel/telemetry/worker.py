"""A thread that does slow work for callers who can wait only so long."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue

log = logging.getLogger("agent_otel")


class Worker:
    """Runs `job` on request, and after every `interval` seconds without one.

    The thread starts at once, because Python 3.12 refuses to start one while exiting. It is a
    daemon, so a job that hangs cannot keep the process alive.
    """

    def __init__(self, name: str, job: Callable[[], bool], interval: float | None = None) -> None:
        self._interval = interval
        self._name = f"agent-otel-{name}"
        self._job = job
        self._stopped = False
        self.start()

    def start(self) -> None:
        """Threads do not survive a fork, so a child calls this again."""
        self._requests: SimpleQueue[Future[bool]] = SimpleQueue()
        threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def request(self) -> Future[bool]:
        """The result of a run of the job that starts after this call. Safe in a signal handler."""
        answer: Future[bool] = Future()
        if self._stopped:
            answer.set_result(False)
        else:
            self._requests.put(answer)
        return answer

    def stop(self) -> None:
        self._stopped = True
        self._requests.put(Future())

    def _serve(self) -> None:
        while not self._stopped:
            try:
                waiting = [self._requests.get(timeout=self._interval)]
            except Empty:
                waiting = []
            waiting += [self._requests.get() for _ in range(self._requests.qsize())]
            succeeded = not self._stopped and self._run_job()
            for answer in waiting:
                answer.set_result(succeeded)

    def _run_job(self) -> bool:
        try:
            return self._job()
        except Exception:
            log.exception("%s failed", self._name)
            return False
