"""Publishes the metric store through prometheus-client."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry
from prometheus_client import Metric as Exposed
from prometheus_client.registry import Collector
from prometheus_client.samples import Exemplar
from prometheus_client.utils import floatToGoString

from agent_otel.core.internal import ConfigError
from agent_otel.telemetry import catalog
from agent_otel.telemetry.catalog import Metric
from agent_otel.telemetry.export.store_view import StoreView
from agent_otel.telemetry.signals.store import Buckets, Labels, Source


class ScrapeView(StoreView, Collector):
    """A collector with the same names and labels that OTLP ends up with in Prometheus."""

    def __init__(self, registry: CollectorRegistry, environment: str | None) -> None:
        super().__init__()
        self._registry = registry
        # By OTLP it comes with the resource, from which the Collector makes the label.
        self._constant = {catalog.ENVIRONMENT: environment} if environment else {}

    def attach(self, source: Source) -> None:
        try:
            self._registry.register(self)
        except ValueError:
            raise ConfigError(
                "registry: it already has metrics with agent-otel's names; "
                "pass another registry, or shut the earlier set-up down"
            ) from None
        self.source = source

    def detach(self) -> None:
        self._registry.unregister(self)

    def describe(self) -> Iterator[Exposed]:
        return map(_family, catalog.METRICS)

    def collect(self) -> Iterator[Exposed]:
        if (source := self.source) is None:
            return
        for metric in catalog.METRICS:
            family = _family(metric)
            if metric.kind == "histogram":
                for labels, series in source.store.histograms[metric].copy().items():
                    assert isinstance(series, Buckets)
                    with source.store.lock:
                        _add_histogram(family, self._labels(source, metric, labels), series)
            else:
                for labels, value in source.read(metric):
                    family.add_sample(
                        metric.prometheus_name, self._labels(source, metric, labels), value
                    )
            yield family

    def _labels(self, source: Source, metric: Metric, values: Labels) -> dict[str, str]:
        labels = metric.attributes(values, source.store.user_labels) | self._constant
        return {catalog.prometheus_label(name): value for name, value in labels.items()}


def _family(metric: Metric) -> Exposed:
    return Exposed(metric.prometheus_name.removesuffix("_total"), metric.help, metric.kind)


def _add_histogram(family: Exposed, labels: dict[str, str], series: Buckets) -> None:
    counts, total = list(accumulate(series.counts)), series.sum
    for bucket, bound in enumerate((*series.bounds, float("inf"))):
        exemplar = None
        if latest := series.exemplars.get(bucket):
            value, (span, at_ns) = latest
            ids = {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
            exemplar = Exemplar(ids, value, at_ns / 1e9)
        bounded = {**labels, "le": floatToGoString(bound)}  # type: ignore[no-untyped-call]
        family.add_sample(f"{family.name}_bucket", bounded, counts[bucket], None, exemplar)
    family.add_sample(f"{family.name}_count", labels, counts[-1])
    family.add_sample(f"{family.name}_sum", labels, total)
