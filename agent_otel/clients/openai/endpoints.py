"""The formats of OpenAI's billed paths."""

from __future__ import annotations

from time import time
from typing import Any, Final

from ...kit import EmbeddingCall, field
from ..stainless import Endpoint
from ..stainless.endpoint import Json


def _with_choice(answer: Json, kind: str, **fields: Any) -> Json:
    """Only the first choice stays: `text` is that one's, and the others were not judged."""
    first = (answer.get("choices") or [{}])[0]
    choice = {"index": 0, "finish_reason": first.get("finish_reason") or "stop", **fields}
    return {"object": kind, "created": int(time()), **answer, "choices": [choice]}


def _chat_with_text(answer: Json, text: str) -> Json:
    said = (answer.get("choices") or [{}])[0].get("message") or {}
    calls = {key: said[key] for key in ("tool_calls", "function_call") if said.get(key)}
    message = {"role": "assistant", "content": text, **calls}
    return _with_choice(answer, "chat.completion", message=message)


def _completion_with_text(answer: Json, text: str) -> Json:
    return _with_choice(answer, "text_completion", text=text)


def _response_with_text(answer: Json, text: str) -> Json:
    items = answer.get("output") or []
    others = [item for item in items if item.get("type") != "message"]
    place = next((n for n, item in enumerate(items) if item.get("type") == "message"), len(items))
    message = {
        **(items[place] if place < len(items) else {"id": f"msg_{answer['id']}"}),
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    return {
        "object": "response",
        "created_at": int(time()),
        "status": "completed",
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        **{key: value for key, value in answer.items() if key != "output_text"},
        "output": [*others[:place], message, *others[place:]],
    }


def _as_chat_chunk(chunk: Any) -> Json:
    """A legacy completion's chunks have the form of whole answers."""
    choices = [
        {"delta": {"content": field(each, "text")}, "finish_reason": field(each, "finish_reason")}
        for each in field(chunk, "choices") or ()
    ]
    known = {key: field(chunk, key) for key in ("id", "model", "usage")}
    return {**known, "object": "chat.completion.chunk", "choices": choices}


RESPONSES: Final = Endpoint("input", _response_with_text)

ENDPOINTS: Final = {
    "/chat/completions": Endpoint("messages", _chat_with_text),
    "/completions": Endpoint(
        "prompt",
        _completion_with_text,
        attributes={"gen_ai.operation.name": "text_completion"},
        as_chunk=_as_chat_chunk,
    ),
    "/decisions": Endpoint("input", provider="openai-decisions"),
    "/embeddings": Endpoint("input", kind=EmbeddingCall),
    "/responses": RESPONSES,
    "/responses/compact": Endpoint("input"),
}
