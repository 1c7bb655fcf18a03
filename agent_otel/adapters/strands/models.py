"""Each request to a model is a `ModelCall`. Those that the agent's loop makes also begin a `Step`.

Middleware sees the loop's requests, in releases that have it. `Model.stream` sees all others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Final

from strands.models import Model

from ...kit import (
    Feature,
    ModelCall,
    Patches,
    Reading,
    Route,
    Seam,
    Step,
    StreamFormat,
    ToolCall,
    UnknownTool,
    Usage,
    add_known,
    chain_of,
    during,
    entered,
    field,
    note_chunk,
    outcomes,
    provider_name,
    refuse_hosted,
)
from .chunks import chunks_of, replacing_chunks
from .interfaces import Method, after_callbacks
from .run import Events, StrandsRun, as_message, contain

_HAS_MIDDLEWARE: Final = "_agent_otel_has_middleware"


class _Rewritten(dict[str, Any]):
    """Takes the place of the event that ends a reply, and has the same `stop` key."""


class _Replies(StreamFormat[Any]):
    output_limit = None

    def read_chunk(self, op: ModelCall, chunk: Any) -> None:
        if "contentBlockDelta" in chunk.get("event", ()):
            note_chunk(op)

    def releasable(self, op: ModelCall, held: list[Any]) -> int:
        return next((index for index, event in enumerate(held) if "stop" in event), len(held))

    def read(self, op: ModelCall, result: Iterable[Any]) -> Reading:
        reason, message, usage, _ = _stop_in(result)
        if reason == "cancelled":
            return Reading(message, outcome=outcomes.CANCELLED, usage=usage_of(usage))
        return Reading(message, usage=usage_of(usage), finish_reason=reason)

    def write(self, op: ModelCall, output: Any, original: Iterable[Any] | None) -> list[Any]:
        return [_rewritten(output, original and _stop_in(original))]


class _ChunkedReplies(_Replies):
    def holds_all(self, op: ModelCall) -> bool:
        """Strands joins all the chunks that it gets, so it must get none of a retried attempt's."""
        return super().holds_all(op) or bool(chain_of(op).around)


def new_call(active: StrandsRun, model: Any, messages: Any) -> ModelCall:
    config = contain(lambda: model.get_config())()
    in_params = field(field(config, "params"), "tools")
    refuse_hosted(field(config, "anthropic_tools"), field(config, "gemini_tools"), in_params)
    name = field(config, "model_id", "endpoint_name")
    return active.cancel_with_run(ModelCall(name, _provider(model), messages))


def _provider(model: Any) -> str | None:
    for kind in type(model).__mro__:
        package, _, module = kind.__module__.rpartition(".")
        if package == "strands.models" and module != "model" and (name := provider_name(module)):
            return name
    return None


@contain
def usage_of(usage: Any) -> Usage | None:
    sent, received = field(usage, "inputTokens"), field(usage, "outputTokens")
    if not (sent or received):  # Strands fills in zeros where the provider said nothing.
        return None
    read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
    # Only the total shows whether this provider counts its cache in the input.
    if add_known(sent, received) != usage.get("totalTokens"):
        sent = add_known(sent, add_known(read, written))
    return Usage(sent, received, read, written)


def _stop_in(events: Iterable[Any]) -> Any:
    """The reason, the message, the usage and the metrics."""
    return next(event["stop"] for event in events if "stop" in event)


def _rewritten(output: Any, stop: Any) -> _Rewritten:
    message = dict(as_message(output))
    reason = "tool_use" if any(_tool_uses(message)) else "end_turn"
    unmetered = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}, {"latencyMs": 0}
    return _Rewritten(stop=(reason, message, *(stop[2:] if stop else unmetered)))


def _tool_uses(message: Any) -> Iterator[Any]:
    return (block["toolUse"] for block in message["content"] if "toolUse" in block)


async def _take_turn(active: StrandsRun, messages: Any, ask: Callable[[Any], Events]) -> Events:
    step, last = await active.begin_step(messages), None
    try:
        async with aclosing(ask(step.messages)) as events:
            async for event in events:
                if "stop" in event:
                    last = event
                else:
                    yield event
    except Exception as error:
        await active.end_step(error=error)
        raise
    if last is None:  # Strands reports which middleware dropped it.
        return
    reason, message, *_ = last["stop"]
    if reason != "cancelled":
        _report_malformed_names(active, message)
        await active.finish_step(message, reason != "tool_use")
        if step.output is not message:
            last = _rewritten(step.output, last["stop"])
    yield last


@contain
def _report_malformed_names(active: StrandsRun, message: Any) -> None:
    """Strands answers these itself, before any hook event."""
    for use in _tool_uses(message) if _MALFORMED_NAMES.is_present else ():
        try:
            _VALIDATE_NAME.value(use)
        except _INVALID_NAME.value:
            call = ToolCall(use.get("name", ""), use.get("input"), use.get("toolUseId"))
            active.report(call, UnknownTool())


# Through middleware


async def _middleware(request: Any, proceed: Callable[[Any], Events]) -> Events:
    """It cannot be removed from an agent, so it checks on each call that it is still wanted."""
    active = StrandsRun.of_agent(request.agent) if _MIDDLEWARE.is_chosen else None

    def send(call: ModelCall) -> Events:
        return proceed(request.replace(messages=call.messages))

    def ask(messages: Any) -> Events:
        assert active is not None
        return active.stream(new_call(active, request.model, messages), send, _Replies())

    events = _take_turn(active, request.messages, ask) if active else proceed(request)
    async with aclosing(events):
        async for event in events:
            yield _STOP_EVENT.value(*event["stop"]) if type(event) is _Rewritten else event


def add_middleware(agent: Any) -> None:
    if _MIDDLEWARE.is_chosen and not vars(agent).get(_HAS_MIDDLEWARE):
        vars(agent)[_HAS_MIDDLEWARE] = True
        agent.add_middleware(_STAGE.value, _middleware)


# Through `Model.stream`


def _stream(active: StrandsRun, stream: Any, model: Any, /, *args: Any, **options: Any) -> Any:
    if isinstance(entered(), ModelCall) or not (args or "messages" in options):
        return stream(model, *args, **options)
    given, *rest = args or (options.pop("messages"),)

    def send(call: ModelCall) -> Any:
        return _PARSE.value(stream(model, call.messages, *rest, **options))

    def ask(messages: Any) -> Events:
        return active.stream(new_call(active, model, messages), send, _ChunkedReplies())

    messages = list(given)  # Old releases pass the history itself, which goes on growing.
    is_turn = _DERIVED_STEPS.is_chosen and entered() is active.run and _is_from_loop(options)
    return _as_chunks(_take_turn(active, messages, ask) if is_turn else ask(messages))


def _is_from_loop(options: dict[str, Any]) -> bool:
    """A request for a summary or for memories has no `tool_choice`, or a state that is None."""
    return "tool_choice" in options and options.get("invocation_state", {}) is not None


async def _as_chunks(events: Events) -> Events:
    is_delivered = False
    async with aclosing(events):
        async for event in events:
            if type(event) is _Rewritten:
                for chunk in (replacing_chunks if is_delivered else chunks_of)(*event["stop"]):
                    yield chunk
            elif "event" in event:
                is_delivered = True
                yield event["event"]


_STREAM: Final = Method(Model, "stream", during(StrandsRun, _stream))


def wrap_models(patches: Patches, model: Any) -> None:
    """A summary or a tool may use any model, so every class that exists is wrapped."""
    if _CALLS.is_present:
        _STREAM.wrap_subclasses(patches, type(model))


def _before_request(event: Any) -> None:
    if active := StrandsRun.of_agent(event.agent):
        _STREAM.wrap_for(active.attachment.adapter.patches, event.agent.model)


_PARSE: Final = Seam("strands.event_loop.streaming:process_stream")
_INTERFACE: Final = (Seam("strands.models:Model.stream", parameters=("messages",)), _PARSE)
_CALLS: Final = Feature("model calls", [Route(_INTERFACE)], sees=(ModelCall,))

_STAGE: Final = Seam("strands.middleware:InvokeModelStage")
_STOP_EVENT: Final = Seam("strands.middleware:ModelStopReason")
_MIDDLEWARE: Final = Route(
    [
        _STAGE,
        _STOP_EVENT,
        Seam("strands:Agent.add_middleware"),
        Seam("strands.middleware:InvokeModelContext", parameters=("agent", "messages", "model")),
        Seam("strands.middleware:InvokeModelContext.replace"),
    ]
)
_DERIVED_STEPS: Final = Route([*_INTERFACE, after_callbacks(BeforeModelCallEvent=_before_request)])

_VALIDATE_NAME: Final = Seam("strands.tools.tools:validate_tool_use_name", is_undocumented=True)
_INVALID_NAME: Final = Seam("strands.tools.tools:InvalidToolUseNameException", is_undocumented=True)
_MALFORMED_NAMES: Final = Feature(
    "the calls of tools whose names are not valid", [Route([_VALIDATE_NAME, _INVALID_NAME])]
)

FEATURES: Final = (
    _CALLS,
    Feature("steps", [_MIDDLEWARE, _DERIVED_STEPS], sees=(Step,)),
    _MALFORMED_NAMES,
)
