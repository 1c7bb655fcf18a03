"""Each request to the model is a `ModelCall`; those that the loop makes also begin a `Step`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import Any, Final

from strands.middleware import ModelStopReason
from strands.models import Model
from strands.tools.tools import InvalidToolUseNameException, validate_tool_use_name

from ...core import internal
from ...core.internal import ModelCall, ToolCall, Usage, add_known, field, phases
from .. import bills, clients
from ..base import UnknownTool
from ..hosted import refuse_hosted
from ..patching import Seam
from ..private import peek
from ..providers import provider_name
from ..relay import Events, relay_once_judged
from .run import StrandsLoop, as_message, contain

_UNMETERED: Final = (
    {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
    {"latencyMs": 0},
)


def seams() -> list[Seam]:
    return [Seam("strands.models._model_proxy:ModelProxy.stream", _wrap_side_calls, ("messages",))]


async def take_turn(request: Any, proceed: Callable[[Any], Events]) -> Events:
    if (loop := StrandsLoop.of(request.agent)) is None:
        async for event in proceed(request):
            yield event
        return

    def send(messages: Any) -> Events:
        return proceed(request.replace(messages=messages))

    loop.raise_if_crashed()
    step = await loop.begin_step(request.messages)
    try:
        async with aclosing(_ask(loop, request.model, step.messages, send)) as events:
            async for event in events:
                if not isinstance(event, ModelStopReason):
                    yield event
    except Exception as error:
        await loop.end_step(error=error)
        raise
    if event.stop_reason != "cancelled":
        _report_malformed_names(loop, event.message)
        loop.veto = await loop.answered(step, event.message, event.stop_reason != "tool_use")
        event = _saying(step.output, event)
    yield event


def _wrap_side_calls(stream: Callable[..., Events]) -> Callable[..., Events]:
    """Summarising the history and extracting memories cost tokens, but pass no middleware."""

    def watched(proxy: Any, messages: Any, *args: Any, **options: Any) -> Events:
        def send(messages: Any) -> Events:
            return stream(proxy, messages, *args, **options)

        loop = StrandsLoop.here()
        if loop is None or isinstance(internal.entered(), ModelCall):
            return send(messages)
        return _ask(loop, behind(proxy), messages, send)

    return watched


def behind(proxy: Any) -> Any:
    """The proxy's model. Guards select by its name, so it is found under any attribute."""
    held = (value for value in vars(proxy).values() if isinstance(value, Model))
    return peek(proxy, "_model", "a model of your own class") or next(held, None)


def new_call(loop: StrandsLoop, model: Any, messages: Any) -> ModelCall:
    config = contain(lambda: model and model.get_config())()
    in_params = field(field(config, "params"), "tools")
    refuse_hosted(field(config, "anthropic_tools"), field(config, "gemini_tools"), in_params)
    call = ModelCall(field(config, "model_id", "endpoint_name"), messages=messages)
    _identify(call, model)
    return clients.listen(loop.tie(loop.adopt(call)), loop.attachment)


async def _ask(loop: StrandsLoop, model: Any, messages: Any, send: Callable[..., Events]) -> Events:
    """The model's events, the last of which is always its `ModelStopReason`."""
    call = new_call(loop, model, messages)
    stop = None

    async def body() -> Events:
        nonlocal stop
        async with aclosing(send(call.messages)) as events:
            async for event in events:
                if isinstance(event, ModelStopReason):
                    stop = event
                    _read_stop(call, event)
                else:
                    if "contentBlockDelta" in event.get("event", ()):
                        call._note_chunk()
                    yield event

    async with aclosing(relay_once_judged(call, body)) as events:
        async for event in events:
            yield event
    yield _saying(call.output, stop)


@contain
def _identify(call: ModelCall, model: Any) -> None:
    for kind in type(model).__mro__:
        package, _, module = kind.__module__.rpartition(".")
        if package == "strands.models" and module != "model":
            call.provider = call.provider or provider_name(module)


@contain
def _read_stop(call: ModelCall, stop: Any) -> None:
    call.output = stop.message
    if stop.stop_reason == "cancelled":
        call.outcome = "cancelled"
    else:
        call.attributes["gen_ai.response.finish_reasons"] = [stop.stop_reason]
    read_usage(call, stop.usage)


@contain
def read_usage(call: ModelCall, usage: Any) -> None:
    sent, received = usage.get("inputTokens"), usage.get("outputTokens")
    if not (sent or received):  # Strands fills in zeros where the provider said nothing.
        return
    read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
    # Only the total tells whether this provider counts its cache in the input.
    if add_known(sent, received) != usage.get("totalTokens"):
        sent = add_known(sent, add_known(read, written))
    bills.tell(call, Usage(sent, received, read, written))


def _saying(output: Any, stop: Any) -> Any:
    """The event that ends a model call, with what hooks made of its message."""
    if stop is not None and output is stop.message:
        return stop
    message = as_message(output)
    reason = "tool_use" if any(_tool_uses(message)) else "end_turn"
    spent = map(dict, _UNMETERED) if stop is None else (stop.usage, stop.metrics)
    return ModelStopReason(reason, dict(message), *spent)


def _tool_uses(message: Any) -> Iterator[Any]:
    return (block["toolUse"] for block in message["content"] if "toolUse" in block)


@contain
def _report_malformed_names(loop: StrandsLoop, message: Any) -> None:
    """Strands answers these itself, before any hook or middleware."""
    for use in _tool_uses(message):
        try:
            validate_tool_use_name(use)
        except InvalidToolUseNameException:
            call = ToolCall(use.get("name", ""), use.get("input"), use.get("toolUseId"))
            phases.report(loop.adopt(call), UnknownTool())
