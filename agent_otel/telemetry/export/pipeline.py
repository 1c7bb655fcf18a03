"""A provider for each signal: the app's own where it has one, else an OTLP pipeline of ours."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from agent_otel.core.internal import ConfigError, native
from agent_otel.telemetry import catalog, sdk_compat
from agent_otel.telemetry.bridge import sampling
from agent_otel.telemetry.export import destination, encoding, proxy_provider, sizes
from agent_otel.telemetry.export.metric_exporter import MetricExporter
from agent_otel.telemetry.export.own_logger import OwnLogger
from agent_otel.telemetry.export.queues import CountDropped, ExportQueue
from agent_otel.telemetry.export.sender import Sender, Warnings
from agent_otel.telemetry.export.store_view import StoreView
from agent_otel.telemetry.export.worker import AppWorker
from agent_otel.telemetry.foreign import cleaning, tracking
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.settings import read_by_the_sdk

logs_api = sdk_compat.import_logs_module("opentelemetry", "logs")

_FRAMING = 256  # Bytes around an item in a request, and its scope if that is its own.

CleanSpan = Callable[[ReadableSpan], ReadableSpan]


class Pipeline:
    """The three providers. Nothing starts or becomes global until a method is called."""

    def __init__(
        self,
        *,
        service_name: str | None,
        tracer_provider: Any,
        meter_provider: Any,
        logger_provider: Any,
        metrics_by_scrape: bool,
        follow_global_tracer_provider: bool,
        clean_foreign_span: CleanSpan,
        count_dropped: CountDropped,
    ) -> None:
        _check("tracer_provider", tracer_provider, "get_tracer")
        _check("meter_provider", meter_provider, "get_meter")
        _check("logger_provider", logger_provider, "get_logger")
        self._service_name = service_name
        self._clean_foreign_span = clean_foreign_span
        self._count_dropped = count_dropped
        self._warnings = Warnings()
        self._spans: ExportQueue | None = None
        self._queues: dict[str, ExportQueue | MetricExporter] = {}
        self._app_flushers: dict[str, AppWorker] = {}
        self._app_providers = {
            "traces": tracer_provider or app_tracer_provider(),
            "metrics": None if metrics_by_scrape else meter_provider or app_meter_provider(),
            "logs": logger_provider or _unless_placeholder(logs_api.get_logger_provider()),
        }
        self._tracer_provider = self._app_providers["traces"] or self._own_tracer_provider()
        self.tracer_provider = self._tracer_provider
        if follow_global_tracer_provider:
            self.tracer_provider = trace.get_tracer_provider()
        self.logger_provider = self._app_providers["logs"] or self._own_logger_provider()
        self.meter_provider = self._app_providers["metrics"]
        self.metric_view: StoreView | None = None
        if self.meter_provider is None and not metrics_by_scrape:
            self.metric_view = self._own_metric_view()

    def start(self) -> None:
        for queue in self._queues.values():
            queue.start()
        for signal, provider in self._app_providers.items():
            self._flush_too(signal, provider)

    def proxy_global_tracer_provider(self) -> None:
        """Records other libraries' spans in our provider until the app sets a global one."""
        proxy_provider.begin(self._tracer_provider)

    def claim_global_tracer_provider(self) -> None:
        """Makes our provider the global one, so that the app's spans join our traces."""
        if self._app_providers["traces"]:
            return
        current = trace.get_tracer_provider()
        if isinstance(current, _OwnTracerProvider):
            # The global provider, from an earlier set-up, cannot be replaced, so it is redirected.
            current.processor.queue = self._spans
        elif isinstance(current, trace.ProxyTracerProvider):
            trace.set_tracer_provider(self._tracer_provider)
        else:
            self._flush_too("traces", current)

    def flush(self, *signals: str) -> dict[Future[bool], Sender | None]:
        """Starts a flush without waiting. Maps each result to its sender, if that is ours."""
        answers: dict[Future[bool], Sender | None] = {}
        for signal in signals:
            if queue := self._queues.get(signal):
                answers[queue.flush()] = queue.sender
            if flusher := self._app_flushers.get(signal):
                answers[flusher.request()] = None
        return answers

    def hurry_traces(self) -> None:
        """Starts to export the spans that have ended, without waiting for a full batch."""
        if self._spans is not None:
            self._spans.worker.request()
        if flusher := self._app_flushers.get("traces"):
            flusher.request()

    @property
    def environment(self) -> str | None:
        return sanitise.name(self._resource.attributes.get(catalog.ENVIRONMENT)) or None

    def after_fork(self) -> None:
        for queue in self._queues.values():
            queue.after_fork()
        for flusher in self._app_flushers.values():
            flusher.start()

    def close(self) -> None:
        """Stops our queues and threads. The app's own providers are not shut down."""
        proxy_provider.end()
        for queue in self._queues.values():
            queue.close()
        for flusher in self._app_flushers.values():
            flusher.stop()

    def _flush_too(self, signal: str, provider: Any) -> None:
        if hasattr(provider, "force_flush"):
            self._app_flushers[signal] = AppWorker(
                f"flush-{signal}", lambda: provider.force_flush() is not False
            )

    @cached_property
    def _resource(self) -> Resource:
        # Reuse the resource of the app's tracer provider, so that all signals name one service.
        borrowed = getattr(self._app_providers["traces"], "resource", None)
        attributes = dict(borrowed.attributes) if isinstance(borrowed, Resource) else {}
        if self._service_name:
            attributes["service.name"] = self._service_name
        return process_resource(attributes)

    def _sender(self, signal: str) -> Sender | None:
        found = destination.find(signal)
        return Sender(found, self._warnings) if found else None

    def _own_tracer_provider(self) -> TracerProvider:
        if sender := self._sender("traces"):
            self._spans = ExportQueue(
                sender, "OTEL_BSP", self._prepare_span, encoding.spans_request, self._count_dropped
            )
            self._queues["traces"] = self._spans
        with read_by_the_sdk("OTEL_TRACES_SAMPLER"):
            return _OwnTracerProvider(self._resource, self._spans)

    def _own_metric_view(self) -> StoreView:
        if not (sender := self._sender("metrics")):
            return StoreView()
        exporter = MetricExporter(sender, self._resource_finder(), self._count_dropped)
        self._queues["metrics"] = exporter
        return exporter.view

    def _resource_finder(self) -> Callable[[], Resource]:
        """After a fork, a newer SDK gives its providers a resource with the child's own id."""
        # Made now, as the SDK detects a resource on a thread pool, which exit has shut down.
        provider, resource = self._tracer_provider, self._resource
        return lambda: provider.resource if isinstance(provider, _OwnTracerProvider) else resource

    def _own_logger_provider(self) -> Any:
        if not (sender := self._sender("logs")):
            return None
        resource = self._resource_finder()

        def encode(batch: list[Any]) -> bytes:
            return encoding.logs_request(batch, resource())

        queue = ExportQueue(sender, "OTEL_BLRP", _prepare_log, encode, self._count_dropped)
        self._queues["logs"] = queue
        return OwnLogger(queue)

    def _prepare_span(self, span: ReadableSpan) -> tuple[Any, int]:
        message = None
        if cleaning.is_as_we_made_it(span):
            with suppress(ValueError):  # Text or a number that OTLP cannot hold.
                message = encoding.span(span)
        if message is None or (size := message.ByteSize()) > sanitise.MAX_TEXT:
            message = encoding.span(span := self._clean_foreign_span(span))
            size = message.ByteSize()
        return (message, span.resource, span.instrumentation_scope), size + _FRAMING


def process_resource(attributes: dict[str, Any]) -> Resource:
    """A resource with a unique `service.instance.id`, as each process has its own totals.

    An id from the environment is shared by a pod's workers, so it becomes a prefix. A forked child
    gets a new id.
    """
    configured = resource_variables().get("service.instance.id")
    unique = uuid.uuid4()
    instance = f"{configured!s}-{unique.hex[:8]}" if configured else str(unique)
    resource = Resource.create({**attributes, "service.instance.id": instance})
    sdk_compat.renew_identity_after_fork(resource)
    return resource


def resource_variables() -> Mapping[str, object]:
    return OTELResourceDetector().detect().attributes or {}


def app_tracer_provider() -> Any:
    provider = trace.get_tracer_provider()
    is_ours = isinstance(provider, _OwnTracerProvider | proxy_provider.ProxyTracerProvider)
    return None if is_ours else _unless_placeholder(provider)


def app_meter_provider() -> Any:
    return _unless_placeholder(metrics.get_meter_provider())


def _unless_placeholder(provider: Any) -> Any:
    """None for the API's default proxy provider, matched by name as its class may be private."""
    kind = type(provider)
    is_placeholder = kind.__module__.startswith("opentelemetry.") and "Proxy" in kind.__name__
    return None if is_placeholder else provider


def _check(name: str, provider: object, method: str) -> None:
    if provider is not None and not hasattr(provider, method):
        raise ConfigError(f"{name} must be a provider, not a {type(provider).__name__}")


def _prepare_log(record: Any) -> tuple[Any, int]:
    message = encoding.log(record)
    return message, message.ByteSize() + _FRAMING


def _flushed(queue: ExportQueue | None, timeout_millis: float) -> bool:
    if queue is None:
        return True
    answer = queue.flush()
    return native.wait([answer], timeout_millis / 1000) and answer.result()


class _SpanProcessor(SpanProcessor):
    def __init__(self, queue: ExportQueue | None) -> None:
        self.queue = queue

    def on_end(self, span: ReadableSpan) -> None:
        if self.queue and (ids := span.context) and ids.trace_flags & trace.TraceFlags.SAMPLED:
            self.queue.put(span, sizes.held_span(span))

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return _flushed(self.queue, timeout_millis)


class _OwnTracerProvider(TracerProvider):
    def __init__(self, resource: Resource, queue: ExportQueue | None) -> None:
        super().__init__(resource=resource, shutdown_on_exit=False)
        self.processor = _SpanProcessor(queue)
        self.add_span_processor(self.processor)
        tracking.watch(self, is_cleaned_on_export=True)

    def get_tracer(self, instrumenting_module_name: str, *args: Any, **kwargs: Any) -> trace.Tracer:
        tracer = super().get_tracer(instrumenting_module_name, *args, **kwargs)
        sampling.record_unsampled(tracer, instrumenting_module_name)
        return tracer
