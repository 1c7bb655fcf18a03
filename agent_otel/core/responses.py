"""Reads OpenAI, Anthropic and Gemini responses and stream chunks, as objects or as dicts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .usage import Usage, add_known, token_count

_SCALARS = (str, bytes, int, float)


def field(value: Any, *names: str) -> Any:
    """The first of `names` that is set on a mapping or an object."""
    if value is None or isinstance(value, _SCALARS):
        return None
    is_mapping = isinstance(value, Mapping)
    for name in names:
        found = value.get(name) if is_mapping else getattr(value, name, None)
        if found is not None:
            return found
    return None


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    # Anything else might be an iterator, which reading would use up.
    return value if isinstance(value, list | tuple) else ()


def _is_stream_event(response: Any) -> bool:
    kind = field(response, "type")
    return isinstance(kind, str) and kind.startswith(("response.", "message_", "content_block_"))


def is_whole_response(value: Any) -> bool:
    return field(value, "choices", "role", "output") is not None


class ResponseReader:
    """What one response, or one stream of chunks, has said so far."""

    __slots__ = ("_counts", "finish_reasons", "id", "model", "text_parts")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self.finish_reasons: list[str] = []
        self.id: str | None = None
        self.model: str | None = None
        self.text_parts: list[str] = []

    def read(self, response: Any) -> bool:
        """Take in a response or a chunk; say whether it was a chunk."""
        if _string(field(response, "type")) == "chunk":  # From OpenAI's stream helper.
            response = field(response, "chunk") or response
        body, is_event = response, _is_stream_event(response)
        if is_event:
            body = field(response, "response", "message") or response
        self._read_counts(field(body, "usage", "usage_metadata", "usageMetadata"))
        self.model = _string(field(body, "model", "model_version", "modelVersion")) or self.model
        self.id = _string(field(body, "id", "response_id", "responseId")) or self.id

        choices = _listed(field(body, "choices"))
        candidates = _listed(field(body, "candidates"))
        was_streaming = bool(self.text_parts)
        reasons = [
            name
            for source in (*choices, *candidates, body, field(body, "delta"))
            if (name := _string(field(source, "finish_reason", "finishReason", "stop_reason")))
        ]
        self.finish_reasons = reasons or self.finish_reasons

        if is_event:
            delta = field(response, "delta")
            is_text = field(response, "type") == "response.output_text.delta"
            piece = delta if is_text else field(delta, "text")
        elif field(body, "object") == "chat.completion.chunk" or (
            choices and field(choices[0], "delta") is not None
        ):
            piece = field(field(choices[0], "delta"), "content") if choices else None
        elif candidates and (was_streaming or not reasons):
            # Gemini's chunks look like whole responses, but only the last has a finish reason.
            piece = text_of(candidates[0])
        else:
            return bool(field(body, "choices") == [])
        self.text_parts.append(_string(piece) or "")
        return True

    def is_followed_by(self, response: Any) -> bool:
        """Whether this has read one whole response, and `response` is a different whole one."""
        if self.text_parts or self.id is None:
            return False
        other = ResponseReader()
        if other.read(response) or other.id in (None, self.id):
            return False
        return bool(other.finish_reasons) or is_whole_response(response)

    def _read_counts(self, usage: Any) -> None:
        if usage is None:
            return
        sent = field(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
        received = field(
            usage, "completion_tokens_details", "output_tokens_details", "output_token_details"
        )
        found = {
            "input": field(
                usage, "prompt_tokens", "input_tokens", "prompt_token_count", "promptTokenCount"
            ),
            "output": field(
                usage,
                "completion_tokens",
                "output_tokens",
                "candidates_token_count",
                "candidatesTokenCount",
            ),
            "cache_read": field(sent, "cached_tokens", "cache_read"),
            "cache_write": field(sent, "cache_write_tokens", "cache_creation"),
            "reasoning": field(received, "reasoning_tokens", "thinking_tokens", "reasoning"),
            "gemini_cache": field(usage, "cached_content_token_count", "cachedContentTokenCount"),
            "thoughts": field(usage, "thoughts_token_count", "thoughtsTokenCount"),
            "tool_prompt": field(usage, "tool_use_prompt_token_count", "toolUsePromptTokenCount"),
        }
        # Anthropic counts its cache apart from the input; gateways that copy these two fields
        # into OpenAI's shape have already added them in.
        apart = "_apart" if field(usage, "prompt_tokens") is None else ""
        for name, anthropic in (("cache_read", "cache_read"), ("cache_write", "cache_creation")):
            if (count := field(usage, f"{anthropic}_input_tokens")) is not None:
                found[name + apart] = count
        for name, value in found.items():
            # Chunks carry running totals, and some carry zeros before or after the real ones.
            if (count := token_count(value)) is not None:
                self._counts[name] = max(count, self._counts.get(name, 0))

    @property
    def usage(self) -> Usage | None:
        if not any(self._counts.values()) and (self.text_parts or not self._counts):
            return None
        return Usage(
            self._sum("input", "cache_read_apart", "cache_write_apart", "tool_prompt"),
            self._sum("output", "thoughts"),
            self._sum("cache_read", "cache_read_apart", "gemini_cache"),
            self._sum("cache_write", "cache_write_apart"),
            self._sum("reasoning", "thoughts"),
        )

    def _sum(self, *names: str) -> int | None:
        total = None
        for name in names:
            total = add_known(total, self._counts.get(name))
        return total


def _string(value: Any) -> str | None:
    value = getattr(value, "value", value)  # Gemini's finish reasons are enums.
    return value if isinstance(value, str) and value else None


def text_of(value: Any, depth: int = 6) -> str | None:
    """The text in a response, a message or a content block; None if `value` is none of those."""
    if isinstance(value, str):
        return value
    if depth == 0:
        return None
    if alternatives := _listed(field(value, "choices", "candidates")):
        return text_of(alternatives[0], depth - 1) or ""
    if messages := _listed(field(value, "messages")):
        return text_of(messages[-1], depth - 1)
    is_message = field(value, "role") is not None
    if isinstance(value, Mapping) and not (is_message or _is_envelope(value)):
        return None
    inner = field(value, "output_text", "content", "parts", "message", "text", "output")
    if isinstance(inner, list | tuple):
        spoken = (part for part in inner if not field(part, "thought"))
        return "".join(text_of(part, depth - 1) or "" for part in spoken)
    if inner is None:
        return "" if is_message else None
    return text_of(inner, depth - 1)


def _is_envelope(value: Mapping[Any, Any]) -> bool:
    """Tells a provider's dict from a tool's result that happens to have a `content` key."""
    if value.keys() <= {"content", "parts", "text", "message", "index", "isError"}:
        return True
    return field(value, "type", "object", "finish_reason", "finishReason") is not None
