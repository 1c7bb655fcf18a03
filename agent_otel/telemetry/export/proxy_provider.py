"""Records other libraries' spans while the program may still set a global tracer provider.

The global provider can be set only once, and programs set theirs only if they find the API's
placeholder. So the placeholder stays, and becomes a subclass that records.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opentelemetry import trace

from agent_otel.telemetry import sdk_compat


class ProxyTracerProvider(trace.ProxyTracerProvider):
    """Passes for the placeholder by class and by name, as programs test it.

    FastAPI, which records nothing while it finds the placeholder, also compares the module.
    """

    fallback: trace.TracerProvider

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        final = super().get_tracer(*args, **kwargs)
        return _Tracer(self.fallback.get_tracer(*args, **kwargs), final)


class _Tracer(trace.Tracer):
    """Libraries keep their tracers, so each span asks again."""

    def __init__(self, fallback: trace.Tracer, final: trace.Tracer) -> None:
        self._fallback = fallback
        self._final = final

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracer().start_span(*args, **kwargs)

    # As a decorator this is called at import, so the choice must wait until it is entered.
    @sdk_compat.sync_and_async_contextmanager
    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Iterator[trace.Span]:
        with self._tracer().start_as_current_span(*args, **kwargs) as span:
            yield span

    def _tracer(self) -> trace.Tracer:
        is_open = isinstance(trace.get_tracer_provider(), ProxyTracerProvider)
        return self._fallback if is_open else self._final


def begin(fallback: trace.TracerProvider) -> None:
    placeholder: Any = trace.get_tracer_provider()
    if type(placeholder) is trace.ProxyTracerProvider:
        vars(placeholder)["fallback"] = fallback
        placeholder.__class__ = ProxyTracerProvider


def end() -> None:
    placeholder: Any = trace.get_tracer_provider()
    if type(placeholder) is ProxyTracerProvider:
        placeholder.__class__ = trace.ProxyTracerProvider  # type: ignore[assignment]
