"""`score`, which reports how good a run's result was."""

from __future__ import annotations

import math
from typing import Any, Final

from .. import diagnostics
from .current import current
from .events import Event, publish

_MAX_SCORE: Final = 1e15


class Score(Event):
    """The conventions' evaluation event. `trace_id` is that of the run that is judged."""

    __slots__ = ("agent", "explanation")

    agent: str | None
    explanation: str | None  # Content, unlike `attributes`.


def is_score(event: object) -> bool:
    return isinstance(event, Score)


def score(
    name: str,
    value: float,
    *,
    trace_id: str | None = None,
    agent: str | None = None,
    label: str | None = None,
    explanation: str | None = None,
) -> None:
    """Record a score, for the current run or, from any process, for the one with `trace_id`.

    Higher is better. A value or an id that cannot be read gets a warning, and never raises.
    """
    if (number := _as_number(value)) is None:
        problem = f"its value must be a finite number, not this {type(value).__name__}"
        diagnostics.warn_once("score", f"agent-otel: a score is not recorded: {problem}")
        return
    attributes = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": number}
    if label is not None:
        attributes["gen_ai.evaluation.score.label"] = label
    here, trace = current(), _as_trace_id(trace_id)
    is_here = here is not None and (trace_id is None or trace == here._trace_id)
    event = Score("gen_ai.evaluation.result", attributes, here if is_here else None)
    event._trace_id = trace or event._trace_id
    event.agent = event.run.name if agent is None and event.run else agent
    event.explanation = explanation
    publish(event)


def _as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except Exception:
        return None
    return number if math.isfinite(number) and abs(number) <= _MAX_SCORE else None


def _as_trace_id(given: object) -> int:
    """Databases give it back as a UUID, and Jaeger shows it without leading zeros."""
    if given is None:
        return 0
    try:
        number = given if type(given) is int else int(str(given).replace("-", ""), 16)
    except Exception:
        number = 0
    if not 0 < number < 2**128:
        message = "agent-otel: a score is in no run's trace: trace_id must be 32 hex digits"
        diagnostics.warn_once("score's trace", message)
        return 0
    return number
