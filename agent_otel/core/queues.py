"""Lets a thread or task whose run has ended go with the jobs that it takes from a queue.

Its own run's remaining jobs stay under that run's guards. Once it takes a job that was put from
elsewhere it is a worker, and each job is in the run, if any, that put it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from . import context

if TYPE_CHECKING:
    from .operation import Operation

_KEY: Final = "_agent_otel_senders"


class _Sender(NamedTuple):
    op: Operation | None
    at: int


class _Senders(dict[int, deque[_Sender]]):
    """Who put each item that is in one queue, by the item's id."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Senders, ()


class Job(context.Lease):
    """What a worker is doing now. It is shared with the task that waits on the worker's behalf."""

    __slots__ = ("op", "queue_id")

    def __init__(self, op: Operation | None) -> None:
        self.op, self.queue_id = op, 0

    def operation(self) -> Operation | None:
        return self.op


def is_followed(kind: type) -> bool:
    return hasattr(getattr(kind, "_get", None), _KEY)


def putting(put: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `_put`, which `queue.Queue` calls with its lock held, as it does `_get`."""

    def put_with_sender(queue: Any, item: Any, *args: Any) -> Any:
        result = put(queue, item, *args)
        if (senders := queue.__dict__.get(_KEY)) is None:
            senders = queue.__dict__[_KEY] = _Senders()
        senders.setdefault(id(item), deque()).append(_Sender(context.entered(), perf_counter_ns()))
        return result

    return put_with_sender


def getting(get: Callable[..., Any]) -> Callable[..., Any]:
    def get_with_sender(queue: Any, *args: Any) -> Any:
        item = get(queue, *args)
        senders = queue.__dict__.get(_KEY)
        if senders and (alike := senders.get(id(item))):
            sender = alike.popleft()
            if not alike:
                del senders[id(item)]
            _follow(sender, id(queue))
        return item

    setattr(get_with_sender, _KEY, True)
    return get_with_sender


def _follow(sender: _Sender, queue_id: int) -> None:
    job = context.lease()
    if not (isinstance(job, Job) and job.queue_id == queue_id):
        own = context.entered()
        if own is None or not _is_from_elsewhere(sender, own.run or own):
            return
        if not isinstance(job, Job):
            job = Job(own)
            context.swap_in(context.leased(job, None))
        job.queue_id = queue_id
    job.op = sender.op


def _is_from_elsewhere(sender: _Sender, run: Operation) -> bool:
    """What was in the queue before the run began is that run's input."""
    if not run._end_ns or sender.at + run._epoch < run._start_ns:
        return False
    return sender.op is None or not sender.op._is_within(run)


def expect_job(op: Operation) -> None:
    """Another task is about to take from a queue for `op`, the entered operation."""
    if not isinstance(context.lease(), Job):
        context.enter_lease(Job(op))
