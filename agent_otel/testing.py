"""For tests: record what an agent did, and what we would have exported about it.

with capture() as seen:
    agent("tidy up")
assert seen.operation(ao.ToolCall, "delete_file").outcome == "rejected"
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from unittest.mock import patch

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricsData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import get_current_span

from agent_otel.adapters import watch_clients
from agent_otel.core import internal
from agent_otel.core.internal import (
    Event,
    Hooks,
    Operation,
    Subject,
    background,
    diagnostics,
    hooks,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.hooks import TelemetryHooks
from agent_otel.telemetry.settings import Redact, label_names

__all__ = ["Capture", "Log", "capture"]

T = TypeVar("T")
Op = TypeVar("Op", bound=Operation)

_DRAIN_SECONDS = 10


@dataclass(frozen=True)
class Log:
    """A log record, as it would have been exported."""

    name: str
    level: str
    attributes: dict[str, Any]
    trace_id: str | None


class _LogRecorder(list[Log]):
    """Stands in for a logger provider, whose in-memory exporter moves between SDK versions."""

    def get_logger(self, *args: object, **kwargs: object) -> "_LogRecorder":
        return self

    def emit(self, **record: Any) -> None:
        trace_id = get_current_span(record["context"]).get_span_context().trace_id
        shown = f"{trace_id:032x}" if trace_id else None
        self.append(Log(record["event_name"], record["severity_text"], record["attributes"], shown))


class Capture:
    """What `capture()` has seen. Operations and spans are in the order in which they ended."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.events: list[Event] = []
        self.labels: tuple[str, ...] = ()
        self.logs: list[Log] = _LogRecorder()
        self.hook_errors: list[tuple[str, BaseException]] = []
        self._exporter = InMemorySpanExporter()
        self._reader = InMemoryMetricReader()
        # A developer's own sampler, limits or OTEL_SDK_DISABLED must not change a test.
        others = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
        with patch.dict(os.environ, others, clear=True):
            resource = Resource({})
            self.tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            self._meter_provider = MeterProvider([self._reader], resource, shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    @property
    def spans(self) -> list[ReadableSpan]:
        return list(self._exporter.get_finished_spans())

    @property
    def metrics_data(self) -> MetricsData | None:
        """Every metric as the SDK would export it now."""
        return self._reader.get_metrics_data()

    def find(self, kind: type[Op], name: str = "*") -> list[Op]:
        """The operations of a class whose name matches a glob."""
        return [
            op for op in self.operations if isinstance(op, kind) and fnmatchcase(str(op.name), name)
        ]

    def operation(self, kind: type[Op], name: str = "*") -> Op:
        """As `find`, but fails unless there is exactly one."""
        return _only(self.find(kind, name), f"{kind.__name__} {name!r}", self.operations)

    def span(self, name: str) -> ReadableSpan:
        """The one span whose name matches a glob."""
        found = [span for span in self.spans if fnmatchcase(span.name, name)]
        return _only(found, f"span {name!r}", [span.name for span in self.spans])

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series with these labels, all named as in Prometheus; 0 if there are none.

        A histogram takes `_count` or `_sum`. An unknown name or label is an error, not 0.
        """
        metric, field = _look_up(name)
        keys = dict(zip(metric.prometheus_labels, metric.labels, strict=True))
        if metric in catalog.WITH_USER_LABELS:
            keys |= {catalog.prometheus_label(label): label for label in self.labels}
        if unknown := labels.keys() - keys.keys():
            raise ValueError(f"{name} has no label {min(unknown)}; it has {', '.join(keys)}")
        data = self.metrics_data
        total: float = sum(
            getattr(point, field)
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for exported in scope.metrics
            if exported.name == metric.name
            for point in exported.data.data_points
            if all((point.attributes or {}).get(keys[k], "") == v for k, v in labels.items())
        )
        return total


def _look_up(name: str) -> tuple[catalog.Metric, str]:
    known: dict[str, tuple[catalog.Metric, str]] = {}
    for metric in catalog.METRICS:
        if metric.kind == "histogram":
            known |= {f"{metric.prometheus_name}_{end}": (metric, end) for end in ("count", "sum")}
        else:
            known[metric.prometheus_name] = (metric, "value")
    if name not in known:
        closest = get_close_matches(name.replace(".", "_"), known, n=1, cutoff=0)[0]
        raise ValueError(f"no metric is called {name}; did you mean {closest}?")
    return known[name]


def _only(found: list[T], wanted: str, everything: object) -> T:
    if len(found) != 1:
        raise AssertionError(f"expected one {wanted}, found {len(found)} among {everything}")
    return found[0]


@contextmanager
def capture(
    *,
    capture_content: bool = False,
    redact: Redact | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    label_cap: int = 100,
    capture_errors: bool = False,
    labels: Iterable[str] = (),
) -> Iterator[Capture]:
    """Record operations, spans, metrics and logs in memory, in place of any `setup()`.

    The arguments are those of `setup()`. Process-wide hooks apply as usual, and are put back as
    they were afterwards. A hook crash fails the block: if you expect one, assert on
    `hook_errors` and then clear it.
    """
    watch_clients()
    seen = Capture()
    seen.labels = label_names("labels", labels)
    pack = TelemetryHooks(
        tracer_provider=seen.tracer_provider,
        meter_provider=seen._meter_provider,  # noqa: SLF001
        logger_provider=seen.logs,
        capture_content=capture_content,
        redact=redact,
        prices=prices,
        label_cap=label_cap,
        capture_errors=capture_errors,
        labels=seen.labels,
    )
    recorder = Hooks()
    recorder.on_end(name="capture")(seen.operations.append)
    recorder.on_event(name="capture")(seen.events.append)

    def on_crash(hook: str, error: BaseException, subject: Subject | None) -> None:
        seen.hook_errors.append((hook, error))

    with ExitStack() as undo:
        undo.enter_context(internal.restoring(hooks))
        diagnostics.forget_warnings()
        pack.install(isolated=True)
        undo.callback(pack.uninstall)
        internal.pin(hooks, recorder)
        undo.callback(hooks.remove, recorder)
        diagnostics.crash_listeners.append(on_crash)
        undo.callback(diagnostics.crash_listeners.remove, on_crash)
        yield seen
        background.drain(_DRAIN_SECONDS)
    if seen.hook_errors:
        hook, error = seen.hook_errors[0]
        raise AssertionError(f"hook {hook!r} crashed with {type(error).__name__}") from error
