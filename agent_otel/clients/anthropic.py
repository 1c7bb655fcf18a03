"""Anthropic's SDK."""

from __future__ import annotations

from typing import Any, Final

from ..kit import ModelCall, ProviderCall, set_prompt_parts
from . import ANTHROPIC
from .stainless import StainlessAdapter


class AnthropicAdapter(StainlessAdapter):
    def call_for(
        self, client: Any, path: str, body: dict[str, Any]
    ) -> tuple[ProviderCall, str] | None:
        if path != "/v1/messages":
            return None
        call = ModelCall(body.get("model"), "anthropic", body.get("messages"))
        set_prompt_parts(call, body.get("system"), body.get("tools"))
        return call, "messages"


ADAPTER: Final = AnthropicAdapter(ANTHROPIC)
