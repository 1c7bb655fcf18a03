"""Each request to the provider is a `ModelCall`, and each turn of the loop is a `Step`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from types import SimpleNamespace
from typing import Any

from ...kit import (
    Capability,
    Feature,
    Format,
    ModelCall,
    Reading,
    ResponseStream,
    Route,
    Seam,
    Step,
    Usage,
    during,
    provider_name,
    refuse_unseen,
)
from . import tools
from .run import ExoRun


def steps(exo: str) -> Feature:
    """Except under `run.stream`, the provider alone cannot tell a new step from a retry."""
    turn = Seam(f"{exo}.agent:Agent._call_llm", during(ExoRun, _turn), ("msg_list",))
    return Feature("steps", [Route([turn])], sees=(Step,), gives=(Capability.STEPS,))


async def _turn(active: ExoRun, ask: Any, agent: Any, history: list[Any], *rest: Any) -> Any:
    def follow_up(reply: Any, reason: str) -> list[Any]:
        types = active.module("types")
        history.extend(
            [types.AssistantMessage(content=reply.text), types.UserMessage(content=reason)]
        )
        return history

    return await active.take_turn(
        history,
        lambda messages: ask(agent, messages, *rest),
        lambda reply: not reply.tool_calls,
        follow_up,
        agent.max_steps,
    )


def run_with_provider(
    active: ExoRun, start: Any, /, agent: Any, input: Any, provider: Any = None, **options: Any
) -> Any:
    if provider is not None and agent is active.run.instance:
        provider = _Provider(active, unwrapped(provider))
    return start(agent, input, provider=provider, **options)


def stream_with_provider(
    active: ExoRun, start: Any, /, agent: Any, input: Any, provider: Any = None, **options: Any
) -> Any:
    """`run.stream` also takes a swarm, and makes a provider if it is given none."""
    if agent is not active.run.instance or not hasattr(agent, "hook_manager"):
        return start(agent, input, provider=provider, **options)
    with suppress(Exception):  # Exo then tries too, and reports why it failed.
        provider = provider or active.module("models").get_provider(agent.model)
    if provider is None:
        refuse_unseen(f"the model calls of {agent.name!r}, which has no provider", Step, ModelCall)
    return run_with_provider(active, start, agent, input, provider, **options)


def unwrapped(provider: Any) -> Any:
    """Exo passes an agent's provider on to its planner and its spawned children."""
    return provider.provider if isinstance(provider, _Provider) else provider


class _Provider:
    """A proxy for the provider in one run.

    Exo drops cached and reasoning tokens, and leaves Anthropic's cache out of the input. So its
    figures count only where the kit cannot read the response in the provider's client.
    """

    def __init__(self, active: ExoRun, provider: Any) -> None:
        self._active, self.provider = active, provider

    def __getattr__(self, name: str) -> Any:
        return getattr(self.provider, name)

    async def complete(self, messages: Any, **options: Any) -> Any:
        def send(call: ModelCall) -> Any:
            return self.provider.complete(call.messages, **options)

        return await self._active.call(self._call(messages), send, _Response(self._active))

    async def stream(self, messages: Any, **options: Any) -> AsyncIterator[Any]:
        def send(call: ModelCall) -> Any:
            return self.provider.stream(call.messages, **options)

        active, uses_tools = self._active, False
        # Exo drops the stream without closing it when the run is left.
        call = active.cancel_with_run(self._call((await active.begin_step(messages)).messages))
        async with aclosing(active.stream(call, send, _Chunks(active))) as chunks:
            async for chunk in chunks:
                uses_tools = uses_tools or bool(chunk.tool_call_deltas)
                yield chunk
        await active.finish_step(call.output, final=not uses_tools)

    def _call(self, messages: Any) -> ModelCall:
        self._active.raise_deferred()
        tools.wrap_classes(self._active)
        agent, config = self._active.run.instance, getattr(self.provider, "config", None)
        provider = provider_name(getattr(config, "provider", agent.provider_name))
        return ModelCall(getattr(config, "model_name", agent.model_name), provider, messages)


class _Response(Format[Any]):
    def __init__(self, active: ExoRun) -> None:
        self._active = active

    def read(self, op: ModelCall, result: Any) -> Reading:
        op.record(result)
        return Reading(result, usage=_usage(result) or Usage())

    def write(self, op: ModelCall, output: Any, original: Any) -> Any:
        return _response(self._active, output, []) if isinstance(output, str) else output


class _Chunks(ResponseStream[Any]):
    def __init__(self, active: ExoRun) -> None:
        super().__init__(active.hooks_for(ModelCall), is_live=True)
        self._active = active

    def read_chunk(self, op: ModelCall, chunk: Any) -> Reading:
        super().read_chunk(op, chunk)
        return Reading(usage=_usage(chunk), finish_reason=getattr(chunk, "finish_reason", None))

    def join(self, chunks: list[Any]) -> Any:
        calls: dict[int, dict[str, Any]] = {}
        for delta in (delta for chunk in chunks for delta in chunk.tool_call_deltas):
            call = calls.setdefault(delta.index, {"id": "", "name": "", "arguments": ""})
            call["arguments"] += delta.arguments
            for key in ("id", "name", "thought_signature"):
                if value := getattr(delta, key, None):
                    call[key] = value
        kind = self._active.module("types").ToolCall
        text = "".join(chunk.delta for chunk in chunks)
        return _response(self._active, text, [kind(**call) for call in calls.values()])

    def split(self, output: Any) -> list[Any]:
        response = _response(self._active, output, []) if isinstance(output, str) else output
        calls = [SimpleNamespace(index=i, **vars(c)) for i, c in enumerate(response.tool_calls)]
        return [SimpleNamespace(delta=response.content, tool_call_deltas=calls, usage=None)]


def _response(active: ExoRun, text: str, calls: list[Any]) -> Any:
    usage = active.module("types").Usage()
    return SimpleNamespace(role="assistant", content=text, tool_calls=calls, usage=usage)


def _usage(response: Any) -> Usage | None:
    usage = response.usage  # Zeros where the provider reported nothing.
    is_known = usage and (usage.input_tokens or usage.output_tokens)
    return Usage(usage.input_tokens, usage.output_tokens) if is_known else None
