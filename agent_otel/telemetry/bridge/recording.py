"""Gives passive operations to `Metrics`, and keeps the open ones within a bound."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Protocol

from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, set_span_in_context

from agent_otel.core import internal
from agent_otel.core.internal import Operation, Run, diagnostics, outcomes, passive, places
from agent_otel.telemetry.signals.metrics import Metrics
from agent_otel.telemetry.signals.record import Record, error_type

MAX_OPEN: Final = 10_000


class Sink(Protocol):
    metrics: Metrics

    def new_record(self, kind: type, op: Operation) -> Record: ...


# The active `TelemetryHooks`.
sink: Sink | None = None

# For each span that has something to record, how to end it with a given outcome.
_open: Final[OrderedDict[object, Callable[[str], None]]] = OrderedDict()


def begin(op: Operation, kind: type, ids: SpanContext, place: places.Place) -> None:
    if sink is not None:
        record = sink.new_record(kind, op)
        record.ids, record.place = ids, place
        record.context = set_span_in_context(NonRecordingSpan(ids), Context())
        if isinstance(op, Run):
            sink.metrics.run_started(op, record.names.agent)


def end(op: Operation, outcome: str, at_ns: int, was_executed: bool = True) -> None:
    passive.end(op, outcome, at_ns, was_executed)
    record: Record | None = internal.telemetry_of(op)
    if sink is not None and record is not None:
        record.read_names(op)
        if outcome == outcomes.ERROR:
            record.error_type = error_type(op)
        sink.metrics.end(op, record)


def forget(op: Operation) -> None:
    passive.forget(op)
    if sink is not None:
        sink.metrics.forget(op)


def hold(key: object, close: Callable[[str], None]) -> None:
    _open[key] = close
    if len(_open) > MAX_OPEN:
        with suppress(KeyError):
            _, close_oldest = _open.popitem(last=False)
            diagnostics.report_limit(
                "open_operations",
                f"over {MAX_OPEN} spans of other libraries are open; "
                "counting the oldest as abandoned",
            )
            close_oldest(outcomes.ABANDONED)


def release(key: object) -> None:
    _open.pop(key, None)


def close(key: object, outcome: str) -> None:
    if (close_it := _open.pop(key, None)) is not None:
        close_it(outcome)


def close_all(outcome: str) -> None:
    """For a process that is exiting. Children end first."""
    for key in reversed(_open.copy()):
        close(key, outcome)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
