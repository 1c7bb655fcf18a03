"""Writes a model's message as the chunks that `Model.stream` yields."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ...kit import HookError


def chunks_of(reason: str, message: Any, usage: Any, metrics: Any) -> Iterator[Any]:
    yield {"messageStart": {"role": message.get("role", "assistant")}}
    for block in message["content"]:
        start, deltas = _parts(block)
        yield {"contentBlockStart": {"start": start}}
        yield from ({"contentBlockDelta": {"delta": delta}} for delta in deltas)
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": reason}}
    yield {"metadata": {"usage": usage, "metrics": metrics}}


def replacing_chunks(reason: str, message: Any, *_: Any) -> Iterator[Any]:
    """For a message whose own chunks have been delivered. Strands can replace those with text."""
    if any(block.keys() - {"text", "reasoningContent"} for block in message["content"]):
        raise HookError("on this release of Strands, only text can replace a step's output")
    text = "".join(block.get("text", "") for block in message["content"])
    yield {"redactContent": {"redactAssistantContentMessage": text}}
    yield {"messageStop": {"stopReason": reason}}


def _parts(block: Any) -> tuple[Any, list[Any]]:
    """A content block's start, and its deltas."""
    match block:
        case {"text": text}:
            return {}, [{"text": text}]
        case {"toolUse": {"input": arguments, **use}}:
            return {"toolUse": use}, [{"toolUse": {"input": json.dumps(arguments)}}]
        case {"reasoningContent": {"reasoningText": parts} | parts}:
            return {}, [{"reasoningContent": {key: value}} for key, value in parts.items()]
    raise HookError(f"a rewritten reply cannot hold a {', '.join(block)} block here")
