"""OpenAI's SDK."""

from __future__ import annotations

from typing import Any, Final

from ..kit import EmbeddingCall, ModelCall, ProviderCall, set_prompt_parts
from . import OPENAI
from .stainless import StainlessAdapter


class OpenAIAdapter(StainlessAdapter):
    def call_for(
        self, client: Any, path: str, body: dict[str, Any]
    ) -> tuple[ProviderCall, str] | None:
        if path == "/embeddings":
            return EmbeddingCall(body.get("model"), "openai", body.get("input")), "input"
        if (key := {"/chat/completions": "messages", "/responses": "input"}.get(path)) is None:
            return None
        call = ModelCall(body.get("model"), "openai", body.get(key))
        set_prompt_parts(call, body.get("instructions"), body.get("tools"))
        return call, key


ADAPTER: Final = OpenAIAdapter(OPENAI)
