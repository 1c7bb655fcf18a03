"""What one test exported, read back from a real OTLP receiver."""

import copy
from functools import cached_property

from tests.support import conventions
from tests.support.model_script import Tokens

_OPERATIONS = {
    "run": {"invoke_agent"},
    "plan": {"plan"},
    "model": {"chat", "generate_content", "text_completion"},
    "tool": {"execute_tool"},
}
_TOKEN_NAMES = (
    "input_tokens",
    "output_tokens",
    "cache_read.input_tokens",
    "reasoning.output_tokens",
)


def outcome(span):
    return span.attributes.get("agent_otel.outcome")


def _kind(span):
    if span.scope.startswith("com.anthropic.sdk"):  # Its own spans of requests, beneath ours.
        return None
    operation = span.attributes.get("gen_ai.operation.name")
    return next((kind for kind, names in _OPERATIONS.items() if operation in names), None)


class Exported:
    """Call it to flush and get a `Snapshot`. Metrics count from the start of the test."""

    def __init__(self, telemetry, receiver):
        self._telemetry, self._receiver = telemetry, receiver
        self._earlier = None  # The receiver, as it was when the last test had exported metrics.
        self._checked_series = set()
        self.settle = lambda: None

    def __call__(self):
        self.settle()
        assert self._telemetry.flush(60)
        return Snapshot(self._receiver, self._earlier)

    def forget(self):
        """Hold what has come so far to the conventions, and start counting again from here."""
        seen = self()
        if latest := seen.messages("metrics")[-1:]:
            self._earlier = seen._received
        self._receiver.clear()
        if any(span.scope == "agent_otel" for span in seen.spans):
            metrics = [self._unchecked(message) for message in latest]
            conventions.check(spans=seen.messages("traces"), metrics=metrics)

    def _unchecked(self, message):
        """Without the metrics that have no new series. Every export repeats all earlier tests'."""
        kept = type(message)()
        for batch in message.resource_metrics:
            kept_batch = kept.resource_metrics.add(resource=batch.resource)
            for scoped in batch.scope_metrics:
                kept_batch.scope_metrics.add(
                    scope=scoped.scope,
                    schema_url=scoped.schema_url,
                    metrics=list(filter(self._has_new_series, scoped.metrics)),
                )
        return kept

    def _has_new_series(self, metric):
        """A cumulative metric loses no series, so their number tells."""
        kind = metric.WhichOneof("data")
        series = metric.name, len((data := getattr(metric, kind)).data_points)
        is_cumulative = kind != "gauge" and data.aggregation_temporality == 2
        is_new = not is_cumulative or series not in self._checked_series
        self._checked_series.add(series)
        return is_new


class Snapshot:
    """Spans are picked by their GenAI operation, whoever made them, so a duplicate shows."""

    def __init__(self, receiver, earlier):
        receiver = self._received = copy.copy(receiver)
        receiver.requests = list(receiver.requests)
        self.spans = sorted(receiver.spans, key=lambda span: span.start_ns)
        self.logs = receiver.logs
        self.raw = receiver.raw
        self._earlier = earlier
        self._by_id = {span.span_id: span for span in self.spans}
        self.runs, self.plans, self.model_calls, self.tool_calls = (
            [span for span in self.spans if _kind(span) == kind] for kind in _OPERATIONS
        )

    @cached_property
    def points(self):
        return self._received.points()

    @property
    def traces(self):
        return {span.trace_id for span in self.spans}

    def messages(self, signal):
        return [request.message for request in self._received.requests if request.signal == signal]

    def run(self, name="worker"):
        return self._only(self.runs, "gen_ai.agent.name", name)

    def tool(self, name):
        return self._only(self.tool_calls, "gen_ai.tool.name", name)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def ancestors(self, span):
        """Nearest first."""
        parent = self._by_id.get(span.parent_id)
        return [parent, *self.ancestors(parent)] if parent else []

    def run_of(self, span):
        return next((above for above in self.ancestors(span) if _kind(above) == "run"), None)

    def span_tokens(self, spans=None):
        """`gen_ai.usage.*` summed over every span, as a trace viewer would."""
        spans = self.spans if spans is None else spans
        return Tokens(
            *(
                sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans)
                for name in _TOKEN_NAMES
            )
        )

    def metric_tokens(self):
        return Tokens(*(self.count(f"gen_ai.client.inference.usage.{n}") for n in _TOKEN_NAMES))

    def count(self, metric, **labels):
        """How much a counter, or a histogram's count, grew. Write labels with underscores."""
        earlier = self._earlier.total(metric, labels) if self._earlier else 0
        return self._received.total(metric, labels) - earlier

    def gauge(self, metric):
        return self._received.total(metric)

    def _only(self, spans, key, value):
        found = [span for span in spans if span.attributes.get(key) == value]
        assert len(found) == 1, f"{len(found)} for {value!r} in {[s.name for s in self.spans]}"
        return found[0]
