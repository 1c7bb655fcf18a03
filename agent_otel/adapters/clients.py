"""Reads token counts from a model's own client, for frameworks that drop some or all of them."""

from __future__ import annotations

import inspect
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Final

from ..core import context
from ..core.model_call import ModelCall
from ..core.responses import ResponseReader, field
from .loops import LoopAdapter
from .private import peek

_LISTENING: Final = "agent_otel.listening"


def listen(adapter: LoopAdapter, call: ModelCall, *clients: Any) -> None:
    """Let what these clients, or classes of client, receive during `call` set its usage."""
    call.state[_LISTENING] = True
    with adapter.contain:
        for client in clients:
            kinds = (client if isinstance(client, type) else type(client)).__mro__
            packages = {kind.__module__.partition(".")[0] for kind in kinds}
            if packages & {"openai", "anthropic"}:
                # Below what client instrumentors wrap, so that neither displaces the other.
                adapter.patch_class_of(client, "request", _overhearing)
            elif "google" in packages and hasattr(client, "aio"):
                for name in ("generate_content", "generate_content_stream"):
                    adapter.patch_class_of(client.aio.models, name, _overhearing)
            elif "httpx" in packages:
                adapter.patch_class_of(client, "send", _overhearing_http)


def held_by(provider: Any) -> list[Any]:
    """What may be a provider's client, under whatever private name it is kept."""
    return list(getattr(provider, "__dict__", {}).values())


def hearer() -> Callable[[Any], None] | None:
    """Takes the parts of one response, if the current operation is listening."""
    call = context.current()
    if not isinstance(call, ModelCall) or _LISTENING not in call.state:
        return None
    reader = ResponseReader()

    def hear(part: Any) -> None:
        with suppress(Exception):  # Then it is not a model's response.
            if (written := field(part, "eval_count")) is not None:  # Ollama
                counts = {
                    "input_tokens": field(part, "prompt_eval_count"),
                    "output_tokens": written,
                }
                part = {"usage": counts}
            reader.read(part)
            if (usage := reader.usage) and usage.total_tokens:
                call.usage = usage
            call.response_model = reader.model or call.response_model

    return hear


async def relay(parts: AsyncIterator[Any], hear: Callable[[Any], None]) -> AsyncIterator[Any]:
    async for part in parts:
        hear(part)
        yield part


def _overhearing(request: Any) -> Any:
    async def overheard(*args: Any, **kwargs: Any) -> Any:
        response = await request(*args, **kwargs)
        if (hear := hearer()) is None:
            return response
        if inspect.isasyncgen(response):
            return relay(response, hear)
        if not hasattr(response, "__anext__"):
            hear(response)
        elif (parts := peek(response, "_iterator", "a stream's usage")) is not None:
            response._iterator = relay(parts, hear)  # Its other methods must stay.
        return response

    return overheard


def _overhearing_http(send: Any) -> Any:
    async def overheard(*args: Any, **kwargs: Any) -> Any:
        response = await send(*args, **kwargs)
        if (hear := hearer()) is None:
            return response

        def hear_text(text: str) -> None:
            with suppress(ValueError, RecursionError):
                hear(json.loads(text.removeprefix("data:")))

        if kwargs.get("stream"):
            lines = response.aiter_lines
            response.aiter_lines = lambda: relay(lines(), hear_text)
        else:
            hear_text(response.text)
        return response

    return overheard
