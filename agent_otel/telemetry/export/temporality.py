"""Delta temporality silences the shipped alerts, so it must be asked for by name.

A delta histogram is not exported while it is idle. The Collector takes the gap for a restart, and
a second burst of failures then reads the same as the first, which is no increase.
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
