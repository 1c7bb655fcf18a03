"""OS threads, locks and waits, which work the same before and after gevent patches the process."""

from __future__ import annotations

import math
import sys
import threading
import time
from _thread import RLock as RLock  # gevent leaves this one alone.
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Final

from . import greenlets

if TYPE_CHECKING:
    from concurrent.futures import Future

_SHORTEST_PAUSE: Final = 0.001
_LONGEST_PAUSE: Final = 0.02


def start_thread(job: Callable[[], object]) -> None:
    """Start a daemon thread that belongs to no run.

    `threading` does not know of it: gevent leaves existing locks unpatched if it finds a second
    thread, and the app's thread pools then deadlock.
    """
    if sys.is_finalizing():  # Python 3.11 would start one that never runs.
        raise RuntimeError("can't create new thread at interpreter shutdown")
    greenlets.original("_thread", "start_new_thread")(job, ())


def thread_id() -> int:
    return int(greenlets.original("_thread", "get_ident")())


def sleep(seconds: float) -> None:
    greenlets.original("time", "sleep")(seconds)


def future() -> Future[Any]:
    """One that an OS thread can complete for a greenlet. Wait for it with `wait`."""
    from concurrent.futures import Future

    answer: Future[Any] = Future()
    answer._condition = threading.Condition(RLock())
    return answer


def wait(futures: Collection[Future[Any]], timeout: float | None, yielding: bool = True) -> bool:
    """Whether all were done in time. Other greenlets run meanwhile, if `yielding` and possible."""
    if not greenlets.is_patched():
        import concurrent.futures

        return not concurrent.futures.wait(futures, timeout).not_done
    return _poll(lambda: all(each.done() for each in futures), timeout, yielding)


def _poll(is_ready: Callable[[], bool], timeout: float | None, yielding: bool = True) -> bool:
    """gevent's own events can be set safely only from the thread that waits for them."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    rest = greenlets.sleep if yielding and greenlets.can_yield() else sleep
    pause = _SHORTEST_PAUSE
    while not is_ready():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        rest(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)
    return True


class YieldingLock:
    """A re-entrant lock for code that may wait while it holds it.

    `RLock` takes all the greenlets of a thread for one owner, and stops them all while it waits.
    """

    def __init__(self) -> None:
        self._lock = RLock()
        self._holders: list[int] = []

    def acquire(self) -> None:
        if greenlets.is_patched():
            _poll(self._try_to_acquire, None)
        else:
            self._lock.acquire()
            self._holders.append(threading.get_ident())

    def release(self) -> None:
        self._holders.pop()
        self._lock.release()

    __enter__ = acquire

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def _try_to_acquire(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        me = threading.get_ident()  # Under gevent, the greenlet's.
        if self._holders and self._holders[-1] != me:
            self._lock.release()
            return False
        self._holders.append(me)
        return True
