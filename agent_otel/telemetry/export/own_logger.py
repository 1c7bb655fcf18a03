"""Queues our log records for export. Only we write to it, so it needs none of the SDK's logger."""

from __future__ import annotations

from collections.abc import Mapping
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.trace import SpanContext, get_current_span

from agent_otel.telemetry import sdk_compat
from agent_otel.telemetry.export import sizes
from agent_otel.telemetry.export.queues import ExportQueue


class Entry(NamedTuple):
    name: str
    at_ns: int
    observed_ns: int
    severity: int
    severity_text: str
    attributes: Mapping[str, Any]
    ids: SpanContext  # Not the context, which would keep a finished run alive.


class OwnLogger:
    """Stands in for a logger provider and its logger."""

    def __init__(self, queue: ExportQueue) -> None:
        self._queue = queue
        limits = sdk_compat.import_logs_module("opentelemetry.sdk", "logs").LogRecordLimits()
        self._most, self._longest = limits.max_attributes, limits.max_attribute_length

    def get_logger(self, *args: object, **kwargs: object) -> OwnLogger:
        return self

    def emit(
        self,
        *,
        event_name: str,
        timestamp: int,
        severity_number: Any,
        severity_text: str,
        attributes: Mapping[str, Any],
        context: Any,
        body: object,
    ) -> None:
        if self._longest is not None or (self._most is not None and len(attributes) > self._most):
            attributes = sdk_compat.plain(
                BoundedAttributes(self._most, attributes, True, self._longest)
            )
        ids, severity = get_current_span(context).get_span_context(), severity_number.value
        entry = Entry(event_name, timestamp, time_ns(), severity, severity_text, attributes, ids)
        self._queue.put(entry, sizes.held_log(attributes))
