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
from ..core.unseen import _NEEDS
from .loops import LoopAdapter
from .private import peek

# In a call's state.
_LISTENING: Final = "agent_otel.listening"
_ASKED: Final = "agent_otel.asked_for_usage"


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
                adapter.patch_class_of(client, "build_request", _asking_over_http)
                adapter.patch_class_of(client, "send", _overhearing_http)


def held_by(provider: Any) -> list[Any]:
    """What may be a provider's client, under whatever private name it is kept."""
    return list(getattr(provider, "__dict__", {}).values())


def is_budgeted(call: ModelCall) -> bool:
    """Whether a guard depends on this call's tokens. Only then is a request changed to get them."""
    return any(hasattr(hook.fn, _NEEDS) for hook in call._chain.before)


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


def _asking_for_usage(url: object, body: Any) -> Any:
    """A streamed chat completion has no usage unless its request asks for it."""
    call = context.current()
    if not (isinstance(call, ModelCall) and _LISTENING in call.state and is_budgeted(call)):
        return body
    is_stream = isinstance(body, dict) and body.get("stream") and "stream_options" not in body
    if not (is_stream and str(url).endswith("/chat/completions")):
        return body
    call.state[_ASKED] = True
    return {**body, "stream_options": {"include_usage": True}}


def _has_asked() -> bool:
    call = context.current()
    return call is not None and call.state.pop(_ASKED, False)


async def _without_usage(parts: AsyncIterator[Any], parse: Any) -> AsyncIterator[Any]:
    """The framework did not ask for the chunk that holds it, and expects a choice in each."""
    async for part in parts:
        if field(parse(part), "choices") != []:
            yield part


def _overhearing(request: Any) -> Any:
    async def overheard(*args: Any, **kwargs: Any) -> Any:
        if (hear := hearer()) is None:
            return await request(*args, **kwargs)
        for options in args:
            if body := getattr(options, "json_data", None):
                options.json_data = _asking_for_usage(options.url, body)
        has_asked = _has_asked()
        response = await request(*args, **kwargs)
        if not hasattr(response, "__anext__"):
            hear(response)
            return response
        is_bare = inspect.isasyncgen(response)
        parts = response if is_bare else peek(response, "_iterator", "a stream's usage")
        if parts is None:
            return _without_usage(response, lambda part: part) if has_asked else response
        parts = relay(parts, hear)
        if has_asked:
            parts = _without_usage(parts, lambda part: part)
        if is_bare:
            return parts
        response._iterator = parts  # Its other methods must stay.
        return response

    return overheard


def _asking_over_http(build: Any) -> Any:
    def build_request(client: Any, method: Any, url: Any, **options: Any) -> Any:
        if options.get("json"):
            options["json"] = _asking_for_usage(url, options["json"])
        return build(client, method, url, **options)

    return build_request


def _overhearing_http(send: Any) -> Any:
    async def overheard(*args: Any, **kwargs: Any) -> Any:
        response = await send(*args, **kwargs)
        if (hear := hearer()) is None:
            return response
        if not kwargs.get("stream"):
            hear(_parsed(response.text))
            return response
        lines, has_asked = response.aiter_lines, _has_asked()

        def heard_lines() -> AsyncIterator[Any]:
            heard = relay(lines(), lambda line: hear(_parsed(line)))
            return _without_usage(heard, _parsed) if has_asked else heard

        response.aiter_lines = heard_lines
        return response

    return overheard


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.removeprefix("data:"))
    return None
