"""Runs whose model requests are handed over: to a durable engine's unit of work, or to a batch.

Such a request passes by the wrapper that a capability gives for its model, so ours goes outside.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Final

from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests, CapabilityOrdering
from pydantic_ai.capabilities.abstract import DurableTraits
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models.wrapper import WrapperModel

from ...core import internal
from ...kit import (
    ModelCall,
    Step,
    ToolCall,
    peek,
    refuse_unseen,
)
from .models import WatchedModel
from .recovery import Results
from .run import PydanticRun

_PACKAGE: Final = "pydantic_ai.durable_exec"
_TESTED: Final = ("Temporal", "DBOS", "Prefect")


class WatchingFromOutside(AbstractCapability):
    """It acts after the engine's capability, which must find the model that it knows."""

    def __init__(self, active: Callable[[], PydanticRun]) -> None:
        self._active = active

    def durable_traits(self) -> Any:
        return DurableTraits(safe_at_runtime=True)

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost", wrapped_by=[BaseDurabilityCapability])

    async def prepare_model_request(self, ctx: Any, request_context: Any) -> Any:
        active, model = self._active(), request_context.model
        kinds = [type(layer) for layer in _layers(model)]
        # The deprecated `TemporalAgent`, `DBOSAgent` and `PrefectAgent` have only their models.
        is_durable = ctx.in_durable_context or any(k.__module__.startswith(_PACKAGE) for k in kinds)
        is_batched = any(isinstance(c, BatchModelRequests) for c in ctx.capabilities.values())
        if is_batched and not hasattr(WrapperModel, "_with_serving_wrapper"):
            refuse_unseen("a batched request", ModelCall)  # The batch would go outside ours.
        active.is_watched_outside = is_durable or is_batched
        if active.is_watched_outside and _Outermost not in kinds:
            request_context.model = _Outermost(model, active)
        if is_durable and internal.engine_of(active.run) is None:
            Results().adopt(active.run)
        return request_context


class _Outermost(WatchedModel):
    def _with_serving_wrapper(self, wrap: Callable[[Any], Any]) -> Any:
        """Other capabilities' wrappers go where they would without us."""
        place = peek(self.wrapped, "_with_serving_wrapper", "the place of a model's wrapper")
        return _Outermost(place(wrap) if place else wrap(self.wrapped), self._active)


def refuse_untested_engine(ctx: Any) -> None:
    if ctx.in_durable_context:
        for each in ctx.capabilities.values():
            if isinstance(each, BaseDurabilityCapability) and each.engine_name not in _TESTED:
                what = f"a Pydantic AI run under {each.engine_name}"
                refuse_unseen(what, Step, ModelCall, ToolCall)


def is_caller_of_this_activity(agent: Any) -> bool:
    """Whether this is one of `agent`'s Temporal activities, such as a tool of its."""
    durability = sys.modules[f"{_PACKAGE}.temporal"].TemporalDurability.from_agent(agent)
    name = getattr(durability, "name", None) or agent.name
    running: str = sys.modules["temporalio.activity"].info().activity_type
    return running.startswith(f"agent__{name}__")


def in_activity() -> bool:
    return (
        f"{_PACKAGE}.temporal" in sys.modules and sys.modules["temporalio.activity"].in_activity()
    )


def _layers(model: Any) -> list[Any]:
    return [model, *_layers(model.wrapped)] if isinstance(model, WrapperModel) else [model]
