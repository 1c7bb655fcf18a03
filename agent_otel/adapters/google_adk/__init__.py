"""Google ADK.

Plugins are not enough: they belong to one runner, cannot wrap a call, and hear no end for a run
that is cancelled or an agent that transfers. So the functions that hold a run, a model's reply and
a tool's body are wrapped. The agent's own callbacks and plugins run outside them, as before.
"""

from __future__ import annotations

from functools import partial
from typing import Final

from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.apps import App
from google.adk.runners import Runner
from google.adk.workflow import BaseNode
from opentelemetry.metrics import Counter, Histogram

from ...core.internal import field, outcomes
from ..frameworks import GOOGLE_ADK
from ..loops import LoopAdapter
from ..muting import muted_call, muted_spans
from ..patching import Seam
from ..private import required
from . import models, runs, tools
from .loop import AdkLoop

_METRICS: Final = "google.adk.telemetry._metrics"
_INTERRUPTED: Final = required(GOOGLE_ADK, "google.adk.workflow._errors:NodeInterruptedError")

outcomes.register_control_flow(LlmCallsLimitExceededError, outcomes.STOPPED, outcomes.STEP_LIMIT)
outcomes.register_control_flow(_INTERRUPTED, outcomes.PAUSED)

_DUPLICATE_SPANS: Final = (
    "call_llm",
    "execute_tool",
    "generate_content",
    "invocation",
    "invoke_agent",
    "invoke_workflow",
)
# These have the same names as ours, so they would be counted twice whoever makes the spans.
_DUPLICATE_METRICS: Final = (
    "gen_ai.client.inference.",
    "gen_ai.execute_tool.",
    "gen_ai.invoke_agent.",
)


class AdkAdapter(LoopAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Runner | App | BaseNode)

    def seams(self) -> list[Seam]:
        return [
            Seam(
                "google.adk.runners:Runner.run_async",
                partial(runs.wrap_runner, self),
                ("user_id", "session_id", "new_message"),
            ),
            Seam("google.adk.runners:Runner.run_live", partial(runs.wrap_live, self)),
            Seam(
                "google.adk.agents:BaseAgent.run_async",
                partial(runs.wrap_agent, self),
                ("parent_context",),
            ),
            Seam("google.adk.agents:BaseAgent.run_live", partial(runs.wrap_live_agent, self)),
            *models.seams(),
            *tools.seams(),
            *muted_spans("google.adk.telemetry.tracing:tracer", _repeats_our_span),
            *_muted_metrics(),
        ]


def _repeats_our_span(name: str) -> bool:
    return name.startswith(_DUPLICATE_SPANS) and AdkLoop.makes_spans()


def _muted_metrics() -> list[Seam]:
    return [
        muted_call(
            f"{_METRICS}:{variable}.{'add' if isinstance(value, Counter) else 'record'}",
            lambda: AdkLoop.here() is not None,
        )
        for variable, value in vars(required(GOOGLE_ADK, _METRICS)).items()
        if isinstance(value, Counter | Histogram)
        # The SDK's instruments have a `name`; the API's, until there is a provider, a `_name`.
        and str(field(value, "name", "_name")).startswith(_DUPLICATE_METRICS)
    ]


ADAPTER: Final = AdkAdapter(GOOGLE_ADK, AdkLoop)
