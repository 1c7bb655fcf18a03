"""Where an operation's code is running, so that another thread can take its stack."""

from __future__ import annotations

import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, Final, NamedTuple, TypeVar

from .. import registry
from ..node import Node
from ..runtime import greenlets

T = TypeVar("T")

_MAX_AWAITS: Final = 1_000
_WHOLE_THREAD: Final = (0, 0)
_thread_id: Final = greenlets.original("_thread", "get_ident")
_pausing_gc: Final = registry.process_lock()


class Place(NamedTuple):
    """A thread, and within it perhaps a greenlet and a task, which are held weakly."""

    thread: int
    greenlet: Callable[[], Any] | None = None
    task: Callable[[], Any] | None = None

    @property
    def worker(self) -> object:
        """What runs one job at a time."""
        return self.greenlet or self.thread


class Job(NamedTuple):
    """Work that a thread is doing for an operation. It may go on after that has ended."""

    op: Callable[[], Node | None]
    place: Place
    # For a job of anyio's: the frame that took it, by id, and its line. No end is announced.
    taken_at: tuple[int, int] | None = None


jobs: Final[dict[object, Job]] = {}  # By `Place.worker`.
# Not a `WeakKeyDictionary`, which is slow for frameworks that make twenty tasks in each turn.
_tasks: Final[dict[weakref.ref[Any], weakref.ref[Node]]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=jobs.clear)


def here() -> Place:
    modules, task = sys.modules, None
    greenlet = weakref.ref(modules["gevent"].getcurrent()) if greenlets.is_patched() else None
    running = getattr(modules.get("asyncio"), "_get_running_loop", None)
    if running is not None and (loop := running()) is not None:
        task = modules["asyncio"].current_task(loop)
    elif "trio.lowlevel" in modules:
        task = _trio_task(modules["trio.lowlevel"])
    return Place(_thread_id(), greenlet, task and weakref.ref(task))


def _trio_task(lowlevel: Any) -> Any:
    try:
        return lowlevel.current_task().coro
    except (AttributeError, RuntimeError):
        return None


def work_for(
    op: weakref.ref[Node] | None,
    is_thread: bool,
    fn: Callable[..., T],
    /,
    *args: Any,
    **kwargs: Any,
) -> T:
    """`is_thread` if this is all that a thread does, which may be to serve a queue for ever."""
    if op is None:
        return fn(*args, **kwargs)
    place = here()
    outer = jobs.get(place.worker)
    jobs[place.worker] = Job(op, place, _WHOLE_THREAD if is_thread else None)
    try:
        return fn(*args, **kwargs)
    finally:
        if outer is None:
            jobs.pop(place.worker, None)
        else:
            jobs[place.worker] = outer


def note_queued_job(op: Node | None, taker: FrameType | None) -> None:
    """This thread has taken a job from a queue.

    Only anyio's workers are followed. Others may sleep or poll when idle, which looks like work.
    """
    if taker is None or not taker.f_globals.get("__name__", "").startswith("anyio."):
        op = None
    if op is None and not jobs:
        return
    place = here()
    earlier = jobs.get(place.worker)
    if place.task is not None or (earlier is not None and earlier.taken_at is None):
        return
    if op is None or taker is None:
        jobs.pop(place.worker, None)
    else:
        jobs[place.worker] = Job(weakref.ref(op), place, (id(taker), taker.f_lineno))


def is_under_way(job: Job) -> bool:
    if jobs.get(job.place.worker) is not job:
        return False
    if job.taken_at is None:
        return True
    if job.taken_at is _WHOLE_THREAD:
        return not any(frame.f_globals.get("__name__") == "queue" for frame in stack(job.place))
    taker, line = job.taken_at
    return any(id(frame) == taker and frame.f_lineno != line for frame in stack(job.place))


def forget_ended_threads() -> None:
    known = jobs.copy()
    alive = set(_current_frames() if known else ())  # A held frame keeps the app's objects alive.
    for worker, (_, place, _) in known.items():
        if place.thread not in alive or (place.greenlet and not place.greenlet()):
            jobs.pop(worker, None)


def note_task(task: Any, op: Node) -> None:
    if type(task).__weakrefoffset__:
        _tasks[weakref.ref(task, _tasks.pop)] = weakref.ref(op)


def helpers() -> Iterator[tuple[Node | None, Place]]:
    """Each task and thread that is working for an operation, in the order of their starts."""
    for held, op in _tasks.copy().items():
        if (task := held()) is not None and not task.done():
            yield op(), Place(getattr(task.get_loop(), "_thread_id", 0) or 0, None, held)
    for job in list(jobs.values()):
        if is_under_way(job):
            yield job.op(), job.place


def stack(place: Place) -> list[FrameType]:
    """Outermost first. It is empty once the thread or the task has ended."""
    if place.task is not None:
        if (task := place.task()) is None:
            return []
        coroutine = task.get_coro() if hasattr(task, "get_coro") else task
        if not getattr(coroutine, "cr_running", False):
            return list(_awaiting(coroutine))
    greenlet = place.greenlet and place.greenlet()
    if place.greenlet is not None and not greenlet:
        return []
    frame = getattr(greenlet, "gr_frame", None) or _current_frames().get(place.thread)
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _current_frames() -> dict[int, FrameType]:
    """Python 3.11 before 3.11.9 deadlocks if a garbage collection starts inside this call."""
    if sys.version_info >= (3, 11, 9):
        return sys._current_frames()
    with _pausing_gc:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames()
        finally:
            if was_enabled:
                gc.enable()


def _awaiting(waiter: Any) -> Iterator[FrameType]:
    frame: FrameType | None
    for _ in range(_MAX_AWAITS):
        if isinstance(waiter, CoroutineType):
            frame, waiter = waiter.cr_frame, waiter.cr_await
        elif isinstance(waiter, AsyncGeneratorType):
            frame, waiter = waiter.ag_frame, waiter.ag_await
        elif isinstance(waiter, GeneratorType):
            frame, waiter = waiter.gi_frame, waiter.gi_yieldfrom
        elif type(waiter).__module__ == "builtins" and (inner := gc.get_referents(waiter)):
            # One turn of an async generator has no attribute that leads to the generator.
            frame, waiter = None, inner[0]
        else:
            return
        if frame is not None:
            yield frame
