"""Converts between a provider's stream of events and the message that it makes up."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

import mantis_agent as mantis

# The key under which hooks see a tool's arguments that are not a JSON object.
_UNPARSED: Final = "unparsed_arguments"


def as_message(output: Any) -> Any:
    if isinstance(output, mantis.AssistantMessage):
        return output
    return mantis.AssistantMessage([mantis.TextBlock(text=str(output))], stop_reason="end_turn")


def uses_tools(message: Any) -> bool:
    return any(isinstance(block, mantis.ToolUseBlock) for block in message.content)


def begins_tool_use(event: Any) -> bool:
    is_start = isinstance(event, mantis.ContentBlockStart)
    return is_start and isinstance(event.block, mantis.ToolUseBlock)


def total_usage(events: list[Any]) -> Any:
    """Each event has the output since the one before. The other counts are totals, or zero."""
    parts = [e.usage for e in events if isinstance(e, mantis.MessageDelta) and e.usage is not None]
    if not parts:
        return None
    totals = {
        name: next(filter(None, (getattr(part, name) for part in reversed(parts))), 0)
        for name in ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    }
    return mantis.Usage(output_tokens=sum(part.output_tokens for part in parts), **totals)


def join(events: list[Any]) -> Any:
    blocks: dict[int, Any] = {}
    deltas: dict[int, list[Any]] = {}
    stop_reason = None
    for event in events:
        if isinstance(event, mantis.ContentBlockStart):
            blocks[event.index], deltas[event.index] = event.block, []
        elif isinstance(event, mantis.ContentBlockDelta):
            deltas.setdefault(event.index, []).append(event.delta)
        elif isinstance(event, mantis.MessageDelta):
            stop_reason = event.stop_reason or stop_reason
    content = [_completed(blocks[index], deltas[index]) for index in sorted(blocks)]
    return mantis.AssistantMessage(content, stop_reason=stop_reason, usage=total_usage(events))


def _completed(block: Any, deltas: list[Any]) -> Any:
    def text(name: str) -> str:
        return "".join(getattr(delta, name, "") for delta in deltas)

    if isinstance(block, mantis.TextBlock):
        return mantis.TextBlock(text=block.text + text("text"))
    if isinstance(block, mantis.ThinkingBlock):
        thinking = block.thinking + text("thinking")
        return mantis.ThinkingBlock(thinking=thinking, signature=block.signature)
    if isinstance(block, mantis.ToolUseBlock) and (arguments := text("partial_json")):
        return mantis.ToolUseBlock(id=block.id, name=block.name, input=_parsed(arguments))
    return block


def _parsed(arguments: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(arguments), dict):
            return value
    return {_UNPARSED: arguments}


def split(output: Any) -> Iterator[Any]:
    message = as_message(output)
    yield mantis.MessageStart(message_id="", model="")
    for index, block in enumerate(message.content):
        yield mantis.ContentBlockStart(index=index, block=block)
        if isinstance(block, mantis.ToolUseBlock):
            arguments = block.input.get(_UNPARSED) or json.dumps(block.input)
            yield mantis.ContentBlockDelta(index, mantis.InputJsonDelta(arguments))
        yield mantis.ContentBlockStop(index=index)
    yield mantis.MessageDelta(stop_reason=message.stop_reason, usage=message.usage)
    yield mantis.MessageStop()
