"""Requests for structured output, and to decision models. Each is a `ModelCall` and no `Step`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from pydantic import BaseModel
from strands.models import Model

from ...kit import (
    Adapter,
    Feature,
    Format,
    HookError,
    ModelCall,
    Patches,
    Reading,
    Route,
    Seam,
    StreamFormat,
    during,
    entered,
    field,
)
from . import models, own_spans
from .interfaces import Method
from .run import StrandsRun


class _Outputs(StreamFormat[Any]):
    output_limit = None

    def __init__(self, kind: type[BaseModel]) -> None:
        self._kind = kind

    def read_chunk(self, op: ModelCall, chunk: Any) -> Reading:
        usage = field(field(field(chunk, "event"), "metadata"), "usage")
        return Reading(usage=models.usage_of(usage))

    def releasable(self, op: ModelCall, held: list[Any]) -> int:
        return next((index for index, event in enumerate(held) if "output" in event), len(held))

    def read(self, op: ModelCall, result: Iterable[Any]) -> Reading:
        return Reading(next((event["output"] for event in result if "output" in event), None))

    def write(self, op: ModelCall, output: Any, original: Any) -> list[Any]:
        kind = self._kind
        parse = kind.model_validate_json if isinstance(output, str) else kind.model_validate
        return [{"output": parse(output)}]


def _request(active: StrandsRun, request: Any, model: Any, /, *args: Any, **options: Any) -> Any:
    names = ("output_model", "prompt")[len(args) :]
    if isinstance(entered(), ModelCall) or not options.keys() >= {*names}:
        return request(model, *args, **options)
    kind, messages, *rest = (*args, *map(options.pop, names))

    def send(call: ModelCall) -> Any:
        return request(model, kind, call.messages, *rest, **options)

    return active.stream(models.new_call(active, model, messages), send, _Outputs(kind))


_REQUEST: Final = Method(Model, "structured_output", during(StrandsRun, _request))
STRUCTURED_OUTPUT: Final = Feature(
    "requests for structured output",
    [
        Route(
            [Seam("strands.models:Model.structured_output", parameters=("output_model", "prompt"))]
        )
    ],
    sees=(ModelCall,),
    only_if="strands.models:Model.structured_output",
)


def wrap_models(patches: Patches, model: Any = None) -> None:
    if STRUCTURED_OUTPUT.is_present:
        _REQUEST.wrap_subclasses(patches)
        _REQUEST.wrap_for(patches, model)


# Decision models

_LLM_DECISION_MODEL: Final = Seam("strands.decisions:LLMDecisionModel")
_DECISION_RESULT: Final = Seam("strands.decisions:DecisionResult")


class _Decisions(Format[Any]):
    def read(self, op: ModelCall, result: Any) -> Reading:
        # Only the answer names the model.
        op.provider, model = result.metadata.provider_name, result.metadata.model_id
        op.name = model or op.name
        return Reading(result, usage=models.usage_of(result.usage), model=model)

    def write(self, op: ModelCall, output: Any, original: Any) -> Any:
        if not isinstance(output, _DECISION_RESULT.value):
            raise HookError("only a DecisionResult can replace a decision model's answer")
        return output


def decisions(adapter: Adapter[StrandsRun]) -> Feature:
    ask = Seam("strands.decisions:DecisionModel.ask", partial(_wrap_ask, adapter), ("state",))
    routes = [Route([ask, _LLM_DECISION_MODEL, _DECISION_RESULT])]
    return Feature("decision models", routes, sees=(ModelCall,), only_if="strands.decisions")


def _wrap_ask(adapter: Adapter[StrandsRun], original: Any) -> Any:
    async def ask(model: Any, state: Any, *args: Any, **options: Any) -> Any:
        def send(state: Any) -> Any:
            return original(model, state, *args, **options)

        if active := StrandsRun.current():
            return await _decide(active, model, state, send)
        if (own := adapter.begin_run(model, type(model).__name__, state)) is None:
            return await send(state)
        return await own.call(own.run, lambda run: _decide(own, model, run.input, send))

    return ask


async def _decide(active: StrandsRun, model: Any, state: Any, send: Any) -> Any:
    own_spans.mute_others(active.attachment.adapter.patches)
    if isinstance(entered(), ModelCall):
        return await send(state)
    if isinstance(
        model, _LLM_DECISION_MODEL.value
    ):  # Its request for structured output is the call.
        wrap_models(active.attachment.adapter.patches)
        return await send(state)
    blocks = [{"text": state}] if isinstance(state, str) else state
    is_history = any(field(block, "role") for block in blocks or ())
    given = blocks if is_history else [{"role": "user", "content": blocks}]
    return await active.call(
        active.cancel_with_run(ModelCall(messages=given)),
        lambda call: send(state if call.messages is given else call.messages),
        _Decisions(),
    )
