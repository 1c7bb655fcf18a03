"""Silences a framework's own telemetry where it would repeat ours, and nowhere else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from .seams import Seam


def silent_span(context: Context | None = None) -> trace.Span:
    """A span that records nothing, and whose children belong to the span around it."""
    return trace.NonRecordingSpan(trace.get_current_span(context).get_span_context())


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
                return trace.use_span(silent_span(context))
            return start(name, context, *rest, **named)

        return use_span

    return {"start_span": wrap_start, "start_as_current_span": wrap_use}


def muted_call(path: str, is_muted: Callable[[], bool]) -> Seam:
    """A seam that skips a function which only records, such as an instrument's `add`."""

    def wrap(record: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: None if is_muted() else record(*args, **kwargs)

    return Seam(path, wrap)
