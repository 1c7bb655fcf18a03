"""A background thread for slow jobs, whose callers wait on a future with a timeout."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future

from agent_otel.core.internal import diagnostics, greenlets, native
from agent_otel.telemetry.native_queue import Empty, SimpleQueue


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
        self._last_job: Callable[[], None] | None = None
        self.start()

    def start(self) -> None:
        """Threads do not survive a fork, so a child calls this again."""
        self._requests: SimpleQueue[Future[bool]] = SimpleQueue()
        native.start_thread(self._serve)

    def request(self) -> Future[bool]:
        """A future for a run of the job that starts after this call. Safe in a signal handler."""
        answer = native.future()
        if self._stopped:
            answer.set_result(False)
        else:
            self._submit(answer)
        return answer

    def stop(self, last_job: Callable[[], None] | None = None) -> None:
        self._last_job = last_job
        self._stopped = True
        self._requests.put(native.future())

    def _submit(self, answer: Future[bool]) -> None:
        self._requests.put(answer)

    def _serve(self) -> None:
        while not self._stopped:
            try:
                waiting = [self._requests.get(timeout=self._interval)]
            except Empty:
                waiting = []
            self._answer(waiting + [self._requests.get() for _ in range(self._requests.qsize())])
        self._answer([self._requests.get() for _ in range(self._requests.qsize())])
        if self._last_job:
            self._last_job()

    def _answer(self, waiting: list[Future[bool]]) -> None:
        succeeded = not self._stopped and self._run_job()
        for answer in waiting:
            answer.set_result(succeeded)

    def _run_job(self) -> bool:
        try:
            return self._job()
        except Exception:
            diagnostics.warn(f"{self._name} failed", as_error=True, with_traceback=True)
            return False


class AppWorker(Worker):
    """A worker for the app's code. Under gevent it uses a greenlet, as the app's sockets need."""

    def start(self) -> None:
        self._for_greenlet: list[Future[bool]] = []
        self._has_greenlet = False
        super().start()

    def _submit(self, answer: Future[bool]) -> None:
        if not greenlets.are_running_here():
            super()._submit(answer)
            return
        self._for_greenlet.append(answer)
        if not self._has_greenlet:
            self._has_greenlet = True
            greenlets.spawn(self._serve_in_greenlet)

    def _serve_in_greenlet(self) -> None:
        try:
            while waiting := self._for_greenlet:
                self._for_greenlet = []
                self._answer(waiting)
        finally:
            self._has_greenlet = False
