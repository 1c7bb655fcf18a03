"""Publishes the metric store through the app's own meter provider.

Counters and gauges are observable instruments. There is no observable histogram, so histogram
measurements are queued, and recorded when the provider collects or an operation starts. They are
never recorded when an operation ends: that can happen in a finaliser that has interrupted the SDK
while it holds a lock.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Histogram, Meter, MeterProvider, Observation
from opentelemetry.trace import INVALID_SPAN, NonRecordingSpan, set_span_in_context

from agent_otel.telemetry import catalog, sdk_compat
from agent_otel.telemetry.catalog import Metric
from agent_otel.telemetry.signals.store import Distribution, Exemplar, Labels, Source

# Small enough that recording a backlog holds the agent up for about a millisecond.
_BACKLOG = 64

# Used instead of the recording thread's context, whose span would become a false exemplar.
_NO_SPAN = set_span_in_context(INVALID_SPAN, Context())


class _Queued:
    """A histogram series whose measurements are queued for the SDK to aggregate."""

    __slots__ = ("_queue", "attributes", "bounds", "instrument")

    def __init__(
        self, queue: "_Queue", instrument: Histogram, metric: Metric, labels: Labels
    ) -> None:
        self._queue = queue
        self.instrument = instrument
        self.bounds = metric.buckets
        self.attributes = metric.attributes(labels)

    def observe(self, value: float, at: Exemplar) -> None:
        self._queue.append((self, value, at))


_Queue = deque[tuple[_Queued, float, Exemplar]]


class OtlpView:
    """Our instruments on one meter."""

    # A meter never replaces an instrument's first callback, so a later set-up reuses the view.
    _by_meter: ClassVar["WeakKeyDictionary[Meter, OtlpView]"] = WeakKeyDictionary()

    @classmethod
    def of(cls, provider: MeterProvider) -> "OtlpView":
        meter = provider.get_meter(catalog.SCOPE, catalog.VERSION, catalog.SCHEMA_URL)
        if meter not in cls._by_meter:
            cls._by_meter[meter] = cls(meter)
        return cls._by_meter[meter]

    def __init__(self, meter: Meter) -> None:
        self.source: Source | None = None
        self._queue: _Queue = deque()
        self._exemplified: set[tuple[_Queued, int]] = set()
        self._histograms: dict[Metric, Histogram] = {}
        self._observables: dict[Metric, object] = {}
        for metric in catalog.METRICS:
            if metric.kind == "histogram":
                self._histograms[metric] = meter.create_histogram(
                    metric.name,
                    metric.unit,
                    metric.help,
                    explicit_bucket_boundaries_advisory=metric.buckets,
                )
                continue
            is_counter = metric.kind == "counter"
            create: Any = (
                meter.create_observable_counter if is_counter else meter.create_observable_gauge
            )
            callback = partial(self._observe, metric)
            self._observables[metric] = create(metric.name, [callback], metric.unit, metric.help)

    def attach(self, source: Source) -> None:
        self.source = source

    def detach(self) -> None:
        """The final counts stay readable, for the provider's last collection."""

    def distribution(self, metric: Metric, labels: Labels) -> Distribution:
        return _Queued(self._queue, self._histograms[metric], metric, labels)

    def catch_up(self) -> None:
        if len(self._queue) >= _BACKLOG:
            self._record_queued()

    def after_fork(self) -> None:
        """Discards the parent's measurements, which the SDK would export again as the child's."""
        self._queue.clear()
        sdk_compat.reset_instruments((*self._histograms.values(), *self._observables.values()))

    def _record_queued(self) -> None:
        for _ in range(len(self._queue)):
            try:
                series, value, at = self._queue.popleft()
            except IndexError:  # Another thread is recording too.
                return
            context = _NO_SPAN
            # The SDK exports one exemplar for each bucket, so offering more only costs time.
            bucket = (series, bisect_left(series.bounds, value))
            if at is not None and bucket not in self._exemplified:
                self._exemplified.add(bucket)
                context = set_span_in_context(NonRecordingSpan(at[0]), context)
            series.instrument.record(value, series.attributes, context)

    def _observe(self, metric: Metric, options: CallbackOptions) -> Iterator[Observation]:
        self._record_queued()
        self._exemplified.clear()
        if metric in catalog.WITH_TRACE_IDS:
            sdk_compat.forget_series(self._observables[metric])
        if (source := self.source) is not None:
            for labels, value in source.read(metric):
                attributes = metric.attributes(labels, source.store.user_labels)
                yield Observation(value, attributes, _NO_SPAN)
