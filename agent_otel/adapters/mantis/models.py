"""Each `Provider.stream` is a `ModelCall`, and each turn of the loop is a `Step`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, Final

from mantis_agent import MessageDelta, MessageStart
from mantis_agent.types import SystemMessage

from ...kit import (
    Capability,
    Feature,
    ModelCall,
    Reading,
    ResponseStream,
    Route,
    Seam,
    Step,
    ToolCall,
    Usage,
    current,
    during,
    field,
    provider_name,
    refuse_unseen,
)
from . import messages, tools
from .run import AGENT, MantisRun

_WRAPPED: Final = "agent_otel_wrapped"


def wrap_provider(active: MantisRun) -> None:
    """A provider can be of any class, and can pass the attribute on from another provider."""
    if not CALLS.is_present:
        return
    patches, provider = active.attachment.adapter.patches, active.run.instance.provider
    active.provider = getattr(provider.stream, "__self__", None)
    patches.patch_class_of(active.provider, "stream", _wrap_stream)
    if not _is_wrapped(provider) and hasattr(provider, "__dict__"):
        patches.patch_once(provider, "stream", _wrap_stream)
    if not _is_wrapped(provider) and patches.is_active:
        with active.carrying():
            refuse_unseen("the calls of a provider whose `stream` is not a method", ModelCall)


def _wrap_stream(stream: Any) -> Any:
    wrapper = during(MantisRun, _model_call)(stream)
    setattr(wrapper, _WRAPPED, True)
    return wrapper


def _is_wrapped(provider: Any) -> bool:
    return getattr(provider.stream, _WRAPPED, None) is True


async def _turn(active: MantisRun, ask: Any, agent: Any, history: list[Any]) -> AsyncIterator[Any]:
    wrap_provider(active)  # The application may change providers between turns.
    step, is_final = await active.begin_step(history), True
    async with aclosing(ask(agent, step.messages)) as events:
        async for event in events:
            is_final = is_final and not messages.begins_tool_use(event)
            yield event
    if (reason := await active.finish_step(active.reply, is_final)) is not None:
        agent.steer(reason.strip() or "Try again.")


def _model_call(active: MantisRun, stream: Any, /, *args: Any, **options: Any) -> Any:
    is_another_providers = args and args[0] is not active.provider
    if is_another_providers or "messages" not in options or isinstance(current(), ModelCall):
        return stream(*args, **options)  # As when one provider delegates to another.
    active.raise_deferred()
    tools.wrap_functions(active)
    agent = active.run.instance
    name = field(field(agent, "backend_capability"), "provider_hint") or field(
        agent.provider, "name"
    )
    call = ModelCall(options.get("model"), provider_name(name), options["messages"])
    if current() is active.run:
        active.latest_call = call
    # Mantis has already copied a system message into `system`, so a rewrite must reach that too.
    system, copied = options.get("system") or "", _system_text(options["messages"])
    is_copied = copied and agent.system is None and system.startswith(copied)

    def send(call: ModelCall) -> Any:
        request = {**options, "messages": call.messages}
        if is_copied:
            request["system"] = _system_text(call.messages) + system.removeprefix(copied) or None
        # Mantis drops these options when a provider does not take them. It cannot tell any more,
        # because the provider is now called only once the guards have run.
        for dropped in ((), ("model_capability",), ("thinking",)):
            with suppress(TypeError):
                return stream(*args, **_without(request, *dropped))
        return stream(*args, **_without(request, "model_capability", "thinking"))

    # Mantis drops the stream without closing it when the run is left.
    return active.stream(active.cancel_with_run(call), send, _Response(active))


def _system_text(history: Any) -> str:
    text = next((each.content for each in history if isinstance(each, SystemMessage)), None)
    return text if isinstance(text, str) else ""


def _without(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


class _Response(ResponseStream[Any]):
    def __init__(self, active: MantisRun) -> None:
        hooks = active.hooks_for(ModelCall)
        is_shown = active.streams_events or field(active.run.instance, "on_event") is not None
        super().__init__(hooks, is_live=is_shown and current() is active.run)
        # Mantis starts a tool while the model is still answering, before guards know the cost.
        self._delays_tools = bool(hooks.after or active.hooks_for(ToolCall).before)

    def read_chunk(self, op: ModelCall, chunk: Any) -> Reading | None:
        super().read_chunk(op, chunk)
        if isinstance(chunk, MessageStart):
            return Reading(model=chunk.model)
        if isinstance(chunk, MessageDelta):
            usage = _usage(messages.total_usage(self.chunks))
            return Reading(usage=usage, finish_reason=chunk.stop_reason)
        return None

    def releasable(self, op: ModelCall, held: list[Any]) -> int:
        return 0 if self._delays_tools and messages.begins_tool_use(held[0]) else len(held)

    def join(self, chunks: list[Any]) -> Any:
        return messages.join(chunks)

    def split(self, output: Any) -> Any:
        return messages.split(output)


def _usage(usage: Any) -> Usage | None:
    if usage is None or not (usage.input_tokens or usage.output_tokens):
        return None
    cached = usage.cache_read_input_tokens or None, usage.cache_creation_input_tokens or None
    return Usage(usage.input_tokens, usage.output_tokens, *cached)


_PROVIDER: Final = Seam("mantis_agent.providers.base:Provider.stream", None, ("model", "messages"))
_TURN: Final = Seam(f"{AGENT}._stream_with_fallback", during(MantisRun, _turn), ("messages",))

CALLS: Final = Feature(
    "model calls", [Route([_PROVIDER, Seam(f"{AGENT}.provider")])], sees=(ModelCall,)
)
FEATURES: Final = (
    CALLS,
    Feature(
        "steps",
        [Route([_TURN, Seam(f"{AGENT}.steer")])],
        sees=(Step,),
        gives=(Capability.STEPS,),
    ),
)
