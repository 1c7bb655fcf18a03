"""Lets an exporter of ours read the metric store, with histograms that are counted in it."""

from agent_otel.telemetry.catalog import Metric
from agent_otel.telemetry.signals.store import Buckets, Distribution, Labels, Source


class StoreView:
    def __init__(self) -> None:
        self.source: Source | None = None

    def attach(self, source: Source) -> None:
        self.source = source

    def detach(self) -> None:
        """The final counts stay readable, for the last export."""

    def distribution(self, metric: Metric, labels: Labels) -> Distribution:
        return Buckets(metric)

    def catch_up(self) -> None:
        """Nothing is queued: the store itself is read."""

    def after_fork(self) -> None:
        """Nothing is kept outside the store."""
