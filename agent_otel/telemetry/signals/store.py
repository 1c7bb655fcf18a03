"""The metric store, where all counting happens. OTLP and the scrape both read from it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from time import time, time_ns
from typing import Generic, Protocol, TypeVar

from opentelemetry.trace import SpanContext

from agent_otel.core.internal import native
from agent_otel.telemetry import catalog
from agent_otel.telemetry.catalog import OTHER, Metric

# Past the first limit, a metric's new series keep only the agent label. Past the second, the agent
# is `_OTHER` too. Both are below the 2,000 at which the SDK discards every label.
MAX_LABEL_SETS = 1_000
MAX_LABEL_SETS_BY_AGENT = 1_900
# The user's labels give way earlier, so that alerts still tell tools and models apart.
MAX_USER_LABEL_SETS = 800
# Applies even with a higher `label_cap`, since the gauges have a series for each agent.
MAX_AGENTS = 1_000

Labels = tuple[str, ...]
# The span that a measurement belongs to, and its end in nanoseconds.
Exemplar = tuple[SpanContext, int] | None
S = TypeVar("S")


class Total:
    """One series of a counter."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value: float = 0


class Distribution(Protocol):
    """One series of a histogram."""

    def observe(self, value: float, at: Exemplar) -> None: ...


class Buckets:
    """A histogram series that is counted here, with the latest exemplar of each bucket."""

    __slots__ = ("bounds", "counts", "exemplars", "max", "min", "sum")

    def __init__(self, metric: Metric) -> None:
        self.bounds = metric.buckets
        self.counts = [0] * (len(self.bounds) + 1)
        self.exemplars: dict[int, tuple[float, tuple[SpanContext, int]]] = {}
        self.sum: float = 0
        self.min, self.max = math.inf, -math.inf

    def observe(self, value: float, at: Exemplar) -> None:
        bucket = bisect_left(self.bounds, value)
        self.counts[bucket] += 1
        self.sum += value
        if value < self.min:
            self.min = value
        if value > self.max:
            self.max = value
        if at is not None:
            self.exemplars[bucket] = (value, at)


class Family(dict[Labels, S], Generic[S]):
    """A metric's series by label values. Looking one up creates it, within the caps."""

    def __init__(self, metric: Metric, store: "Store", create: Callable[[Labels], S]) -> None:
        self._metric = metric
        self._store = store
        self._create = create

    def __missing__(self, wanted: Labels) -> S:
        own = len(self._metric.labels)
        names = (*self._metric.labels, *self._store.user_labels)
        labels = tuple(map(self._store.admit, names, wanted))
        if labels != wanted:
            self._store.count_limit_hit(labels[0], "label_values", self._metric)
        if len(labels) > own and labels not in self and len(self) >= MAX_USER_LABEL_SETS:
            self._store.count_limit_hit(labels[0], "label_sets", self._metric)
            labels = (*labels[:own], *(OTHER for _ in labels[own:]))
        if labels not in self and len(self) >= MAX_LABEL_SETS:
            folded = (labels[0], *map(_fold, names[1:], labels[1:]))
            if folded not in self and len(self) >= MAX_LABEL_SETS_BY_AGENT:
                folded = (OTHER, *folded[1:])
            if folded != labels:
                self._store.count_limit_hit(labels[0], "label_sets", self._metric)
            labels = folded
        self._store.began.setdefault(labels[0], time())
        series = self.get(labels)
        return self.setdefault(labels, self._create(labels)) if series is None else series


def _fold(name: str, value: str) -> str:
    """Replaces a value with `_OTHER`, but keeps the outcome and whether there was an error."""
    return OTHER if value and name not in catalog.CLOSED_LABELS else value


class Store:
    """Counters and histograms. Label values must be sanitised; writers hold `lock`."""

    def __init__(
        self,
        label_cap: int,
        distribution: Callable[[Metric, Labels], Distribution],
        user_labels: tuple[str, ...] = (),
    ) -> None:
        self.user_labels = user_labels  # Their values follow a metric's own, if any is set.
        # Re-entrant, because a finaliser or a signal handler can end an operation at any point.
        self.lock = native.RLock()
        self._label_cap = label_cap
        self._admitted: dict[str, set[str]] = {}
        self.created_ns = time_ns()
        # When counting began, by the agent's label.
        self.began: dict[str, float] = {}
        self.counters: dict[Metric, Family[Total]] = {}
        self.histograms: dict[Metric, Family[Distribution]] = {}
        for metric in catalog.METRICS:
            if metric.kind == "counter":
                self.counters[metric] = Family(metric, self, lambda _: Total())
            elif metric.kind == "histogram":
                self.histograms[metric] = Family(metric, self, partial(distribution, metric))

    def admit(self, label: str, value: str) -> str:
        """Returns the value if the label is below its cap or already has it, else `_OTHER`."""
        if not value or value == OTHER or label in catalog.CLOSED_LABELS:
            return value
        admitted = self._admitted.setdefault(label, set())
        cap = min(self._label_cap, MAX_AGENTS) if label == catalog.AGENT else self._label_cap
        if value not in admitted and len(admitted) >= cap:
            return OTHER
        admitted.add(value)
        return value

    def has_admitted(self, label: str, value: str) -> bool:
        return value in self._admitted.get(label, ())

    def add(self, metric: Metric, labels: Labels, amount: float = 1) -> None:
        with self.lock:
            self.counters[metric][labels].value += amount

    def count_limit_hit(self, agent: str, limit: str, metric: Metric) -> None:
        if metric is not catalog.LIMIT_HITS:
            self.add(catalog.LIMIT_HITS, (agent, limit))

    def totals(self, metric: Metric) -> list[tuple[Labels, float]]:
        return [(labels, total.value) for labels, total in self.counters[metric].copy().items()]


class Source(Protocol):
    """The metric values that the views publish."""

    store: Store

    def read(self, metric: Metric) -> list[tuple[Labels, float]]:
        """The present values of a counter or a gauge."""
