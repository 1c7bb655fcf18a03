"""Refuses delta temporality unless the user allows it, because it silences the shipped alerts.

A delta histogram is not exported while it is idle. The Collector treats the gap as a restart, so a
second burst of failures has the same value as the first, and shows no increase.
"""

from __future__ import annotations

from typing import Any

from opentelemetry.sdk.metrics.export import AggregationTemporality

from agent_otel.core.internal import ConfigError
from agent_otel.telemetry import sdk_compat
from agent_otel.telemetry.settings import DELTA_VARIABLE, switch, variable

PREFERENCE = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
HARM = "delta temporality, with which the shipped alerts miss a second burst of failures"
FIX = f"make it cumulative ({PREFERENCE}), or set {DELTA_VARIABLE}=true if you need deltas"


def refuse_delta(meter_provider: Any) -> None:
    temporalities = sdk_compat.histogram_temporalities(meter_provider)
    if AggregationTemporality.DELTA in temporalities and not _is_allowed():
        raise ConfigError(f"the app's meter provider uses {HARM}: {FIX}")


def environment_asks_for_delta() -> bool:
    return (variable(PREFERENCE) or "").lower() in ("delta", "lowmemory") and not _is_allowed()


def _is_allowed() -> bool:
    return switch(DELTA_VARIABLE, variable(DELTA_VARIABLE))
