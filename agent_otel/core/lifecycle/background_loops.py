"""Where `background` runs its event loop: on a thread, or under gevent in a greenlet."""

from __future__ import annotations

import asyncio
import contextvars
from _queue import SimpleQueue
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, Final

from ..runtime import greenlets, loops, native

# Their descriptors and tasks are the parent process's, so no finaliser may touch them.
_inherited: Final[list[object]] = []


class BackgroundLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._tasks: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.

    def run(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        """Start `work` in a copy of the caller's context."""
        done = native.future()

        def start() -> None:
            task = self._loop.create_task(work)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: done.set_result(None))

        self._loop.call_soon_threadsafe(start)
        return done

    def leave_to_parent_process(self) -> None:
        _inherited.append(self)


class ThreadLoop(BackgroundLoop):
    def __init__(self) -> None:
        made: SimpleQueue[asyncio.AbstractEventLoop | Exception] = SimpleQueue()

        def serve() -> None:
            try:
                loop = loops.new()  # Here: gevent ties a selector to its thread.
            except Exception as error:
                made.put(error)
            else:
                made.put(loop)
                loop.run_forever()

        native.start_thread(serve)
        if isinstance(loop := made.get(), Exception):
            raise loop
        super().__init__(loop)


class GreenletLoop(BackgroundLoop):
    """Runs only while it has tasks, or the app's `gevent.wait()` would never return."""

    def __init__(self) -> None:
        super().__init__(contextvars.Context().run(loops.new))  # A loop keeps its first context.
        self._greenlet: Any = None
        self._has_news = False

    def run(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        done = super().run(work)
        self._has_news = True
        if self._greenlet is None or self._greenlet.dead:
            self._greenlet = greenlets.spawn(self._serve)
        return done

    def leave_to_parent_process(self) -> None:
        """Greenlets survive a fork, and this one would run the parent's watchers again."""
        super().leave_to_parent_process()
        self._loop.stop()
        if self._greenlet is not None:
            self._greenlet.kill(block=False)

    def _serve(self) -> None:
        with loops.kept_to_this_greenlet():
            while self not in _inherited and self._has_work():
                self._has_news = False
                self._loop.call_soon(self._stop_after_these_tasks)
                self._loop.run_forever()

    def _has_work(self) -> bool:
        """A task that ended as the loop stopped stays in `_tasks` until its callbacks have run."""
        return bool(self._has_news or self._tasks or asyncio.all_tasks(self._loop))

    def _stop_after_these_tasks(self) -> None:
        if tasks := asyncio.all_tasks(self._loop):
            ended = asyncio.gather(*tasks, return_exceptions=True)
            ended.add_done_callback(lambda _: self._loop.stop())
        else:
            self._loop.stop()
