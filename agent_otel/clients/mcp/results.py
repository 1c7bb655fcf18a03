"""Reads and writes the results of tool calls. mcp 1 and 2 name their fields differently."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from mcp.types import CallToolResult, ErrorData

from ...kit import Format, HookError, Reading, Reject, ToolCall, field, outcomes, text_of

TOOL_ERROR: Final = "tool_error"  # The conventions' `error.type` for a result with `isError`.

# FastMCP adds mcp 1's names to mcp 2's classes, and warns when they are read.
_STRUCTURED: Final = next(
    name for name in CallToolResult.model_fields if name.startswith("structured")
)


def failure_in(result: Any) -> str | None:
    if isinstance(result, ErrorData):
        return str(result.message) or TOOL_ERROR
    if field(result, "is_error", "isError") is not True:
        return None
    texts = (text_of(part) for part in field(result, "content") or ())
    return "".join(filter(None, texts)) or "the MCP server reported an error"


class Results(Format[Any]):
    def read(self, op: ToolCall, result: Any) -> Reading:
        if field(result, "result_type", "resultType") == "input_required":
            return Reading(result, outcome=outcomes.PAUSED)
        return Reading(result, failure_in(result))

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        if isinstance(output, CallToolResult):
            return output
        try:
            text = output if isinstance(output, str) else json.dumps(output)
        except (TypeError, ValueError):
            raise HookError(
                "a hook must give an MCP tool text, JSON data or a CallToolResult, "
                f"not a {type(output).__name__}"
            ) from None
        return _result(text, structuredContent=_structured(output, text, original))

    def write_error(self, op: ToolCall, text: str) -> Any:
        return _result(text, isError=True)


class OtherResults(Results):
    """For a request whose sender expects another type, such as a task that it will poll."""

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        if original is None or type(output) is not type(original):
            raise HookError("a hook cannot answer an MCP request that expects no tool result")
        return output

    def write_error(self, op: ToolCall, text: str) -> Any:
        raise op.error if isinstance(op.error, Reject) else Reject(text)


def _structured(output: Any, text: str, original: Any) -> Any:
    """A result holds its value twice. The old one must go, but an output schema demands one."""
    was = field(original, _STRUCTURED)
    is_wrapped = isinstance(was, Mapping) and was.keys() == {"result"}
    value = output
    if was is not None and not (is_wrapped and isinstance(was["result"], str)):
        with suppress(ValueError):
            value = json.loads(text)
    if is_wrapped and isinstance(was["result"], list) and isinstance(output, str):
        value = value if isinstance(value, list) else _items_in(text, was["result"]) or value
    if isinstance(value, dict) and (not is_wrapped or value.keys() == {"result"}):
        return value
    # The SDK's servers wrap a value that is no object in this way.
    return {"result": value} if is_wrapped or original is None or failure_in(original) else None


def _items_in(text: str, old: list[Any]) -> list[Any]:
    """The text of a list's result is its items' texts, with nothing between them."""
    if all(isinstance(item, str) for item in old):
        return [text]
    items, rest = [], text.strip()
    with suppress(ValueError):
        while rest.startswith("{"):
            item, end = json.JSONDecoder().raw_decode(rest)
            items.append(item)
            rest = rest[end:].lstrip()
    return [] if rest else items


def _result(text: str, **fields: Any) -> Any:
    given = {name: value for name, value in fields.items() if value is not None}
    return CallToolResult.model_validate({"content": [{"type": "text", "text": text}], **given})
