"""Reads and writes LiteLLM's responses. Its figures count only if they are the provider's."""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...kit import (
    DELIVERED,
    HookError,
    Patches,
    ProviderCall,
    Response,
    ResponseFormat,
    Usage,
    field,
)
from . import streams


class Results(ResponseFormat[Any]):
    is_gateway = True

    def __init__(self, op: ProviderCall, patches: Patches, is_mock: bool, is_stream: bool) -> None:
        self._op, self._patches, self._is_mock, self._is_stream = op, patches, is_mock, is_stream

    def follow(self, result: Any, response: Response) -> Any:
        is_free = self._is_mock or _is_cached(result)
        if is_free:
            self._op.usage = Usage(0, 0)
            if type(self) is not Results:  # Some of the embeddings may have been asked for.
                self._op.cost = 0
        if hasattr(result, "__next__") or hasattr(result, "__anext__"):
            parts = self.stream_parts(is_free)
            return streams.follow(result, response, parts, self._patches)
        # LiteLLM gives zeros where the provider gave nothing.
        is_billed = not is_free and _has_tokens(result)
        response.read(result if is_billed else _without_usage(result))
        return result

    def stream_parts(self, is_free: bool) -> streams.Parts:
        return lambda stream, chunk: [_without_usage(chunk) if is_free else chunk] * bool(chunk)

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if not isinstance(output, str):
            return output
        if self._is_stream:
            raise HookError(f"a hook cannot give text for a stream of LiteLLM's: {DELIVERED}")
        return self.from_text(str(output), copy.deepcopy(original))

    def from_text(self, text: str, response: Any) -> Any:
        """`response` is a copy of the original, or None if no request was made."""
        raise HookError("a hook must give LiteLLM one of its own responses here, not text")


class Chat(Results):
    def stream_parts(self, is_free: bool) -> streams.Parts:
        """A stream's last chunk may have an estimate. The provider's usage is in those it keeps."""
        read = 0

        def parts(stream: Any, chunk: Any) -> list[Any]:
            nonlocal read
            kept = getattr(stream, "chunks", None)
            if kept is None:  # A text completion wraps a stream of chat.
                kept = getattr(getattr(stream, "completion_stream", None), "chunks", None) or ()
            billed = [each for each in kept[read:] if not is_free and _has_tokens(each)]
            read = len(kept)
            found = [] if chunk is None else [self.as_chat(_without_usage(chunk))]
            for each in billed:
                found.append({**dict(each), "choices": [], "object": "chat.completion.chunk"})
            return found

        return parts

    def as_chat(self, chunk: Any) -> Any:
        return chunk

    def from_text(self, text: str, response: Any) -> Any:
        litellm = sys.modules["litellm"]
        response = response or litellm.ModelResponse(model=self._op.name)
        response.choices = [litellm.Choices(message=litellm.Message(content=text))]
        return response


class Text(Chat):
    def as_chat(self, chunk: Any) -> Any:
        choices = [
            {
                "delta": {"content": field(each, "text")},
                "finish_reason": field(each, "finish_reason"),
            }
            for each in chunk.get("choices") or ()
        ]
        return {**chunk, "choices": choices, "object": "chat.completion.chunk"}

    def from_text(self, text: str, response: Any) -> Any:
        litellm = sys.modules["litellm"]
        response = response or litellm.TextCompletionResponse(model=self._op.name)
        response.choices = [litellm.utils.TextChoices(text=text, finish_reason="stop")]
        return response


class Responses(Results):
    def from_text(self, text: str, response: Any) -> Any:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "msg", "role": "assistant", "status": "completed"}
        written = sys.modules["litellm"].ResponsesAPIResponse(
            id="resp",
            created_at=0,
            model=self._op.name,
            object="response",
            status="completed",
            output=[{**message, "content": content}],
        )
        if response is None:
            return written
        response.output = written.output
        return response


class Messages(Results):
    def stream_parts(self, is_free: bool) -> streams.Parts:
        """The chunks are pieces of server-sent events, as bytes."""
        rest = b""

        def parts(stream: Any, chunk: Any) -> list[Any]:
            nonlocal rest
            events = [chunk] * bool(chunk)
            if isinstance(chunk, str | bytes):
                data = chunk.encode() if isinstance(chunk, str) else chunk
                *lines, rest = (rest + data).split(b"\n")
                events = list(_events(lines))
            return list(map(_without_usage, events)) if is_free else events

        return parts

    def from_text(self, text: str, response: Any) -> Any:
        blank = {"id": "msg", "type": "message", "role": "assistant", "model": self._op.name}
        said = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
        return {**(blank if response is None else dict(response)), **said}


def _events(lines: list[bytes]) -> Iterator[Any]:
    for line in lines:
        if line.startswith(b"data:"):
            with suppress(ValueError):
                yield json.loads(line[5:])


def _is_cached(result: Any) -> bool:
    return (
        field(field(result, "_hidden_params"), "cache_hit") is True
        or field(result, "custom_llm_provider") == "cached_response"
        or type(result).__name__.startswith("Cached")
    )


def _has_tokens(response: Any) -> bool:
    usage = field(response, "usage")
    names = ("total_tokens", "prompt_tokens", "input_tokens", "output_tokens")
    return any(field(usage, name) for name in names)


def _without_usage(response: Any) -> dict[str, Any]:
    is_mapping = isinstance(response, Mapping)
    extra = getattr(response, "__pydantic_extra__", None) or {}
    fields = {**response} if is_mapping else {**vars(response), **extra}
    fields.pop("usage", None)
    for key in ("response", "message"):  # An event may hold the whole answer.
        if field(fields.get(key), "usage") is not None:
            fields[key] = _without_usage(fields[key])
    return fields
