"""`structured_output()` and decision models pass no middleware. Each request is a `ModelCall`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from pydantic import BaseModel
from strands import Agent
from strands.decisions import DecisionResult, LLMDecisionModel
from strands.telemetry import get_tracer

from ...core import internal
from ...core.internal import HookError, ModelCall, Run, field
from ..base import _attaching
from ..loops import LoopAdapter
from ..muting import muting
from ..patching import Seam
from ..relay import Events, relay_once_judged
from . import models
from .run import StrandsLoop, contain
from .runs import new_loop


def seams(adapter: LoopAdapter) -> list[Seam]:
    proxy = "strands.models._model_proxy:ModelProxy"
    found = [
        Seam(f"{proxy}.structured_output", _wrap_request, ("output_model", "messages")),
        Seam("strands.decisions:DecisionModel.ask", partial(_wrap_decision, adapter), ("state",)),
    ]
    if hasattr(Agent, "structured_output_async"):  # It is deprecated.
        wrap = partial(_wrap_agent, adapter)
        found.append(Seam("strands:Agent.structured_output_async", wrap, ("prompt",)))
    return found


def _mute_own_spans(adapter: LoopAdapter) -> None:
    """One holds the prompt and the other repeats tokens. They come straight from this tracer."""

    def is_muted(name: str) -> bool:
        return name in ("decision", "execute_structured_output") and StrandsLoop.makes_spans()

    with _attaching:
        if "start_span" not in vars(tracer := get_tracer().tracer):
            for name, wrap in muting(is_muted).items():
                adapter.patches.patch(tracer, name, wrap)


def _wrap_agent(adapter: LoopAdapter, answer: Callable[..., Awaitable[Any]]) -> Any:
    async def watched(agent: Any, output_model: Any, prompt: Any = None) -> Any:
        if (attachment := adapter.attachment_for(agent)) is None:
            return await answer(agent, output_model, prompt)
        _mute_own_spans(adapter)
        run = new_loop(adapter, attachment, agent, prompt).run
        return await run.acall(lambda run: answer(agent, output_model, run.input))

    return watched


def _wrap_request(request: Callable[..., Events]) -> Callable[..., Events]:
    def watched(proxy: Any, output_model: Any, messages: Any, *args: Any, **options: Any) -> Events:
        def send(messages: Any) -> Events:
            return request(proxy, output_model, messages, *args, **options)

        loop = StrandsLoop.here()
        if loop is None or isinstance(internal.entered(), ModelCall):
            return send(messages)
        return _ask(loop, models.new_call(loop, models.behind(proxy), messages), output_model, send)

    return watched


async def _ask(
    loop: StrandsLoop, call: ModelCall, kind: type[BaseModel], send: Callable[[Any], Events]
) -> Events:
    async def body() -> Events:
        async with aclosing(send(call.messages)) as events:
            async for event in events:
                if "output" in event:
                    call.output = event["output"]
                else:
                    if usage := field(field(event.get("event"), "metadata"), "usage"):
                        models.read_usage(call, usage)
                    yield event

    async with aclosing(relay_once_judged(call, body)) as events:
        async for event in events:
            yield event
    parse = kind.model_validate_json if isinstance(call.output, str) else kind.model_validate
    yield {"output": parse(call.output)}


def _wrap_decision(adapter: LoopAdapter, ask: Callable[..., Awaitable[Any]]) -> Any:
    async def watched(model: Any, state: Any, *args: Any, **options: Any) -> Any:
        def send(state: Any) -> Awaitable[Any]:
            return ask(model, state, *args, **options)

        if (loop := StrandsLoop.here()) is not None:
            return await _decide(loop, model, state, send)
        if (attachment := adapter.attachment_for(model)) is None:
            return await send(state)
        own = StrandsLoop(attachment, attachment.run(type(model).__name__, state, instance=model))
        own.adapter = adapter

        def body(run: Run) -> Awaitable[Any]:
            return _decide(own, model, run.input, send)

        return await own.run.acall(body)

    return watched


async def _decide(
    loop: StrandsLoop, model: Any, state: Any, send: Callable[[Any], Awaitable[Any]]
) -> Any:
    _mute_own_spans(loop.adapter)
    # The first asks an ordinary model for structured output, which is the call.
    if isinstance(model, LLMDecisionModel) or isinstance(internal.entered(), ModelCall):
        return await send(state)
    blocks = [{"text": state}] if isinstance(state, str) else state
    is_history = any(field(block, "role") for block in blocks or ())
    given = blocks if is_history else [{"role": "user", "content": blocks}]

    async def body(call: ModelCall) -> None:
        call.output = await send(state if call.messages is given else call.messages)
        _read_decision(call, call.output)

    result = await loop.tie(loop.adopt(ModelCall(messages=given))).acall(body)
    if not isinstance(result, DecisionResult):
        raise HookError("only a DecisionResult can replace a decision model's answer")
    return result


@contain
def _read_decision(call: ModelCall, result: Any) -> None:
    # Only the answer names the model.
    call.provider, call.response_model = result.metadata.provider_name, result.metadata.model_id
    call.name = call.response_model or call.name
    models.read_usage(call, result.usage or {})
