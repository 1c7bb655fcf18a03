"""The formats of Anthropic's billed paths. Its cloud clients rewrite them only after `request`."""

from __future__ import annotations

from typing import Final

from ..stainless import Endpoint
from ..stainless.endpoint import Json


def _message_with_text(answer: Json, text: str) -> Json:
    blocks = answer.get("content") or []
    others = [block for block in blocks if block.get("type") != "text"]
    # With no text so far, it goes before the tool calls, and after any thinking.
    place = next(
        (n for n, block in enumerate(blocks) if block.get("type") in ("text", "tool_use")),
        len(blocks),
    )
    # The API refuses an empty text block when the message is sent back to it.
    said = [{"type": "text", "text": text}] if text or not others else []
    return {
        "type": "message",
        "role": "assistant",
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
        **answer,
        "content": [*others[:place], *said, *others[place:]],
    }


ENDPOINTS: Final = {"/v1/messages": Endpoint("messages", _message_with_text, "system")}
