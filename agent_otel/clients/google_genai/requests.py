"""Translates one request for an answer or for embeddings, and its response."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import closing, suppress
from inspect import isgenerator
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from google.genai import types
from google.genai.models import AsyncModels
from pydantic import BaseModel, TypeAdapter

from ...kit import (
    EmbeddingCall,
    HookError,
    ModelCall,
    ProviderCall,
    Reading,
    Request,
    Response,
    ResponseFormat,
    field,
    request_attributes,
    server_attributes,
    set_prompt_parts,
    text_of,
)


def api_of(owner: Any) -> Any:
    """The API client behind a client, one of its modules or a chat."""
    owner = getattr(owner, "_modules", owner)
    return getattr(owner, "_api_client", owner)


def provider_of(owner: Any) -> str:
    return "gcp.vertex_ai" if getattr(api_of(owner), "vertexai", False) else "gcp.gemini"


def generation(
    is_stream: bool, call: Callable[..., Any], models: Any, /, is_lazy: bool = False, **given: Any
) -> Request:
    """`is_lazy` is for a stream that its reader has yet to ask for."""
    config = given.get("config")
    op = ModelCall(given.get("model"), provider_of(models), given.get("contents"))
    op.attributes["gen_ai.operation.name"] = "generate_content"
    tools = [_definition(tool) for tool in tools_in(config)]
    set_prompt_parts(op, field(config, "system_instruction", "systemInstruction"), tools or None)
    _add_details(op, models, config)

    def send(op: ModelCall) -> Any:
        result = call(models, **_with_contents(given, op.messages))
        # The sync stream makes its request at the first read, which `around` hooks must wrap.
        if isgenerator(result) and not is_lazy:
            return _resumed(list(islice(result, 1)), result)
        return result

    is_async = isinstance(models, AsyncModels)
    return Request(op, send, _Stream(is_async) if is_stream else Answer())


def embedding(call: Callable[..., Any], models: Any, /, **given: Any) -> Request:
    op = EmbeddingCall(given.get("model"), provider_of(models), given.get("contents"))
    _add_details(op, models, given.get("config"))
    return Request(op, lambda op: call(models, **_with_contents(given, op.input)), _Vectors())


def tools_in(config: Any) -> list[Any]:
    tools = field(config, "tools")
    return list(tools) if isinstance(tools, list | tuple) else []


def _definition(tool: Any) -> Any:
    if not callable(tool):
        return tool
    declaration = {"name": getattr(tool, "__name__", None), "description": tool.__doc__}
    return {"function_declarations": [declaration]}


def _with_contents(given: dict[str, Any], contents: Any) -> dict[str, Any]:
    return given if contents is given.get("contents") else {**given, "contents": contents}


def _add_details(op: ProviderCall, models: Any, config: Any) -> None:
    settings = config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    op.attributes |= request_attributes(settings)
    address = field(field(config, "http_options"), "base_url")
    address = address or field(field(api_of(models), "_http_options"), "base_url")
    with suppress(ValueError):  # The SDK reports a bad address.
        url = urlsplit(address or "")
        op.attributes |= server_attributes(url.scheme, url.hostname, url.port)


def _resumed(read: list[Any], rest: Any) -> Iterator[Any]:
    with closing(rest):
        yield from read
        yield from rest


class Answer(ResponseFormat[Any]):
    def follow(self, result: Any, response: Response) -> Any:
        response.read(_raw(result) or result)
        return result

    def read(self, op: Any, result: Any) -> Reading:
        return Reading(text_of(raw) if (raw := _raw(result)) else result)

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if isinstance(output, types.GenerateContentResponse):
            return output
        if not isinstance(output, str):
            raise HookError("a hook must give Gemini's caller text or a GenerateContentResponse")
        if _raw(original):
            raise HookError("a hook cannot rewrite a raw HTTP response with text")
        content = types.Content(role="model", parts=[types.Part(text=output)])
        candidate = types.Candidate(content=content, finish_reason=types.FinishReason.STOP)
        changes = {"candidates": [candidate], "parsed": _parsed(output, field(original, "parsed"))}
        return (original or types.GenerateContentResponse()).model_copy(update=changes)


class _Stream(ResponseFormat[Any]):
    def __init__(self, is_async: bool) -> None:
        self._is_async = is_async

    def follow(self, result: Any, response: Response) -> Any:
        stream = response.arelay(result) if self._is_async else response.relay(result)
        response.keep_open(stream)
        return stream

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if hasattr(output, "__anext__" if self._is_async else "__next__"):
            return output
        chunks = [Answer().write(op, output, None)]
        return _as_async(chunks) if self._is_async else (chunk for chunk in chunks)


class _Vectors(ResponseFormat[Any]):
    def follow(self, result: Any, response: Response) -> Any:
        tokens = field(field(result, "usage_metadata"), "prompt_token_count")
        counts = [field(each.statistics, "token_count") for each in result.embeddings or ()]
        if tokens is not None:
            response.read({"usage_metadata": result.usage_metadata})
        elif counts and None not in counts:
            response.read({"usage": {"input_tokens": int(sum(counts))}})
        return result


async def _as_async(chunks: list[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk


def _raw(result: Any) -> Any:
    """With `should_return_http_response`, the SDK leaves the answer as JSON."""
    body = field(field(result, "sdk_http_response"), "body")
    return json.loads(body) if body and not result.candidates else None


def _parsed(text: str, earlier: Any) -> Any:
    """`parsed` for a rewritten answer. It must not keep what the hook removed."""
    with suppress(TypeError, ValueError):
        if isinstance(earlier, list) and earlier and isinstance(earlier[0], BaseModel):
            return [type(earlier[0]).model_validate(each) for each in json.loads(text)]
        if earlier is not None:
            return TypeAdapter(type(earlier)).validate_json(text)
    return None
