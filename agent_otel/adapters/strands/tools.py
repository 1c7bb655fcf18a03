"""Running a tool, which is a call of `AgentTool.stream`, is a `ToolCall`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from strands import Agent
from strands.types.tools import AgentTool

from ...kit import (
    Adapter,
    Call,
    Feature,
    Reading,
    Reject,
    Route,
    Seam,
    StreamFormat,
    ToolCall,
    UnknownTool,
    entered,
    field,
    note_exception,
    outcomes,
    refuse_unseen,
    text_of,
)
from .interfaces import Method, after_callbacks
from .run import Events, StrandsRun, contain
from .unsupported import BIDI

# A plain result does as well, but Strands then also streams it as the tool's progress.
_RESULT_EVENT: Final = Seam("strands.types._events:ToolResultEvent")


def features(adapter: Adapter[StrandsRun]) -> list[Feature]:
    stream = Method(AgentTool, "stream", adapter.intercept(ToolCall, _translate, is_async=True))
    interface = Seam("strands.types.tools:AgentTool.stream", parameters=("tool_use",))
    events = after_callbacks(
        BeforeToolCallEvent=partial(_before_call, adapter, stream), AfterToolCallEvent=_after_call
    )
    result_of = "strands.tools.decorator:DecoratedFunctionTool._wrap_tool_result"
    return [
        Feature("tool calls", [Route([interface, events])], sees=(ToolCall,)),
        Feature("results that hooks supply", [Route([_RESULT_EVENT]), Route()]),
        Feature(
            "the exceptions of tools",
            [
                Route([Seam("strands.middleware:ToolResultEvent.exception")]),
                Route([Seam(result_of, _noting_exception)]),
            ],
        ),
    ]


def _before_call(adapter: Adapter[StrandsRun], stream: Method, event: Any) -> None:
    if StrandsRun.of_agent(event.agent) is not None:
        stream.wrap_subclasses(adapter.patches)  # Middleware may yet choose another tool.
        stream.wrap_for(adapter.patches, event.selected_tool)
    elif (attachment := adapter.attachment_for(event.agent)) is not None:
        what = "a tool call outside its agent's run" if isinstance(event.agent, Agent) else BIDI
        refuse_unseen(what, _new_call(event.tool_use), hooks=attachment.hooks)


def _translate(stream: Any, tool: Any, /, tool_use: Any, *args: Any, **options: Any) -> Call | None:
    active, outer = StrandsRun.current(), entered()
    if active is None or getattr(tool, "tool_type", None) == "structured_output":
        return None
    if isinstance(outer, ToolCall) and outer.call_id == tool_use.get("toolUseId"):
        return None  # One tool is passing its call on to another, or to its base class.
    call = active.cancel_with_run(_new_call(tool_use))
    call.instance, call.function = tool, getattr(tool, "__wrapped__", None)
    given = call.args
    active.tool_use_ids.add(tool_use.get("toolUseId"))

    def send(call: ToolCall) -> Events:
        sent = tool_use if call.args is given else {**tool_use, "input": call.args}
        return _until_the_end(stream(tool, sent, *args, **options))

    return Call(active, call, send, _Results())


async def _until_the_end(events: Any) -> Events:
    """Strands reads no further than a result or an interrupt, so the tool must run no further."""
    try:
        async for event in events:
            yield event
            if _is_event(event, "tool_result") or _is_event(event, "tool_interrupt_event"):
                return
    finally:
        if hasattr(events, "aclose"):
            await events.aclose()


class _Results(StreamFormat[Any]):
    output_limit = None

    def releasable(self, op: ToolCall, held: list[Any]) -> int:
        is_last = held and (_result_in(held[-1]) or _is_event(held[-1], "tool_interrupt_event"))
        return len(held) - bool(is_last)

    def read(self, op: ToolCall, result: Iterable[Any]) -> Reading:
        *_, last = None, *result
        if _is_event(last, "tool_interrupt_event"):
            return Reading(outcome=outcomes.PAUSED)
        if (found := _result_in(last)) is None:
            return Reading(failure="the tool gave no result")
        output = _plain(found)
        failure = (text_of(output) or "error") if found.get("status") == "error" else None
        return Reading(output, getattr(last, "exception", None) or failure)

    def write(self, op: ToolCall, output: Any, original: Any, status: str = "success") -> list[Any]:
        if not _is_result(output):
            text = output if isinstance(output, str) else json.dumps(output, default=str)
            output = {"status": status, "content": [{"text": text}]}
        return [(_RESULT_EVENT.value or dict)({**output, "toolUseId": op.call_id})]

    def write_error(self, op: ToolCall, text: str) -> list[Any]:
        return self.write(op, text, None, "error")


def _is_event(event: Any, key: str) -> bool:
    """Whether it is one of Strands' own events, as against a value that a tool yields."""
    return hasattr(event, "is_callback_event") and key in event


def _is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"status", "content"} <= value.keys()


def _result_in(event: Any) -> Any:
    if _is_event(event, "tool_result"):
        return event["tool_result"]
    return event if _is_result(event) else None


def _plain(result: Any) -> Any:
    """Hooks get a result that is only text as that text, which is what the tool returned."""
    match result.get("content"):
        case [{"text": str(text)}]:
            return text
    return result


def _new_call(use: Any) -> ToolCall:
    return ToolCall(use["name"], use.get("input"), use.get("toolUseId"))


@contain
def _after_call(event: Any) -> None:
    """Report a call that Strands, or one of the agent's own hooks, kept from its tool."""
    if (active := StrandsRun.of_agent(event.agent)) is None:
        return
    call = _new_call(event.tool_use)
    if message := event.cancel_message:
        if (signal := getattr(event.agent, "cancel_signal", None)) is None or not signal.is_set():
            was_asked = any(f":{call.call_id}:" in asked for asked in active.answered_interrupts)
            by_person = was_asked or message.startswith("CONFIRMATION_FAILED")
            active.report(call, Reject(message, by="human" if by_person else "strands"))
    elif call.call_id not in active.tool_use_ids and field(event.result, "status") == "error":
        if event.selected_tool is None:
            active.report(call, UnknownTool())
        elif event.exception is not None:
            active.report(call, event.exception)


def _noting_exception(make_result: Any) -> Any:
    """Old releases keep only an exception's text. They make that result in the `except` block."""

    def make_result_and_note(*args: Any, **options: Any) -> Any:
        error, call = sys.exception(), entered()
        caught_in = error and error.__traceback__ and error.__traceback__.tb_frame
        if isinstance(call, ToolCall) and caught_in is sys._getframe(1):  # noqa: SLF001
            note_exception(call, error)
        return make_result(*args, **options)

    return make_result_and_note
