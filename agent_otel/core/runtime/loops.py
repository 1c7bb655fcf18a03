"""Keeps an event loop of ours to the greenlet that runs it.

asyncio notes the running loop for each OS thread. Greenlets share one, so every other greenlet
would find a loop running: it could start none, and Django would refuse it the database.
"""

from __future__ import annotations

import asyncio
import selectors
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

from . import greenlets, native


def running() -> asyncio.AbstractEventLoop | None:
    """The loop that the caller is inside of, and would hold up by waiting."""
    loop = asyncio._get_running_loop()
    if loop is None or not greenlets.is_patched():
        return loop
    me = threading.get_ident()  # Under gevent, the greenlet's.
    return loop if getattr(loop, "_thread_id", me) == me else None


def new() -> asyncio.AbstractEventLoop:
    if not greenlets.is_patched():
        return asyncio.new_event_loop()
    # The policy's loop may be uvloop, which would block every other greenlet. gevent's default
    # selector keeps the hub waiting even while its loop is stopped.
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
    return asyncio.SelectorEventLoop(selector())


@contextmanager
def kept_to_this_greenlet() -> Iterator[None]:
    """Within this, the caller can run a loop whatever other greenlets do, and they never see it."""
    if "gevent" not in sys.modules:
        yield
        return
    thread = native.thread_id()
    switcher = _switchers.get(thread) or _switchers.setdefault(thread, _Switcher(thread))
    with switcher.separate():
        yield


class _State(NamedTuple):
    """What asyncio keeps for each OS thread."""

    loop: asyncio.AbstractEventLoop | None
    task: asyncio.Task[Any] | None
    generator_hooks: tuple[Any, ...]

    def swap_in(self) -> _State:
        """Make this the thread's state, and return the one that was."""
        loop = asyncio._get_running_loop()
        task = None if loop is None else asyncio.current_task(loop)
        earlier = _State(loop, task, tuple(sys.get_asyncgen_hooks()))
        if loop is not None and task is not None:
            asyncio._leave_task(loop, task)
        asyncio._set_running_loop(self.loop)
        if self.loop is not None and self.task is not None:
            asyncio._enter_task(self.loop, self.task)
        sys.set_asyncgen_hooks(*self.generator_hooks)
        return earlier


_NO_LOOP: Final = _State(None, None, (None, None))


class _Switcher:
    """Swaps the state as one thread switches greenlets, for as long as one has a state apart."""

    def __init__(self, thread: int) -> None:
        self._thread = thread
        self._greenlet = sys.modules["greenlet"]
        self._apart: dict[object, _State] = {}
        self._shared = _NO_LOOP
        self._earlier_tracer = self._greenlet.settrace(self)

    @contextmanager
    def separate(self) -> Iterator[None]:
        me = self._greenlet.getcurrent()
        if me in self._apart:  # A hook's body has hooks too.
            yield
            return
        self._apart[me] = _NO_LOOP
        self._shared = _NO_LOOP.swap_in()
        try:
            yield
        finally:
            del self._apart[me]
            self._shared.swap_in()
            # A later tracer may be calling this one, which must then stay.
            if not self._apart and self._greenlet.gettrace() is self:
                self._greenlet.settrace(self._earlier_tracer)
                del _switchers[self._thread]

    def __call__(self, event: str, pair: tuple[object, object]) -> None:
        origin, target = pair
        if origin in self._apart:
            self._apart[origin] = self._shared.swap_in()
        if target in self._apart:
            self._shared = self._apart[target].swap_in()
        if self._earlier_tracer is not None:
            self._earlier_tracer(event, pair)


_switchers: Final[dict[int, _Switcher]] = {}
