"""Silences ADK's own spans and metrics where they would repeat ours."""

from __future__ import annotations

from typing import Final

from ...kit import Feature, Route
from ...kit.muting import muted_metrics, muted_spans
from .run import AdkRun

_SPANS: Final = (
    "call_llm",
    "execute_tool",
    "generate_content",
    "invocation",
    "invoke_agent",
    "invoke_workflow",
)
_METRICS: Final = ("gen_ai.client.inference.", "gen_ai.execute_tool.", "gen_ai.invoke_agent.")


def _repeats_our_span(name: str) -> bool:
    return name.startswith(_SPANS) and AdkRun.makes_spans()


def _repeats_our_metric(name: str) -> bool:
    """We record these with `spans=False` too."""
    return name.startswith(_METRICS) and AdkRun.current() is not None


FEATURES: Final = [
    Feature(
        "the silencing of ADK's own spans",
        [Route(muted_spans("google.adk.telemetry:tracer", _repeats_our_span))],
    ),
    Feature(
        "the silencing of ADK's own metrics",
        [Route(muted_metrics("gcp.vertex.agent", _repeats_our_metric))],
    ),
]
