"""Carries OpenTelemetry's context in a request's `_meta`, by the configured propagator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, get_current_span, set_span_in_context

from .. import MCP

_MAX_VALUE: Final = 8_192  # W3C's limit for baggage, the longest of the entries.


def entries_of(meta: Any) -> dict[str, Any]:
    """mcp 1 keeps them in a model, and mcp 2 in a dictionary."""
    return dict(meta if isinstance(meta, Mapping) else getattr(meta, "model_extra", None) or {})


def missing_from(meta: Any) -> dict[str, str]:
    """The entries to add. A sender that names a trace of its own keeps it whole."""
    from opentelemetry import propagate  # Importing it raises if OTEL_PROPAGATORS is wrong.

    own, carrier = entries_of(meta), dict[str, str]()
    propagate.inject(carrier)
    if "traceparent" in own:
        carrier.pop("tracestate", None)
    return {key: value for key, value in carrier.items() if key not in own}


def continued(meta: Any, here: Context) -> Context:
    """`here`, in the caller's trace. Entries that are malformed are passed over."""
    with MCP.contain:
        from opentelemetry import propagate

        carrier = {
            key: value
            for key, value in entries_of(meta).items()
            if isinstance(value, str) and len(value) <= _MAX_VALUE
        }
        there = propagate.extract(carrier, here)
        if ids_in(there).trace_id == ids_in(here).trace_id:  # As in a middleware's span.
            return set_span_in_context(get_current_span(here), there)
        return there
    return here


def ids_in(context: Context | None = None) -> SpanContext:
    return get_current_span(context).get_span_context()
