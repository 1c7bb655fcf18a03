"""Adds nodes and model calls to the capability, for releases whose hooks see all of those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from pydantic_ai.capabilities import BatchModelRequests, CapabilityOrdering
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models.wrapper import WrapperModel

from ...kit import ModelCall, peek, refuse_unseen
from . import capability, durable
from .models import Requests
from .recovery import detect_replays
from .run import PydanticRun


class Capability(capability.Capability):
    run_class = PydanticRun
    is_model_wrapped = False

    def to_add(self) -> list[Any]:
        return [self, _WrappingFromOutside(self)]

    async def before_node_run(self, ctx: Any, *, node: Any) -> Any:
        self.active.before_node(node)
        return node

    async def after_node_run(self, ctx: Any, *, node: Any, result: Any) -> Any:
        return await self.active.after_node(node, result)

    def get_wrapper_model(self, model: Any) -> Any:
        # Not `wrap_model_request`: it holds all attempts at once, and its handler runs only once.
        return None if self.is_model_wrapped else _WatchedModel(model, self.active)


class _WrappingFromOutside(capability.SafeAtRuntime):
    """A request that goes to a durable engine or a batch bypasses `get_wrapper_model`'s wrapper.

    This acts after the engine's capability, which must find the model that it has registered.
    """

    def __init__(self, main: Capability) -> None:
        self._main = main

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost", wrapped_by=[BaseDurabilityCapability])

    async def prepare_model_request(self, ctx: Any, request_context: Any) -> Any:
        active, model = self._main.active, request_context.model
        # The deprecated `TemporalAgent`, `DBOSAgent` and `PrefectAgent` have only their models.
        is_durable = ctx.in_durable_context or durable.is_durable(model)
        is_batched = any(isinstance(c, BatchModelRequests) for c in ctx.capabilities.values())
        if is_batched and not hasattr(WrapperModel, "_with_serving_wrapper"):
            refuse_unseen("a batched request", ModelCall)  # The batch would go outside our wrapper.
        self._main.is_model_wrapped = is_durable or is_batched
        if self._main.is_model_wrapped and _Outermost not in map(type, durable.layers(model)):
            request_context.model = _Outermost(model, active)
        if is_durable:
            detect_replays(active.run)
        return request_context


class _WatchedModel(WrapperModel):
    def __init__(self, wrapped: Any, active: PydanticRun) -> None:
        super().__init__(wrapped)
        self._active, self._requests = active, Requests(active, wrapped)

    async def __aenter__(self) -> Self:
        return self  # The run has entered the model already.

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def request(self, *args: Any, **kwargs: Any) -> Any:
        return await self._requests.request(self.wrapped.request, *args, **kwargs)

    def request_stream(self, *args: Any, **kwargs: Any) -> Any:
        return self._requests.request_stream(self.wrapped.request_stream, *args, **kwargs)


class _Outermost(_WatchedModel):
    def _with_serving_wrapper(self, wrap: Callable[[Any], Any]) -> Any:
        """Other capabilities' wrappers go where they would without us."""
        place = peek(self.wrapped, "_with_serving_wrapper", "the place of a model's wrapper")
        return _Outermost(place(wrap) if place else wrap(self.wrapped), self._active)
