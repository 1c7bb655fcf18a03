"""Reads CrewAI's events about the call in progress, on the thread that emits them."""

from __future__ import annotations

from typing import Any, Final

from crewai.events import (
    LLMCallCompletedEvent,
    LLMStreamChunkEvent,
    ToolUsageErrorEvent,
    ToolUsageFinishedEvent,
)

from ...core import internal
from ...kit import (
    InvalidArguments,
    ModelCall,
    Reading,
    Seam,
    ToolCall,
    UnknownTool,
    limit,
    note_chunk,
    outcomes,
    record,
)
from .models import record_usage
from .run import Method, call_here, contain

# By the value of a `ToolFailureReason`.
_ERRORS: Final = {"invalid_input": InvalidArguments, "unknown_tool": UnknownTool}


def seam() -> Seam:
    return Seam("crewai.events.event_bus:CrewAIEventsBus.emit", _reading, ("source", "event"))


def as_error(failure: Any) -> Any:
    """What to record for a `ToolFailure`."""
    return _ERRORS.get(failure.reason.value, str)(failure.message)


def _reading(emit: Method) -> Method:
    def wrapper(bus: Any, source: Any, event: Any) -> Any:
        with contain:
            if model_call := call_here(ModelCall):
                _read_model_event(model_call, event)
            elif tool_call := call_here(ToolCall):
                _read_tool_event(tool_call, event)
        return emit(bus, source, event)

    return wrapper


def _read_model_event(call: ModelCall, event: Any) -> None:
    if isinstance(event, LLMStreamChunkEvent):
        note_chunk(call)
        limit(call, "it has already been streamed", "output")
    elif isinstance(event, LLMCallCompletedEvent):
        record_usage(event.usage)
        reason = event.finish_reason
        # For the Responses API it gives the status, where the provider has given the reason.
        if reason == "incomplete" and internal.provider_responses(call):
            reason = None
        record(call, Reading(response_id=event.response_id, finish_reason=reason))


def _read_tool_event(call: ToolCall, event: Any) -> None:
    if isinstance(event, ToolUsageErrorEvent):
        call.fail(event.error if isinstance(event.error, Exception) else str(event.error))
    elif (failure := getattr(event, "failure", None)) is not None:
        if call.outcome is None:
            call.fail(as_error(failure))
    elif isinstance(event, ToolUsageFinishedEvent) and call.outcome == outcomes.ERROR:
        call.outcome = call.error = None  # CrewAI's own retry has succeeded.
