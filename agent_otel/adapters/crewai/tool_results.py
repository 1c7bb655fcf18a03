"""Translates the results of tools, which each of CrewAI's paths returns in a form of its own."""

from __future__ import annotations

import json
import re
from typing import Any, Final

from ...kit import Format, InvalidArguments, Reading, Seam, ToolCall, UnknownTool, field
from .delegation import hidden_failure

PLAN_RESULT: Final = Seam("crewai.utilities.agent_utils:NativeToolCallResult", is_undocumented=True)

_USED_UP: Final = re.compile(r"Tool '.*' has reached its usage limit")


class Refused(RuntimeError):
    """The refusal of a tool whose result, if it returned one, would be the task's answer."""


def failure_in(call: ToolCall, text: object) -> Exception | str | None:
    """Releases without `ToolFailure` report these three failures only as text."""
    if not isinstance(text, str):
        return None
    if call.instance is None and text == "Tool not found":
        return UnknownTool(text)
    if text.startswith("Error: Failed to parse tool arguments as JSON"):
        return InvalidArguments(text)
    return text if _USED_UP.match(text) else None


class Results(Format[Any]):
    """For a tool's own result. Subclasses are for the objects that CrewAI puts its text in."""

    def read(self, op: ToolCall, result: Any) -> Reading:
        failure = None if op.outcome else failure_in(op, result)
        return Reading(result, hidden_failure(op) or failure)

    def write_error(self, op: ToolCall, text: str) -> Any:
        if field(op.instance, "result_as_answer"):
            raise Refused(text)  # The default executor shows the model a tool's exception.
        return text


class NativeResults(Results):
    def read(self, op: ToolCall, result: Any) -> Reading:
        return super().read(op, field(result, "result"))

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        blank = {"call_id": op.call_id, "func_name": op.name, "original_tool": None}
        return {**(original or {**blank, "from_cache": False}), "result": _as_text(output)}

    def write_error(self, op: ToolCall, text: str) -> Any:
        return self.write(op, text, None)


class PlanResults(NativeResults):
    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        text = _as_text(output)
        message = {"role": "tool", "tool_call_id": op.call_id, "name": op.name, "content": text}
        is_answer = bool(field(original, "result_as_answer"))
        return PLAN_RESULT.value(
            op.call_id, op.name, text, result_as_answer=is_answer, tool_message=message
        )


class TextResults(Results):
    def __init__(self, agent: Any) -> None:
        # A task's answer is taken from this list, which has each result as the tool gave it.
        self._kept = getattr(agent, "tools_results", [])
        self._before = len(self._kept)

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        del self._kept[self._before :]
        return _as_text(output)

    def write_error(self, op: ToolCall, text: str) -> Any:
        return super().write_error(op, self.write(op, text, None))


def _as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, default=str)
