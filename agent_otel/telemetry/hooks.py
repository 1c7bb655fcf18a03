"""The hooks that turn operations into spans, metrics and logs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider, get_tracer_provider

from agent_otel import pricing
from agent_otel.core import internal
from agent_otel.core.internal import (
    Action,
    ConfigError,
    EmbeddingCall,
    Hooks,
    ModelCall,
    Operation,
    Plan,
    ProviderCall,
    Retrieval,
    Run,
    Step,
    Subject,
    ToolCall,
    context,
    diagnostics,
    hooks,
    is_score,
    outcomes,
    places,
    replay,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.bridge import watching
from agent_otel.telemetry.export.otlp_view import OtlpView
from agent_otel.telemetry.export.store_view import StoreView
from agent_otel.telemetry.foreign import quotes, tracking
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.content import Content
from agent_otel.telemetry.settings import STALL_SECONDS, Redact
from agent_otel.telemetry.signals import dimensions, stall_reports
from agent_otel.telemetry.signals.instants import Instants
from agent_otel.telemetry.signals.logs import Logs
from agent_otel.telemetry.signals.metrics import Metrics
from agent_otel.telemetry.signals.record import Record, agent_of, error_type
from agent_otel.telemetry.signals.spans import Spans
from agent_otel.telemetry.signals.trace_context import AMBIENT

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from agent_otel.telemetry.export.scrape_view import ScrapeView

# Spans start before other watchers run, so that those see a trace id, and end after them, so that
# what they add to `attributes` is exported.
_FIRST, _LAST = 1e9, -1e9


class TelemetryHooks:
    """Records operations. Metrics go to one of `meter_provider`, `registry` and `view`."""

    # An operation has one span, so only the last of these is active.
    _installed: ClassVar[list[TelemetryHooks]] = []

    def __init__(
        self,
        *,
        tracer_provider: TracerProvider,
        meter_provider: MeterProvider | None = None,
        registry: CollectorRegistry | None = None,
        view: StoreView | None = None,
        logger_provider: Any = None,
        capture_content: bool = False,
        content_refused: bool = False,
        content_as_json: bool = False,
        redact: Redact | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        label_cap: int = 100,
        capture_errors: bool = False,
        labels: tuple[str, ...] = (),
        stall_seconds: float = STALL_SECONDS,
        environment: str | None = None,
    ) -> None:
        if isinstance(label_cap, bool) or not isinstance(label_cap, int) or label_cap < 1:
            raise ConfigError(f"label_cap: expected a whole number, 1 or more, not {label_cap!r}")
        self._labels = labels
        self._prices = None if prices is None else pricing.parse(prices)
        self.is_isolated = False
        self.content = Content(capture_content, redact, self.count_limit, capture_errors)
        # In the app's own provider, other libraries' spans are filtered only if the user has set
        # `redact` or has explicitly switched content off.
        self._app_provider_rules = (
            self.content if content_refused else self.content.only_redacting()
        )
        self._tracer_provider = tracer_provider
        self._spans = Spans(tracer_provider, content_as_json)
        self._logs = Logs(logger_provider, self.content)
        self._view = view or _view(meter_provider, registry, environment)
        self._new_metrics = partial(
            Metrics, label_cap, self._view.distribution, labels, stall_seconds
        )
        self.metrics = self._new_metrics()
        self._instants = Instants(
            self._spans, self._logs, lambda: self.metrics, self.content, self.count_limit
        )

        self._hooks = Hooks()
        for kind in (Run, Step, Plan, ModelCall, EmbeddingCall, Retrieval, ToolCall, Action):
            self._hooks.on_start(kind, priority=_FIRST, name="telemetry")(
                replay.runs_in_replays(partial(self._start, kind))
            )
        self._hooks.on_end(priority=_LAST, name="telemetry")(self._end)
        self._hooks.on_event(priority=_LAST, name="telemetry")(self._instants.event)
        self._hooks.on_event(where=is_score, name="telemetry")(lambda _: watching.note_sight())

    def install(self, isolated: bool = False) -> None:
        """Adds these to the process-wide hooks. If `isolated`, a later set-up stays inactive."""
        if self in self._installed:
            return
        self._view.attach(self.metrics)
        pricing.install()
        context.ambient = AMBIENT
        tracking.watch(self._tracer_provider)
        tracking.watch(get_tracer_provider())
        self.is_isolated = isolated
        self._set_installed(sorted([*self._installed, self], key=lambda each: each.is_isolated))

    def uninstall(self) -> None:
        """Removes these hooks. Operations that are already open are still recorded."""
        if self in self._installed:
            self._set_installed([each for each in self._installed if each is not self])
            self._view.detach()

    def after_fork(self) -> None:
        """Restarts counting in a forked child, so that the parent's totals are not repeated."""
        self.content.after_fork()
        self._view.after_fork()
        self.metrics = self._new_metrics()
        self._view.source = self.metrics

    def count_dropped(self, signal: str, n: int) -> None:
        self.metrics.store.add(catalog.TELEMETRY_DROPPED, ("", signal), n)

    def count_limit(self, limit: str, agent: str = "") -> None:
        self.metrics.store.add(catalog.LIMIT_HITS, (agent, limit))

    def report_stalls(self) -> bool:
        """Makes a span for each new stall, and says whether there was any."""
        if self._installed[-1:] != [self]:
            return False
        gauges = self.metrics.gauges
        places.forget_ended_threads()
        found = gauges.stalls.find(gauges.open_runs.copy().items())
        return stall_reports.report(found, gauges.stalls, self._spans, self._logs)

    @classmethod
    def _set_installed(cls, installed: list[TelemetryHooks]) -> None:
        if cls._installed:
            cls._installed[-1].deactivate()
        cls._installed[:] = installed
        if installed:
            installed[-1].activate()

    def activate(self) -> None:
        self._earlier_prices = pricing.overrides
        if self._prices is not None:
            pricing.overrides = self._prices
        diagnostics.handler = self._logs.diagnostic
        diagnostics.redact = self.content.text
        tracking.app_provider_rules = self._app_provider_rules
        tracking.scope_attributes = self._instants.given_here
        diagnostics.crash_listeners.append(self._on_crash)
        diagnostics.limit_listeners.append(self._on_limit)
        watching.send_to(self)
        internal.pin(hooks, self._hooks)

    def deactivate(self) -> None:
        hooks.remove(self._hooks)
        watching.send_to(None)
        diagnostics.limit_listeners.remove(self._on_limit)
        diagnostics.crash_listeners.remove(self._on_crash)
        diagnostics.handler, diagnostics.redact = None, str
        tracking.app_provider_rules = tracking.scope_attributes = None
        if pricing.overrides is self._prices:
            pricing.overrides = self._earlier_prices

    def new_record(self, kind: type, op: Operation) -> Record:
        record = Record(op, kind, self.count_limit)
        record.content = self.content.for_one_operation(op)
        # Set first, so that the operation is still counted if the app's sampler raises.
        internal.set_telemetry(op, record)
        record.place = places.here()
        if self._labels or internal.scope_of(op) is not None:
            above: Record | None = None if op.parent is None else internal.telemetry_of(op.parent)
            inherited = dimensions.NONE if above is None else above.dimensions
            record.dimensions = dimensions.of(
                op, inherited, self._labels, record.content, record.on_limit
            )
        return record

    def _start(self, kind: type, op: Operation) -> None:
        watching.note_operation(op)
        record = self.new_record(kind, op)
        if isinstance(op, Run):
            self.metrics.run_started(op, record.names.agent)
            if op.parent is None:  # The app may have set a provider since the set-up.
                tracking.watch(get_tracer_provider())
            self._spans.start(op, record)
            if not replay.is_replaying():
                self._logs.run_started(op, record)
        else:
            if isinstance(op, ToolCall) and internal.is_served(op) and op.run is not None:
                # No hook sees a served call's run, but the gauges of open runs must.
                self.metrics.run_started(op.run, record.names.agent)
                internal.at_end(op.run, self.metrics.forget)
            self._spans.start(op, record)
        self._view.catch_up()

    @replay.runs_in_replays
    def _end(self, op: Operation) -> None:
        record: Record | None = internal.telemetry_of(op)
        if record is None:
            return
        if (engine := internal.engine_of(op)) is not None and engine.is_replaying():
            self.metrics.forget(op)  # Its span is never ended, and so never exported.
            return
        # Callbacks often learn a model's or an agent's name only at the end.
        if op.name is not record.given_name or (
            isinstance(op, ProviderCall) and op.provider is not record.given_provider
        ):
            record.read_names(op)
            self._spans.rename(record)
        if op.outcome == outcomes.ERROR:
            record.error_type = error_type(op)
        try:
            quotes.remember(op, record.above.quotable if record.above else None)
            self.metrics.end(op, record)
            self.metrics.gauges.stalls.note_end(op, record)
            if isinstance(op, Step):
                self._instants.step_ended(op, record)
            self._logs.end(op, record)
        finally:
            self._spans.end(op, record)

    def _on_crash(self, hook: str, error: BaseException, subject: Subject | None) -> None:
        if replay.is_replaying():
            return
        hook = sanitise.name(hook)
        self.metrics.store.add(catalog.HOOK_ERRORS, (agent_of(subject), hook))
        op = subject if subject is None or isinstance(subject, Operation) else subject.parent
        if isinstance(op, Operation) and (record := internal.telemetry_of(op)) is not None:
            self._spans.hook_crashed(record, hook, error, internal.now_ns(op))

    def _on_limit(self, limit: str, subject: Subject | None) -> None:
        self.count_limit(limit, agent_of(subject))


def _view(
    meter_provider: MeterProvider | None,
    registry: CollectorRegistry | None,
    environment: str | None,
) -> OtlpView | ScrapeView:
    if meter_provider is not None and registry is None:
        return OtlpView.of(meter_provider)
    if registry is not None and meter_provider is None:
        from agent_otel.telemetry.export.scrape_view import ScrapeView

        return ScrapeView(registry, environment)
    raise ConfigError(
        "give either meter_provider or registry: with both, metrics would count twice"
    )
