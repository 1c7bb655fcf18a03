"""Gives a queue's worker, once its own run has ended, the run of each job that it takes.

Its own run's remaining jobs stay under that run's guards. Once it takes a job that was put from
elsewhere it is a worker, and each job is in the run, if any, that put it.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, Final

from .. import context
from ..node import Node
from . import places

_KEY: Final = "_agent_otel_senders"


class _Senders(deque["tuple[Node | None, Any, int] | int"]):
    """For each item in one queue, when it was put, and in which operation and scope if any.

    Most queues have nothing to do with a run, and may be long, so theirs take only the time.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _Senders, ()

    def match(self, length: int) -> None:
        """Programs also clear a queue, or add to its front, behind its back."""
        while len(self) > length:
            self.popleft()
        self.extendleft([0] * (length - len(self)))


class Job(context.Lease):
    """What a worker is doing now. It is shared with the task that waits on the worker's behalf."""

    __slots__ = ("op", "queue_id")

    def __init__(self, op: Node | None) -> None:
        self.op, self.queue_id = op, 0

    def operation(self) -> Node | None:
        return self.op


def is_followed(kind: type) -> bool:
    return hasattr(getattr(kind, "_get", None), _KEY)


def putting(put: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `_put`, which `queue.Queue` calls with its lock held, as it does `_get`."""

    def put_with_sender(queue: Any, item: Any) -> Any:
        if (senders := _senders(queue)) is not None:
            op, scope, at = context.entered(), context.scope(), perf_counter_ns()
            senders.append(at if op is None and scope is None else (op, scope, at))
        return put(queue, item)

    return put_with_sender


def getting(get: Callable[..., Any]) -> Callable[..., Any]:
    def get_with_sender(queue: Any) -> Any:
        if senders := _senders(queue):
            sender = senders.popleft()
            op, scope, at = (None, None, sender) if isinstance(sender, int) else sender
            _follow(op, scope, at, id(queue))
            places.note_queued_job(op, sys._getframe(1).f_back)
        return get(queue)

    setattr(get_with_sender, _KEY, True)
    return get_with_sender


def _senders(queue: Any) -> _Senders | None:
    own = queue.__dict__
    if type(items := own.get("queue", own.get("_queue"))) is not deque:
        return None
    senders: _Senders | None = own.get(_KEY)
    if senders is None:
        senders = own[_KEY] = _Senders()
    if len(senders) != len(items):
        senders.match(len(items))
    return senders


def _follow(sender: Node | None, senders_scope: Any, put_at: int, queue_id: int) -> None:
    job = context.lease()
    if not (isinstance(job, Job) and job.queue_id == queue_id):
        own = context.entered()
        if own is None and (scope := context.scope()) and scope._left_at:
            _drop_ended_scopes(scope, senders_scope or (sender and sender._scope), put_at)
        if own is None or not _is_from_elsewhere(sender, put_at, own.run or own):
            return
        if not isinstance(job, Job):
            job = Job(own)
            context.swap_in(context.leased(job, None))
        job.queue_id = queue_id
    job.op = sender


def _drop_ended_scopes(own: Any, senders: Any, put_at: int) -> None:
    """A worker keeps the blocks that are still open, or that the job comes from."""
    scope = own
    while scope and scope._left_at and put_at > scope._entered_at:
        if senders is not None and scope in senders._lineage():
            break
        scope = scope._outer
    if scope is not own:
        context.swap_in(((None, None, None, (), scope), None))


def _is_from_elsewhere(sender: Node | None, put_at: int, run: Node) -> bool:
    """What was in the queue before the run began is that run's input."""
    if not run._end_ns or put_at + run._epoch < run._start_ns:
        return False
    return sender is None or not sender._is_within(run)


def expect_job(op: Node) -> None:
    """Another task is about to take from a queue for `op`, the entered operation."""
    if not isinstance(context.lease(), Job):
        context.enter_lease(Job(op))
