"""Tells whether a run is under a durable engine, and which."""

from __future__ import annotations

import sys
from typing import Any, Final

from pydantic_ai.models.wrapper import WrapperModel

from ...kit import ModelCall, Step, ToolCall, field, refuse_unseen

_PACKAGE: Final = "pydantic_ai.durable_exec"
_TESTED: Final = ("Temporal", "DBOS", "Prefect")


def layers(model: Any) -> list[Any]:
    """A model, and those that it wraps, outermost first."""
    return [model, *layers(model.wrapped)] if isinstance(model, WrapperModel) else [model]


def is_durable(model: Any) -> bool:
    """Whether requests to `model` become an engine's units of work."""
    return any(type(layer).__module__.startswith(_PACKAGE) for layer in layers(model))


def refuse_untested_engine(ctx: Any) -> None:
    for capability in ctx.capabilities.values():
        engine = field(capability, "engine_name")
        if engine and engine not in _TESTED and field(capability, "in_durable_context"):
            refuse_unseen(f"a Pydantic AI run under {engine}", Step, ModelCall, ToolCall)


def is_caller_of_this_activity(agent: Any) -> bool:
    """Whether this is one of `agent`'s Temporal activities, such as one of its tools."""
    durability = field(sys.modules[f"{_PACKAGE}.temporal"], "TemporalDurability")
    name = field(durability and durability.from_agent(agent), "name") or agent.name
    running: str = sys.modules["temporalio.activity"].info().activity_type
    return running.startswith(f"agent__{name}__")


def in_activity() -> bool:
    return (
        f"{_PACKAGE}.temporal" in sys.modules and sys.modules["temporalio.activity"].in_activity()
    )
