"""What CrewAI says about the call in progress, heard on the thread that makes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from crewai.events.types import llm_events, tool_usage_events
from crewai.tools.tool_failure import ToolFailureReason

from ...core.internal import ModelCall, ToolCall, outcomes, phases
from ..base import InvalidArguments, UnknownTool
from ..patching import Seam
from .run import CrewLoop, call_here, contain
from .models import record_usage

_ERRORS: Final = {
    ToolFailureReason.INVALID_INPUT: InvalidArguments,
    ToolFailureReason.UNKNOWN_TOOL: UnknownTool,
}
_NO_SUCH_ACTION: Final = "these are the only available Actions"


def seams() -> list[Seam]:
    return [Seam("crewai.events.event_bus:CrewAIEventsBus.emit", _overhearing, ("source", "event"))]


def _overhearing(emit: Callable[..., Any]) -> Callable[..., Any]:
    def watched(bus: Any, source: Any, event: Any) -> Any:
        with contain:
            if call := call_here(ModelCall):
                _hear_of_model(call, event)
            elif isinstance(event, tool_usage_events.ToolUsageEvent):
                _hear_of_tool(event)
        return emit(bus, source, event)

    return watched


def _hear_of_model(call: ModelCall, event: Any) -> None:
    if isinstance(event, llm_events.LLMStreamChunkEvent):
        call._note_chunk()
        call._limits = {**call._limits, "output": "it has already been streamed"}
    elif isinstance(event, llm_events.LLMCallCompletedEvent):
        record_usage(event.usage)
        if event.response_id:
            call.attributes["gen_ai.response.id"] = event.response_id
        # For the Responses API it gives the status, where the provider has given the reason.
        if event.finish_reason and not (event.finish_reason == "incomplete" and call._responses):
            call.attributes["gen_ai.response.finish_reasons"] = [event.finish_reason]


def _hear_of_tool(event: Any) -> None:
    failure = getattr(event, "failure", None)
    if (call := call_here(ToolCall)) is None:
        # A request in text that names no tool, or cannot be read, reaches nothing that is wrapped.
        loop = CrewLoop.here()
        if loop and failure and failure.reason in _ERRORS and failure != loop.recorded_failure:
            phases.report(
                loop.adopt(ToolCall(event.tool_name, event.tool_args)), _as_error(failure)
            )
    elif isinstance(event, tool_usage_events.ToolUsageErrorEvent):
        call.fail(event.error if isinstance(event.error, Exception) else str(event.error))
    elif failure is not None and call.outcome is None:
        call.fail(_as_error(failure))
    elif _is_success(event) and call.outcome == outcomes.ERROR:  # Of CrewAI's own second attempt.
        call.outcome = call.error = None


def _is_success(event: Any) -> bool:
    return isinstance(event, tool_usage_events.ToolUsageFinishedEvent) and event.failure is None


def _as_error(failure: Any) -> Any:
    if _NO_SUCH_ACTION in failure.message:  # CrewAI files it with requests that it cannot read.
        return UnknownTool(failure.message)
    return _ERRORS.get(failure.reason, str)(failure.message)
