"""Exports the metric store by OTLP.

Totals are cumulative by default, so each export replaces any that was lost. Deltas are added up by
their receiver, so each is sent at most once: it is kept only if it certainly did not arrive.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import groupby
from time import monotonic
from typing import Any, Final

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp
from opentelemetry.sdk.resources import Resource

from agent_otel.core.internal import ConfigError, diagnostics
from agent_otel.telemetry import catalog
from agent_otel.telemetry.export import encoding, queues
from agent_otel.telemetry.export.metric_points import Point, Points
from agent_otel.telemetry.export.otlp import MAX_REQUEST_BYTES, Reply
from agent_otel.telemetry.export.sender import Sender
from agent_otel.telemetry.export.store_view import StoreView
from agent_otel.telemetry.export.worker import Worker
from agent_otel.telemetry.settings import variable

PREFERENCE: Final = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
_FILTER: Final = "OTEL_METRICS_EXEMPLAR_FILTER"
# Idle series are sent this often, in seconds, so that the Collector does not expire them. The
# spread keeps a process from always reaching the same one of several Collectors.
_IDLE_SECONDS: Final = (30, 75)
_LOST_EXPORTS: Final = (catalog.TELEMETRY_DROPPED, ("", "metrics"))


class MetricExporter:
    def __init__(
        self, sender: Sender, resource: Callable[[], Resource], count_dropped: queues.CountDropped
    ) -> None:
        self.sender, self.view = sender, StoreView()
        self._resource, self._count_dropped = resource, count_dropped
        self._interval = queues.interval("OTEL_METRIC_EXPORT_INTERVAL", default_ms=15_000)
        self._is_delta, self._has_exemplars = asks_for_delta(), _asks_for_exemplars()
        self._points: Points | None = None
        self._idle_due = 0.0
        self._has_lost = False
        self._random = random.Random()  # Our draws must not move the app's seeded sequence.

    def start(self) -> None:
        self.worker = Worker("metrics", self._export, self._interval)

    def flush(self) -> Future[bool]:
        answer = self.worker.request()
        self.sender.retry_now()
        return answer

    def after_fork(self) -> None:
        self._random.seed()
        self.sender.after_fork()
        self.start()

    def close(self) -> None:
        queues.stop(self.worker, self.sender)

    def _export(self) -> bool:
        self._has_lost = False
        while (reply := self._try_once()).is_retryable:
            if not self.sender.wait_to_retry():
                return False
        if reply.kind != "accepted" and not self._is_delta:
            self._count_dropped("metrics", 1)
        return reply.kind == "accepted" and not self._has_lost

    def _try_once(self) -> Reply:
        worst = Reply("accepted")
        if (source := self.view.source) is None:
            return worst
        if self._points is None or self._points.source is not source:  # A fork begins a new store.
            self._points = Points(source, self._is_delta, self._has_exemplars)
        if with_idle := monotonic() >= self._idle_due:
            self._idle_due = monotonic() + self._random.uniform(*_IDLE_SECONDS)
        for batch in _batches(self._points.read(with_idle)):
            reply = self.sender.send(self._encode(batch))
            self._settle(self._points, batch, reply)
            if reply.is_retryable:
                return reply
            worst = worst if reply.kind == "accepted" else reply
        return worst

    def _settle(self, points: Points, batch: list[Point], reply: Reply) -> None:
        if reply.kind != "accepted" and not (self._is_delta and reply.may_have_counted):
            return
        for point in batch:
            # The count of lost exports is sent again, or a long outage would show as one loss.
            if reply.kind == "accepted" or point[:2] != _LOST_EXPORTS:
                points.note_sent(point)
        if reply.kind != "accepted":
            self._has_lost = True
            self._count_dropped("metrics", 1)
            self.sender.warn_undelivered()

    def _encode(self, batch: list[Point]) -> bytes:
        request = ExportMetricsServiceRequest()
        resource = encoding.with_resource(request.resource_metrics, self._resource())
        scope = encoding.our_scope(resource.scope_metrics)
        for metric, points in groupby(batch, lambda point: point.metric):
            entry = scope.metrics.add(name=metric.name, description=metric.help, unit=metric.unit)
            data: Any = getattr(entry, "sum" if metric.kind == "counter" else metric.kind)
            data.data_points.extend(point.message for point in points)
            if metric.kind == "counter":
                data.is_monotonic = True
            if metric.kind != "gauge":
                data.aggregation_temporality = (
                    otlp.AGGREGATION_TEMPORALITY_DELTA
                    if self._is_delta
                    else otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
                )
        return bytes(request.SerializeToString())


def _batches(points: Iterable[Point]) -> Iterator[list[Point]]:
    """All are read before the first is sent, so that they are of one moment."""
    batch: list[Point] = []
    size = 0
    for point in list(points):
        if (size := size + point.message.ByteSize()) > MAX_REQUEST_BYTES and batch:
            yield batch
            batch, size = [], point.message.ByteSize()
        batch.append(point)
    if batch:
        yield batch


def asks_for_delta() -> bool:
    word = (variable(PREFERENCE) or "cumulative").lower()
    if word not in ("cumulative", "delta", "lowmemory"):
        message = f"agent-otel: {PREFERENCE}={word!r} is ignored: it must be cumulative or delta"
        diagnostics.warn_once(PREFERENCE, message)
    return word in ("delta", "lowmemory")


def _asks_for_exemplars() -> bool:
    word = (variable(_FILTER) or "trace_based").lower()
    if word not in ("always_off", "always_on", "trace_based"):
        raise ConfigError(f"{_FILTER} must be trace_based, always_on or always_off, not {word!r}")
    return word != "always_off"
