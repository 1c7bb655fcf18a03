"""Reads responses in clients that have no adapter, since frameworks drop what prices depend on."""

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

from ..core.internal import ProviderCall, diagnostics, sandbox
from .attachment import AdapterState
from .bodies import JsonBody
from .parameters import server_attributes
from .patching import Patches, attach_lock
from .recorders import WANTS_RESPONSES, UsageRecorder, sending_call, usage_recorder

Method: TypeAlias = Callable[..., Any]
Wraps: TypeAlias = dict[str, Callable[[Method], Method]]

_MODEL_PATH: Final = re.compile(
    r"(/completions|/responses|/messages|/converse|/invoke|generatecontent|rawpredict"
    r"|/api/chat|/api/generate)$",
    re.IGNORECASE,
)
# Headers of the SDKs whose responses are read above httpx.
_SDK_HEADERS: Final = ("x-stainless-lang", "x-goog-api-client")

# By the object through which a response is read: that may go on outside its call's context.
_recorders: Final[WeakKeyDictionary[Any, UsageRecorder]] = WeakKeyDictionary()
_patched: Final[set[str]] = set()


def record_responses(call: ProviderCall, adapter: AdapterState) -> None:
    """Let what any client receives while `call` is sending set its usage, model and price."""
    call.state[WANTS_RESPONSES] = True
    watch(adapter)


def watch(adapter: AdapterState) -> None:
    for module in _WRAPS:
        if module not in _patched and module in sys.modules:
            with adapter.framework.contain, attach_lock:
                _patch(adapter.patches, module)


def _patch(patches: Patches, name: str) -> None:
    module = sys.modules[name]
    is_loading = getattr(getattr(module, "__spec__", None), "_initializing", False)
    # In Temporal's sandbox the module may be a copy, and the request is made elsewhere.
    if is_loading or name in _patched or not patches.is_active or sandbox.is_inside():
        return
    _patched.add(name)
    patches.on_undo(partial(_patched.discard, name))
    for path, wrap in _WRAPS[name].items():
        kind, _, method = path.partition(".")
        if hasattr(owner := getattr(module, kind, None), method):
            patches.patch(owner, method, wrap)
        else:
            diagnostics.warn_once(
                ("private", name, method),
                f"agent-otel: this release of {name} has no {path}, so a call's cost may miss "
                "its tier, its cache lifetimes and its tools' fees; upgrade agent-otel",
            )


def _record_usage(source: Any, part: Any, url: Any = None) -> None:
    with suppress(Exception):
        if (record := _recorders.get(source)) is None:
            if (record := usage_recorder(url and _origin(url))) is None:
                return
            _recorders[source] = record
        record(part)


def _origin(url: Any) -> str:
    return f"{url.scheme}://{url.host}"


def _relay(parts: Any, record: Callable[[Any], None]) -> Iterator[Any]:
    with closing(parts):
        for part in parts:
            record(part)
            yield part


async def _arelay(parts: Any, record: Callable[[Any], None]) -> AsyncIterator[Any]:
    async with aclosing(parts):
        async for part in parts:
            record(part)
            yield part


# Groq's SDK. Every response and chunk passes this as plain data.


def _parsing(parse: Method) -> Method:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (response := kwargs.get("response")) is not None:
            with suppress(Exception):
                _record_usage(response, kwargs["data"], response.url)
        return parse(*args, **kwargs)

    return wrapper


# LiteLLM


def _decoding_converse(decode: Method) -> Method:
    """LiteLLM has its own reader of Bedrock's binary streams."""

    def wrapper(decoder: Any, chunk_data: Any, *args: Any, **kwargs: Any) -> Any:
        _record_usage(decoder, {"metadata": chunk_data})
        return decode(decoder, chunk_data, *args, **kwargs)

    return wrapper


# Any other client that uses httpx, such as LiteLLM, Mistral's, Ollama's and OpenRouter's.


def _sending(send: Method) -> Method:
    def recorded(response: Any, is_streamed: bool) -> Any:
        with suppress(Exception):
            if usage_recorder() is not None and _is_for_a_model(request := response.request):
                _note_server(request.url)
                if response.is_success:
                    _follow(response, is_streamed)
        return response

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return recorded(await send(*args, **kwargs), kwargs.get("stream", False))

    if inspect.iscoroutinefunction(send):
        return wrapper
    return lambda *args, **kwargs: recorded(send(*args, **kwargs), kwargs.get("stream", False))


def _is_for_a_model(request: Any) -> bool:
    is_from_an_sdk = any(header in request.headers for header in _SDK_HEADERS)
    return not is_from_an_sdk and bool(_MODEL_PATH.search(request.url.path))


def _note_server(url: Any) -> None:
    if (call := sending_call()) is not None and "server.address" not in call.attributes:
        call.attributes.update(server_attributes(url.scheme, url.host, url.port))


def _follow(response: Any, is_streamed: bool) -> None:
    if (record := usage_recorder(_origin(response.url))) is None:
        return
    if not is_streamed:
        record(json.loads(response.content))
        return
    body = JsonBody(record, response.headers.get("content-type", "").startswith("application/json"))
    read, aread = response.iter_bytes, response.aiter_bytes
    response.iter_bytes = lambda *args, **kwargs: _relay(read(*args, **kwargs), body.take)
    response.aiter_bytes = lambda *args, **kwargs: _arelay(aread(*args, **kwargs), body.take)


_HTTPX: Final[Wraps] = {"Client.send": _sending, "AsyncClient.send": _sending}
_WRAPS: Final[dict[str, Wraps]] = {
    "groq._base_client": {"BaseClient._process_response_data": _parsing},
    "litellm.llms.bedrock.chat.invoke_handler": {
        "AWSEventStreamDecoder.converse_chunk_parser": _decoding_converse
    },
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
}
