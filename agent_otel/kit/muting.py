"""Silences a framework's own telemetry where it would repeat ours, and nowhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, attach

from .seams import Seam


def silent_span(context: Context | None = None) -> trace.Span:
    """A span that records nothing, and whose children belong to the span around it."""
    return trace.NonRecordingSpan(trace.get_current_span(context).get_span_context())


@contextmanager
def _as_current(span: trace.Span) -> Iterator[trace.Span]:
    """As `trace.use_span`, which logs an error if another task closes the generator it is in."""
    token = attach(trace.set_span_in_context(span))
    try:
        yield span
    finally:
        with suppress(ValueError):
            token.var.reset(token)


def muted_spans(tracer: str, is_muted: Callable[[str], bool]) -> list[Seam]:
    """Seams that withhold spans, by name, from the tracer at `module:name`."""
    return [Seam(f"{tracer}.{name}", wrap) for name, wrap in muting(is_muted).items()]


def muting(is_muted: Callable[[str], bool]) -> dict[str, Callable[[Any], Any]]:
    """How to wrap each of a tracer's methods, so that it withholds spans by name."""

    def wrap_start(start: Callable[..., Any]) -> Callable[..., Any]:
        def start_span(name: str, context: Context | None = None, *rest: Any, **named: Any) -> Any:
            return silent_span(context) if is_muted(name) else start(name, context, *rest, **named)

        return start_span

    def wrap_use(start: Callable[..., Any]) -> Callable[..., Any]:
        def use_span(name: str, context: Context | None = None, *rest: Any, **named: Any) -> Any:
            if is_muted(name):
                return _as_current(silent_span(context))
            return start(name, context, *rest, **named)

        return use_span

    return {"start_span": wrap_start, "start_as_current_span": wrap_use}


def muted_metrics(meter: str, is_muted: Callable[[str], bool]) -> list[Seam]:
    """Seams that withhold measurements, by their instrument's name, from the meter called `meter`.

    They are in OpenTelemetry's SDK, because frameworks keep their instruments under private names.
    """

    def wrap(record: Callable[..., None]) -> Callable[..., None]:
        def record_unless_muted(instrument: Any, /, *args: Any, **kwargs: Any) -> None:
            if instrument.instrumentation_scope.name != meter or not is_muted(instrument.name):
                record(instrument, *args, **kwargs)

        return record_unless_muted

    methods = ("Counter.add", "Histogram.record")
    return [Seam(f"opentelemetry.sdk.metrics:{method}", wrap) for method in methods]
