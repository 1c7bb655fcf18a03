"""Records other libraries' spans while the program may still set a global tracer provider.

The global provider can be set only once, and programs set theirs only if they find the API's
default proxy. So that proxy object stays, and its class is changed to a subclass that records.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opentelemetry import trace

from agent_otel.telemetry import sdk_compat


class ProxyTracerProvider(trace.ProxyTracerProvider):
    """Has the base class and the name of the API's proxy, because programs test for either.

    FastAPI records nothing while it finds the API's proxy, but it also compares the module, so it
    does record with this one.
    """

    fallback: trace.TracerProvider

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        final = super().get_tracer(*args, **kwargs)
        return _Tracer(self.fallback.get_tracer(*args, **kwargs), final)


class _Tracer(trace.Tracer):
    """Chooses the provider for each span, because libraries keep a tracer once they have it."""

    def __init__(self, fallback: trace.Tracer, final: trace.Tracer) -> None:
        self._fallback = fallback
        self._final = final

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracer.start_span(*args, **kwargs)

    # Used as a decorator, this is called at import, so the tracer is chosen only on entry.
    @sdk_compat.sync_and_async_contextmanager
    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Iterator[trace.Span]:
        with self._tracer.start_as_current_span(*args, **kwargs) as span:
            yield span

    @property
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
