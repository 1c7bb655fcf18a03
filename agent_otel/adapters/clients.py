"""Overhears providers' responses in their clients, below the frameworks that would drop details."""

from __future__ import annotations

import inspect
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Any, Final, TypeAlias
from weakref import WeakKeyDictionary

from ..core.internal import ModelCall, diagnostics, sandbox
from .base import Attachment, _attaching
from .bills import LISTENING, Hearer, hearer
from .patching import PatchingAdapter
from .private import peek

Method: TypeAlias = Callable[..., Any]
Wraps: TypeAlias = dict[str, Callable[[Method], Method]]

_MODEL_PATH: Final = re.compile(
    r"(/completions|/responses|/messages|/converse|/invoke|generatecontent|rawpredict"
    r"|/api/chat|/api/generate)$",
    re.IGNORECASE,
)
# What the clients that are overheard higher up send.
_SDK_HEADERS: Final = ("x-stainless-lang", "x-goog-api-client")

# By the object through which a response is read: that may go on outside its call's context.
_hearers: Final[WeakKeyDictionary[Any, Hearer]] = WeakKeyDictionary()
_tapped: Final[set[str]] = set()


def listen(call: ModelCall, attachment: Attachment) -> ModelCall:
    """Let what any client receives while `call` asks set its usage, its model and its price."""
    call.state[LISTENING], adapter = True, attachment._adapter
    for module in _TAPS:
        if module not in _tapped and module in sys.modules and isinstance(adapter, PatchingAdapter):
            with adapter.contain, _attaching:
                _tap(adapter, module)
    return call


def _tap(adapter: PatchingAdapter, name: str) -> None:
    module = sys.modules[name]
    is_loading = getattr(getattr(module, "__spec__", None), "_initializing", False)
    # In Temporal's sandbox the module may be a copy, and the request is made elsewhere.
    if is_loading or name in _tapped or not adapter._users or sandbox.is_inside():
        return
    _tapped.add(name)
    adapter.patches.on_detach(partial(_tapped.discard, name))
    for path, wrap in _TAPS[name].items():
        kind, _, method = path.partition(".")
        if hasattr(owner := getattr(module, kind, None), method):
            adapter.patches.patch(owner, method, wrap)
        else:
            diagnostics.warn_once(
                ("private", name, method),
                f"agent-otel: this release of {name} has no {path}, so a call's cost may miss "
                "its tier, its cache lifetimes and its tools' fees; upgrade agent-otel",
            )


def _hear_from(source: Any, part: Any, url: Any = None) -> None:
    with suppress(Exception):
        if (hear := _hearers.get(source)) is None:
            if (hear := hearer(url and _origin(url))) is None:
                return
            _hearers[source] = hear
        hear(part)


def _origin(url: Any) -> str:
    return f"{url.scheme}://{url.host}"


def _relay(parts: Any, hear: Callable[[Any], None]) -> Iterator[Any]:
    with closing(parts):
        for part in parts:
            hear(part)
            yield part


async def _arelay(parts: Any, hear: Callable[[Any], None]) -> AsyncIterator[Any]:
    async with aclosing(parts):
        async for part in parts:
            hear(part)
            yield part


# OpenAI's, Anthropic's and Groq's SDKs. This is below what client instrumentors wrap, and every
# response and chunk passes it as plain data.


def _parsing(parse: Method) -> Method:
    def overheard(*args: Any, **kwargs: Any) -> Any:
        if (response := kwargs.get("response")) is not None:
            with suppress(Exception):
                _hear_from(response, kwargs["data"], response.url)
        return parse(*args, **kwargs)

    return overheard


# Google's SDK


def _generating(generate: Method) -> Method:
    def heard(result: Any) -> Any:
        if (hear := hearer()) is None:
            return result
        if inspect.isgenerator(result):
            return _relay(result, hear)
        if inspect.isasyncgen(result):
            return _arelay(result, hear)
        hear(result)
        return result

    async def overheard(*args: Any, **kwargs: Any) -> Any:
        return heard(await generate(*args, **kwargs))

    if inspect.iscoroutinefunction(generate):
        return overheard
    return lambda *args, **kwargs: heard(generate(*args, **kwargs))


# Bedrock


def _calling_aws(send: Method) -> Method:
    def overheard(client: Any, operation_name: str, *args: Any, **kwargs: Any) -> Any:
        response = send(client, operation_name, *args, **kwargs)
        if operation_name in ("Converse", "ConverseStream") and (hear := hearer()) is not None:
            if (stream := response.get("stream")) is None:
                hear(response)
            elif parse := peek(stream, "_parse_event", "a stream's tier or cache lifetimes"):
                stream._parse_event = partial(_parse_and_hear, parse, hear)
        return response

    return overheard


def _parse_and_hear(parse: Method, hear: Hearer, event: Any) -> Any:
    hear(parsed := parse(event))
    return parsed


def _decoding_converse(decode: Method) -> Method:
    """LiteLLM has its own reader of Bedrock's binary streams."""

    def overheard(decoder: Any, chunk_data: Any, *args: Any, **kwargs: Any) -> Any:
        _hear_from(decoder, {"metadata": chunk_data})
        return decode(decoder, chunk_data, *args, **kwargs)

    return overheard


# Any other client that uses httpx, such as LiteLLM, Mistral's, Ollama's and OpenRouter's.


def _sending(send: Method) -> Method:
    def heard(response: Any, is_streamed: bool) -> Any:
        with suppress(Exception):
            if hearer() is not None and _is_from_a_model(response):
                _follow(response, is_streamed)
        return response

    async def overheard(*args: Any, **kwargs: Any) -> Any:
        return heard(await send(*args, **kwargs), kwargs.get("stream", False))

    if inspect.iscoroutinefunction(send):
        return overheard
    return lambda *args, **kwargs: heard(send(*args, **kwargs), kwargs.get("stream", False))


def _is_from_a_model(response: Any) -> bool:
    request = response.request
    is_heard_already = any(header in request.headers for header in _SDK_HEADERS)
    return (
        response.is_success and not is_heard_already and bool(_MODEL_PATH.search(request.url.path))
    )


def _follow(response: Any, is_streamed: bool) -> None:
    if (hear := hearer(_origin(response.url))) is None:
        return
    if not is_streamed:
        hear(json.loads(response.content))
        return
    body = _Body(hear, response.headers.get("content-type", "").startswith("application/json"))
    read, aread = response.iter_bytes, response.aiter_bytes
    response.iter_bytes = lambda *args, **kwargs: _relay(read(*args, **kwargs), body.take)
    response.aiter_bytes = lambda *args, **kwargs: _arelay(aread(*args, **kwargs), body.take)


class _Body:
    """Finds the JSON in a body as it arrives: all of it, or else each line."""

    def __init__(self, hear: Hearer, is_one_value: bool) -> None:
        self._hear, self._is_one_value, self._rest = hear, is_one_value, bytearray()

    def take(self, data: bytes) -> None:
        self._rest += data
        if self._is_one_value:
            lines = [self._rest] if data.rstrip().endswith(b"}") else []
        elif b"\n" in data:
            *lines, self._rest = self._rest.split(b"\n")
        else:
            return
        for line in lines:
            if (text := line.removeprefix(b"data:").lstrip()).startswith(b"{"):
                with suppress(ValueError, RecursionError):
                    self._hear(json.loads(text))


_STAINLESS: Final[Wraps] = {"BaseClient._process_response_data": _parsing}
_HTTPX: Final[Wraps] = {"Client.send": _sending, "AsyncClient.send": _sending}
_TAPS: Final[dict[str, Wraps]] = {
    "openai._base_client": _STAINLESS,
    "anthropic._base_client": _STAINLESS,
    "groq._base_client": _STAINLESS,
    "google.genai.models": {
        f"{kind}.generate_content{form}": _generating
        for kind in ("Models", "AsyncModels")
        for form in ("", "_stream")
    },
    "botocore.client": {"BaseClient._make_api_call": _calling_aws},
    "litellm.llms.bedrock.chat.invoke_handler": {
        "AWSEventStreamDecoder.converse_chunk_parser": _decoding_converse
    },
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
}
