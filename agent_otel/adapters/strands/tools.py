"""Running a tool is a `ToolCall`."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from opentelemetry import context as otel_context
from strands.middleware import ToolResultEvent

from ...core import internal
from ...core.internal import Reject, Signal, ToolCall, is_from_hook, outcomes, phases
from ..base import UnknownTool, refusal
from ..patching import Seam
from ..relay import Events, relay
from .run import StrandsLoop, contain


def seams() -> list[Seam]:
    return [Seam("strands.tools.executors._executor:_run_tool", _in_our_span)]


async def execute(request: Any, proceed: Callable[[Any], Events]) -> Events:
    is_structured_answer = getattr(request.tool, "tool_type", None) == "structured_output"
    if is_structured_answer or (loop := StrandsLoop.of(request.agent)) is None:
        async for event in proceed(request):
            yield event
        return

    use = request.tool_use
    call = loop.tie(_new_call(loop, use))
    call.instance, call.function = request.tool, getattr(request.tool, "__wrapped__", None)
    given = call.args
    last: Any = None
    own_output = own_error = None

    async def body() -> Events:
        nonlocal last, own_output, own_error
        sent = use if call.args is given else {**use, "input": call.args}
        async with aclosing(proceed(request.replace(tool_use=sent))) as events:
            async for event in events:
                if isinstance(event, ToolResultEvent) or "tool_interrupt_event" in event:
                    last = event
                else:
                    yield event
        if not isinstance(last, ToolResultEvent):
            call.outcome = outcomes.PAUSED
            return
        # Strands has turned it into a result, but an `around` hook expects the exception.
        if own_error := last.exception if request.tool is not None else UnknownTool():
            raise own_error
        own_output = call.output = _plain(last.tool_result)
        if last.tool_result.get("status") == "error":
            call.fail(call.text)

    try:
        async with aclosing(relay(call, body)) as events:
            async for event in events:
                yield event
    except Exception as error:
        # A Stop or a crash sticks, and ends the run at the next step, with the history still valid.
        if error is own_error:
            pass
        elif isinstance(error, Signal):
            last = _result(use, refusal(error), "error")
        elif is_from_hook(error) and outcomes.control_flow(error) is None:
            loop.crash = loop.crash or error
            last = _result(use, "This tool call was interrupted.", "error")
        else:
            raise
    else:
        if call.outcome != outcomes.PAUSED and (last is None or call.output is not own_output):
            last = _result(use, call.output, "success")
    yield last


@contain
def note_refusal(event: Any) -> None:
    """A call that one of the agent's own hooks cancels reaches no middleware."""
    loop = StrandsLoop.of(event.agent)
    if loop is None or not event.cancel_message or event.agent.cancel_signal.is_set():
        return
    call = _new_call(loop, event.tool_use)
    was_asked = any(f":{call.call_id}:" in asked for asked in loop.answered_interrupts)
    by_person = was_asked or event.cancel_message.startswith("CONFIRMATION_FAILED")
    phases.report(call, Reject(event.cancel_message, by="human" if by_person else "strands"))


def _new_call(loop: StrandsLoop, use: Any) -> ToolCall:
    return loop.adopt(ToolCall(use["name"], use.get("input"), use.get("toolUseId")))


def _plain(result: Any) -> Any:
    """A result that is only text is that text to hooks, as it was when the tool returned it."""
    match result.get("content"):
        case [{"text": str(text)}]:
            return text
    return result


def _result(use: Any, output: Any, status: str) -> Any:
    if not (isinstance(output, dict) and {"status", "content"} <= output.keys()):
        text = output if isinstance(output, str) else json.dumps(output, default=str)
        output = {"status": status, "content": [{"text": text}]}
    return ToolResultEvent({**output, "toolUseId": use["toolUseId"]})


def _in_our_span(run_tool: Callable[..., Events]) -> Callable[..., Events]:
    """Strands makes its silenced span current, which would drop what a tool adds to its span."""

    def watched(*args: Any, **kwargs: Any) -> Events:
        call = internal.entered()
        if isinstance(call, ToolCall) and call._ambient is not None and StrandsLoop.makes_spans():
            otel_context.attach(call._ambient)  # Undone as Strands leaves its own span.
        return run_tool(*args, **kwargs)

    return watched
