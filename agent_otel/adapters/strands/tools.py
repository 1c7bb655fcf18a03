"""Running a tool, which is a call of `AgentTool.stream`, is a `ToolCall`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from contextvars import ContextVar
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
    Run,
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
from ...kit.tool_names import ORIGINAL
from .interfaces import Method, after_callbacks
from .run import Events, StrandsRun, contain
from .runs import begin_direct_call
from .unsupported import BIDI

# A plain result does as well, but Strands then also streams it as the tool's progress.
_RESULT_EVENT: Final = Seam("strands.types._events:ToolResultEvent")

# The agent and the id of a call that no run covers, as through an `agent.tool.name` that was kept
# from before `instrument`. The tool's own arguments do not reliably name its agent.
_uncovered: Final[ContextVar[tuple[Any, str | None]]] = ContextVar(
    "strands_uncovered_call", default=(None, None)
)


def features(adapter: Adapter[StrandsRun]) -> list[Feature]:
    wrap = adapter.intercept(ToolCall, partial(_translate, adapter), is_async=True)
    stream = Method(AgentTool, "stream", wrap)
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
    if StrandsRun.of_agent(event.agent) is None:
        if (attachment := adapter.attachment_for(event.agent)) is None:
            return
        if not isinstance(event.agent, Agent):
            refuse_unseen(BIDI, _new_call(event.tool_use), hooks=attachment.hooks)
            return
        _uncovered.set((event.agent, event.tool_use.get("toolUseId")))
    stream.wrap_subclasses(adapter.patches)  # Middleware may yet choose another tool.
    stream.wrap_for(adapter.patches, event.selected_tool)


def _translate(
    adapter: Adapter[StrandsRun],
    stream: Any,
    tool: Any,
    /,
    tool_use: Any,
    *args: Any,
    **options: Any,
) -> Call | None:
    outer, use_id = entered(), tool_use.get("toolUseId")
    if getattr(tool, "tool_type", None) == "structured_output":
        return None
    if isinstance(outer, ToolCall) and outer.call_id == use_id:
        return None  # One tool is passing its call on to another, or to its base class.

    def in_run(active: StrandsRun) -> Call:
        call = active.cancel_with_run(_new_call(tool_use))
        call.instance, call.function = tool, getattr(tool, "__wrapped__", None)
        if original := field(getattr(tool, "mcp_tool", None), "name"):
            call.state[ORIGINAL] = original
        given = call.args
        active.tool_use_ids.add(use_id)

        def send(call: ToolCall) -> Events:
            sent = tool_use if call.args is given else {**tool_use, "input": call.args}
            return _until_the_end(stream(tool, sent, *args, **options))

        return Call(active, call, send, _Results(use_id))

    agent, uncovered_id = _uncovered.get()
    if agent is not None and uncovered_id == use_id and (own := begin_direct_call(adapter, agent)):

        def send_run(run: Run) -> Events:
            _, call, send, _ = in_run(own)
            return own.stream(call, send, _Results(use_id))

        return Call(own, own.run, send_run, _RunResults(use_id))
    return in_run(active) if (active := StrandsRun.current()) else None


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

    def __init__(self, use_id: str | None) -> None:
        self._use_id = use_id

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
        return [(_RESULT_EVENT.value or dict)({**output, "toolUseId": self._use_id})]

    def write_error(self, op: ToolCall, text: str) -> list[Any]:
        return self.write(op, text, None, "error")


class _RunResults(_Results):
    """For the run around one tool call. The tool's failure is not the run's."""

    def read(self, op: Any, result: Iterable[Any]) -> Reading:
        *_, last = None, *result
        return Reading(_result_in(last))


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
