"""Follows the spans of every tracer provider in the process, and our operations among them.

The SDK's `Span` is patched, because instrumentors are often given a provider that is not the global
one, and some providers discard their exporter when a processor is added.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from time import time_ns
from typing import Any, Final
from weakref import WeakKeyDictionary, WeakValueDictionary

from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from agent_otel.core import internal
from agent_otel.core.internal import (
    Operation,
    PassiveRun,
    ProviderCall,
    Run,
    diagnostics,
    passive,
    replay,
)
from agent_otel.kit import other_spans
from agent_otel.telemetry import catalog
from agent_otel.telemetry.bridge import own_calls, reading, recording, sampling
from agent_otel.telemetry.bridge.tree import WatchedSpan
from agent_otel.telemetry.foreign import tracking

# In a span's `vars`, which keeps its `WatchedSpan` alive.
_KEY: Final = "_agent_otel_watched_span"

# Each is called once, at the next operation or counted span.
on_first_sight: Final[list[Callable[[], None]]] = []

_by_span_id: Final[WeakValueDictionary[int, WatchedSpan]] = WeakValueDictionary()
_around: Final[WeakKeyDictionary[Operation, WatchedSpan]] = WeakKeyDictionary()


def send_to(sink: recording.Sink | None) -> None:
    recording.sink = sink
    _patch_spans()


def note_operation(op: Operation) -> None:
    """Call as one of our operations starts, before its agent's name is read."""
    note_sight()
    if not (other_spans.are_watched and (_by_span_id or isinstance(op, ProviderCall))):
        return
    try:
        _place(op)
    except Exception as error:
        diagnostics.report_crash("telemetry", error, op)


def note_sight() -> None:
    while on_first_sight:
        try:
            listener = on_first_sight.pop()
        except IndexError:  # Another thread was faster.
            return
        listener()


def _place(op: Operation) -> None:
    around = _innermost(trace.get_current_span().get_span_context(), op.parent)
    run = None if op.parent is None else passive.run_of(op.parent)
    parent = None
    if around is not None:
        _around[op] = around
        around.note_operation(op)
        if around.own is op.parent:
            run = around.run(is_for_a_call=not isinstance(op, Run))
            parent = around.operation()
    if isinstance(run, PassiveRun):
        passive.adopt(op, run, parent)
    if isinstance(op, ProviderCall):
        own_calls.note(op, run)


def _innermost(ids: trace.SpanContext | None, op: Operation | None) -> WatchedSpan | None:
    """Of the span with these ids and the span around `op`, the one that began later."""
    by_ids = _by_span_id.get(ids.span_id) if ids else None
    by_op = None if op is None else _around.get(op)
    return by_ids if by_op is None or (by_ids and by_ids.began > by_op.began) else by_op


def _started(span: Span) -> None:
    own = internal.current()
    watched = WatchedSpan(span, _innermost(span.parent, own), own)
    vars(span)[_KEY] = _by_span_id[span.context.span_id] = watched


def _ending(span: Span, watched: WatchedSpan, end_time: object) -> None:
    is_repeat = watched.end(span, end_time if type(end_time) is int else time_ns())
    if watched.meaning.kind is not None:
        note_sight()
        sampling.warn_if_partial(span)
    if watched.meaning is not reading.NOTHING:
        tracking.note_bridged(span, is_repeat)


def _is_watched(span: Span) -> bool:
    if not other_spans.are_watched or recording.sink is None:
        return False
    tracer = reading.tracer_of(span)
    return not (tracer == catalog.SCOPE or other_spans.are_repeats(tracer) or replay.is_replaying())


@cache
def _patch_spans() -> None:
    start, end = Span.start, Span.end

    @wraps(start)
    def start_and_watch(span: Span, *args: Any, **kwargs: Any) -> None:
        is_watched = _is_watched(span)
        if is_watched:  # The app may have set a provider since the set-up.
            tracking.watch(trace.get_tracer_provider())
        start(span, *args, **kwargs)
        if is_watched:
            try:
                _started(span)
            except Exception as error:
                diagnostics.report_crash("telemetry", error)

    @wraps(end)
    def record_and_end(span: Span, end_time: int | None = None) -> None:
        if (watched := vars(span).get(_KEY)) is not None:
            try:
                _ending(span, watched, end_time)
            except Exception as error:
                diagnostics.report_crash("telemetry", error)
        end(span, end_time)

    Span.start, Span.end = start_and_watch, record_and_end  # type: ignore[assignment,method-assign]
