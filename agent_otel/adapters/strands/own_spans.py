"""Mutes the spans of Strands' that repeat ours. Its own switch is for the whole process."""

from __future__ import annotations

from typing import Any, Final

from opentelemetry import trace

from ...kit import Feature, Patches, Route, Seam, peek
from ...kit.muting import muting
from .run import StrandsRun, contain


class _NoSpan(trace.NonRecordingSpan):
    """It is false because old releases flush, and so wait for the network, as a true span ends."""

    def __bool__(self) -> bool:
        return False


def _muted(start: Any) -> Any:
    def start_span(*args: Any, **options: Any) -> Any:
        if StrandsRun.makes_spans():
            return _NoSpan(trace.get_current_span().get_span_context())
        return start(*args, **options)

    return start_span


_KINDS: Final = ("agent", "event_loop_cycle", "model_invoke", "multiagent", "tool_call")
_STARTS: Final = [Seam(f"strands.telemetry:Tracer.start_{kind}_span", _muted) for kind in _KINDS]

# Two spans come straight from the OpenTelemetry tracer inside Strands' own.
_OTHER_SPANS: Final = ("decision", "execute_structured_output")
_GET_TRACER: Final = Seam("strands.telemetry:get_tracer", is_undocumented=True)
_OTHERS: Final = Feature(
    "the muting of Strands' spans for decisions and structured output", [Route([_GET_TRACER])]
)

FEATURES: Final = (Feature("the muting of Strands' own spans", [Route(_STARTS)]), _OTHERS)


@contain
def mute_others(patches: Patches) -> None:
    """Call this just before one starts. Asking for the tracer earlier would fix its settings."""
    if _OTHERS.is_present and (tracer := peek(_GET_TRACER.value(), "tracer", _OTHERS.name)):
        wraps = muting(lambda name: name in _OTHER_SPANS and StrandsRun.makes_spans())
        for name, wrap in wraps.items():
            patches.patch_once(tracer, name, wrap)
