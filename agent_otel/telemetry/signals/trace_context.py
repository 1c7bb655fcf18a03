"""Keeps OpenTelemetry's current context in step with the current operation."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Final

from opentelemetry import context as otel_context
from opentelemetry.trace import (
    INVALID_SPAN,
    NonRecordingSpan,
    Span,
    get_current_span,
    set_span_in_context,
)

from agent_otel.core import internal
from agent_otel.core.internal import context


class _LeasedSpan(NonRecordingSpan):
    """Forwards to the span that `find` returns, as another thread's context cannot be changed."""

    def __init__(self, find: Callable[[], Span]) -> None:
        self._find = find

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_find")(), name)


def _leased(source: otel_context.Context | None, lease: context.Lease) -> otel_context.Context:
    op = lease.operation()
    first_op, first_span = op and weakref.ref(op), weakref.ref(get_current_span(source))

    def find() -> Span:
        if (op := lease.operation()) is None:
            return INVALID_SPAN
        if first_op and op is first_op() and (span := first_span()) is not None:
            return span
        return INVALID_SPAN if internal.telemetry_of(op) is None else internal.telemetry_of(op).span

    return set_span_in_context(_LeasedSpan(find))


AMBIENT: Final = context.Ambient(
    otel_context.get_current, context.outlasting_finalisers(otel_context.attach), _leased
)
