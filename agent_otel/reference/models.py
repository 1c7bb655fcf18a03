"""What the agent needs of a model, and one that speaks to any OpenAI-compatible endpoint."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeAlias

import agent_otel as ao

# A message, a tool's schema or a chunk, as OpenAI's Chat Completions spells it.
Message: TypeAlias = dict[str, Any]

_MAX_OUTPUT_TOKENS = 4096
_SILENT_SECONDS = 120


class Model(Protocol):
    """`name`, `provider` and `attributes` go on each of its `ModelCall`s."""

    name: str
    provider: str
    attributes: dict[str, Any]

    def stream(self, messages: list[Message], tools: list[Message]) -> Iterable[Message]:
        """The chunks of one reply."""


class OpenAIModel:
    """The model `name` at `url`, or at OpenAI. The key is `api_key`, else `OPENAI_API_KEY`."""

    provider = "openai"

    def __init__(self, name: str, url: str | None = None, *, api_key: str | None = None) -> None:
        try:
            import openai
        except ImportError:
            raise ao.ConfigError(
                "a real model needs the OpenAI client: pip install 'agent-otel[openai]'"
            ) from None
        self.name = name.strip()
        if not self.name:
            raise ao.ConfigError("the model's name is empty")
        key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not key and url is None:
            raise ao.ConfigError("set OPENAI_API_KEY, or give the URL of another endpoint")
        bad_url = ao.ConfigError("the model's URL must look like http://localhost:8000/v1")
        try:
            # Local servers need no key, but the client insists on one.
            self._client = openai.OpenAI(
                base_url=url and url.strip(), api_key=key or "none", timeout=_SILENT_SECONDS
            )
        except Exception:  # The class depends on which HTTP library this client is built on.
            raise bad_url from None
        address = self._client.base_url
        if address.scheme not in ("http", "https") or not address.host:
            raise bad_url
        self.attributes: dict[str, Any] = {
            "server.address": address.host,
            "server.port": address.port or (443 if address.scheme == "https" else 80),
            "gen_ai.request.max_tokens": _MAX_OUTPUT_TOKENS,
        }

    def stream(self, messages: list[Message], tools: list[Message]) -> Iterator[Message]:
        request: dict[str, Any] = {
            "model": self.name,
            "messages": messages,
            "max_completion_tokens": _MAX_OUTPUT_TOKENS,
            "stream_options": {"include_usage": True},  # Without this, a stream has no tokens.
            **({"tools": tools} if tools else {}),
        }
        with self._client.chat.completions.create(stream=True, **request) as chunks:
            for chunk in chunks:
                yield chunk.to_dict(warnings=False)


def join_chunks(chunks: Iterable[Message]) -> Message:
    """The assistant's message that a stream spells out."""
    content = ""
    requests: dict[object, Message] = {}
    for chunk in chunks:
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            content += delta.get("content") or ""
            for part in delta.get("tool_calls") or ():
                request = requests.setdefault(
                    part.get("index", part.get("id")),
                    {
                        "id": part.get("id") or f"call_{len(requests)}",
                        "type": "function",
                        "function": {"name": "", "arguments": ""},
                    },
                )
                for key in ("name", "arguments"):
                    request["function"][key] += (part.get("function") or {}).get(key) or ""
    # Some servers split a character between chunks, and half of one cannot be sent back.
    content = content.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    message: Message = {"role": "assistant", "content": content}
    return {**message, "tool_calls": list(requests.values())} if requests else message
