"""Finds the work that has gone silent, and the call that each is stuck in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from time import perf_counter_ns
from typing import Any, Final, NamedTuple

from agent_otel.core import internal
from agent_otel.core.internal import (
    Operation,
    ProviderCall,
    Retrieval,
    Run,
    Step,
    ToolCall,
    outcomes,
    passive,
    places,
    registry,
)
from agent_otel.telemetry.signals.record import Record

_CALLS: Final = (ToolCall, ProviderCall, Retrieval)
_CUT_SHORT: Final = (outcomes.CANCELLED, outcomes.ABANDONED, outcomes.ERROR, outcomes.STOPPED)
_UNREAD_SECONDS: Final = 1  # A shorter gap between a stream's items is not worth looking into.


class Silence(NamedTuple):
    """An open run, or a call that no open run covers."""

    agent: str
    seconds: float
    op: Operation


class Stall(NamedTuple):
    silence: Silence
    call: Operation


class Stalls:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        # Calls that were cut short while a thread was running them, which nothing can interrupt.
        self._left_running: dict[places.Job, Operation] = {}

    def note_end(self, op: Operation, record: Record) -> None:
        if not (places.jobs and op.outcome in _CUT_SHORT and isinstance(op, _CALLS)):
            return
        if op.outcome == outcomes.ERROR and "Timeout" not in record.error_type:
            return  # It has failed by itself, so its threads are not what it waited for.
        place, me = place_of(op, record), places.here().worker
        own = place.worker if place and not place.task else None
        for worker, job in places.jobs.copy().items():
            if worker != me and (job.op() is op or worker == own):
                self._left_running[job] = op

    def silences(self, runs: Iterable[tuple[Run, str]]) -> Iterator[Silence]:
        open_now = list(registry.open_operations)
        tick = perf_counter_ns()  # Read once, or a pause in this search would reorder them.
        unread = _unread_streams(open_now, tick, min(self.seconds, _UNREAD_SECONDS))
        for run, agent in runs:
            if not unread or unread.isdisjoint(internal.lineage(run)):
                yield Silence(agent, internal.silent_seconds(run, tick), run)
        for op in open_now:
            is_alone = isinstance(op, _CALLS) and _is_on_its_own(op)
            if is_alone and unread.isdisjoint(internal.lineage(op)) and (record := _record(op)):
                yield Silence(record.names.agent, internal.silent_seconds(op, tick), op)
        for job, op in self._left_running.copy().items():
            if not places.is_under_way(job):
                self._left_running.pop(job, None)
            elif record := _record(op):
                yield Silence(record.names.agent, internal.silent_seconds(op, tick), op)

    def find(self, runs: Iterable[tuple[Run, str]]) -> list[Stall]:
        """The longest first."""
        silent = [each for each in self.silences(runs) if each.seconds >= self.seconds]
        children: dict[Operation | None, list[Operation]] = {}
        for op in list(registry.open_operations) if silent else ():
            if _record(op):
                children.setdefault(op.parent, []).append(op)
        for op, parent in passive.parents.copy().items() if silent else ():
            children.setdefault(parent, []).append(op)
        silent.sort(key=lambda each: -each.seconds)
        return [Stall(each, _innermost(each.op, children)) for each in silent]

    def thread_running(self, op: Operation) -> list[places.Place]:
        return [job.place for job, each in self._left_running.copy().items() if each is op]


def place_of(op: Operation, record: Record) -> places.Place | None:
    """Where it was opened; for a stream, where it is read, which a web server changes each turn."""
    return internal.read_by(op) or record.place


def _record(op: Operation) -> Record | None:
    record: Record | None = internal.telemetry_of(op)
    return record


def _unread_streams(open_now: list[Operation], tick: int, seconds: float) -> set[Operation]:
    """Those that only wait for their reader. Starlette never closes one whose client has gone."""
    waiting = set(filter(internal.awaits_reader, open_now))
    unread = {op for op in waiting if internal.silent_seconds(op, tick) >= seconds}
    if not unread:
        return unread
    helped: Any
    for helped, _ in places.helpers():
        unread.difference_update(internal.lineage(helped) if helped else ())
    for op in set(open_now) - waiting:  # The reader may itself be making a call in the run.
        began = internal.start_tick(op)
        unread -= {each for each in internal.lineage(op) if began > internal.yielded_at(each)}
    return unread


def _is_on_its_own(call: Operation) -> bool:
    """What a successful run left behind is meant to go on, and a stream waits for its reader."""
    if (run := call.run) is not None:
        return bool(internal.end_ns(run)) and run.outcome in _CUT_SHORT and _is_outermost(call)
    return _is_outermost(call)


def _is_outermost(call: Operation) -> bool:
    _, *above = internal.lineage(call)
    is_covered = any(isinstance(op, (Run, *_CALLS)) and not internal.end_ns(op) for op in above)
    return not is_covered and call not in registry.unattended


def _innermost(op: Operation, children: dict[Operation | None, list[Operation]]) -> Operation:
    """Of like calls in parallel, the oldest. A step is no call, so it stands for its run."""
    found = op
    while inner := children.get(op):
        # A graph's node is a sibling of the calls that it waits for.
        inner = [each for each in inner if internal.SPAN_ONLY not in each.state] or inner
        # A framework that starts a tool in mid-stream keeps the model call open meanwhile.
        if any(isinstance(each, ToolCall) for each in inner):
            inner = [each for each in inner if not isinstance(each, ProviderCall)]
        op = next(
            (each for each in inner if not isinstance(each, Step) or each in children), inner[0]
        )
        found = found if isinstance(op, Step) else op
    return found
