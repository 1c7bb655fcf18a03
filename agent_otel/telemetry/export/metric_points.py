"""Reads the metric store as OTLP data points: totals, or what is new since they were last sent."""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import sub
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from agent_otel.telemetry import catalog
from agent_otel.telemetry.catalog import Metric
from agent_otel.telemetry.signals.store import Buckets, Labels, Source


class _Sent(NamedTuple):
    """A series as it stood when it was last sent."""

    at_ns: int
    value: float = 0  # A histogram's sum.
    counts: tuple[int, ...] = ()
    exemplars: tuple[Any, ...] = ()


class Point(NamedTuple):
    metric: Metric
    labels: Labels
    message: Any
    state: _Sent


class Points:
    def __init__(self, source: Source, is_delta: bool, has_exemplars: bool) -> None:
        self.source = source
        self._is_delta, self._has_exemplars = is_delta, has_exemplars
        self._unsent = _Sent(source.store.created_ns)
        self._sent: dict[tuple[Metric, Labels], _Sent] = {}

    def read(self, with_idle: bool) -> Iterator[Point]:
        """Without `with_idle`, a delta of 0 is left out, unless its series is new."""
        store, now = self.source.store, time_ns()
        for metric in catalog.METRICS:
            if metric.kind == "histogram":
                series: Any = store.histograms[metric].copy().items()
            else:
                series = self.source.read(metric)
            for labels, value in series:
                last = self._sent.get((metric, labels), self._unsent)
                state = self._state(value, max(now, last.at_ns + 1))
                is_idle = last is not self._unsent and state[1:3] == last[1:3]
                if with_idle or not (self._is_delta and is_idle):
                    message = self._message(metric, value, state, last)
                    message.attributes.extend(
                        KeyValue(key=key, value=AnyValue(string_value=text))
                        for key, text in metric.attributes(labels, store.user_labels).items()
                    )
                    yield Point(metric, labels, message, state)

    def note_sent(self, point: Point) -> None:
        """What `point` holds is never sent again as a delta."""
        if point.metric.kind != "gauge":
            self._sent[point.metric, point.labels] = point.state

    def _state(self, value: float | Buckets, now: int) -> _Sent:
        if not isinstance(value, Buckets):
            return _Sent(now, value)
        with self.source.store.lock:
            return _Sent(now, value.sum, tuple(value.counts), tuple(value.exemplars.values()))

    def _message(self, metric: Metric, series: Any, state: _Sent, last: _Sent) -> Any:
        base = last if self._is_delta else self._unsent
        value = state.value - base.value
        start_ns = 0 if metric.kind == "gauge" else base.at_ns
        if metric.kind != "histogram":
            number = otlp.NumberDataPoint(start_time_unix_nano=start_ns, time_unix_nano=state.at_ns)
            # The Collector cannot add whole numbers to fractions, and past 2**63 OTLP has none.
            if type(value) is int and value < 2**63 and not self._is_delta:
                number.as_int = value
            else:
                number.as_double = value
            return number
        counts = tuple(map(sub, state.counts, base.counts)) if base.counts else state.counts
        histogram = otlp.HistogramDataPoint(
            start_time_unix_nano=start_ns,
            time_unix_nano=state.at_ns,
            count=sum(counts),
            sum=value,
            bucket_counts=counts,
            explicit_bounds=metric.buckets,
        )
        if not base.counts and series.min < math.inf:  # They are known only since the start.
            histogram.min, histogram.max = series.min, series.max
        for exemplar in state.exemplars if self._has_exemplars else ():
            if not any(exemplar is sent for sent in last.exemplars):
                measured, (span, at_ns) = exemplar
                histogram.exemplars.add(
                    as_double=measured,
                    time_unix_nano=at_ns,
                    trace_id=span.trace_id.to_bytes(16),
                    span_id=span.span_id.to_bytes(8),
                )
        return histogram
