"""`invoke_model` and its stream, whose bodies are in the format of each model's maker."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from botocore.response import StreamingBody

from ...kit import (
    EmbeddingCall,
    HookError,
    ModelCall,
    Reading,
    Request,
    Response,
    ResponseFormat,
    field,
    request_attributes,
    set_prompt_parts,
)
from . import streams
from .attempts import PROVIDER, Attempts

_NOT_BY_TOKEN: Final = re.compile(r"stability\.|luma\.|nova-(canvas|reel)|titan-image|rerank")
_EMBEDDING_KEYS: Final = frozenset({"texts", "dimensions", "normalize", "embeddingConfig"})
_INPUTS: Final = ("messages", "prompt", "inputText", "texts")
_SETTINGS: Final = ("inferenceConfig", "textGenerationConfig")
# Where the makers put an answer's text, and what they put around it.
_TEXTS: Final = frozenset({"completion", "content", "generation", "outputText", "text"})
_HOLDERS: Final = frozenset(
    {"choices", "content", "contentBlockDelta", "delta", "generations"}
    | {"message", "output", "outputs", "results"}
)
# Converse's name for each count, with its header and its name in a stream's last chunk.
_COUNTS: Final = {
    "inputTokens": ("input", "inputTokenCount"),
    "outputTokens": ("output", "outputTokenCount"),
    "cacheReadInputTokens": ("cache-read-input", "cacheReadInputTokenCount"),
    "cacheWriteInputTokens": ("cache-write-input", "cacheWriteInputTokenCount"),
}


def is_unread(parameters: dict[str, Any]) -> bool:
    """Whether the model makes images or videos, or ranks documents."""
    return bool(_NOT_BY_TOKEN.search(str(parameters.get("modelId"))))


def body_of(parameters: dict[str, Any]) -> dict[str, Any] | None:
    """None if it is no JSON object, or if reading would use it up."""
    given: Any = parameters.get("body")
    with suppress(AttributeError, OSError, TypeError, ValueError):
        if hasattr(given, "read"):
            file = given
            file.seek(start := file.tell())
            given = file.read()
            file.seek(start)
        if isinstance(body := json.loads(given), dict):
            return body
    return None


def request(
    parameters: dict[str, Any], body: dict[str, Any], attempts: Attempts, is_stream: bool
) -> Request:
    model, key = parameters.get("modelId"), next((key for key in _INPUTS if key in body), None)
    given = body if key is None else body[key]

    def send(op: Any) -> Any:
        wanted = op.messages if isinstance(op, ModelCall) else op.input
        sent = body_of(parameters) or {}  # Parsed again, to notice an edit in place.
        rewritten = wanted if key is None else {**sent, key: wanted}
        is_same = rewritten == sent
        return attempts.send(
            parameters if is_same else parameters | {"body": json.dumps(rewritten)}
        )

    attributes = request_attributes(body)
    if "embed" in str(model) or body.keys() & _EMBEDDING_KEYS:
        return Request(
            EmbeddingCall(model, PROVIDER, given, attributes=attributes), send, _Vector()
        )
    if isinstance(settings := field(body, *_SETTINGS), dict):
        attributes |= request_attributes(settings)
    call = ModelCall(model, PROVIDER, given, attributes=attributes)
    set_prompt_parts(call, body.get("system"), field(body.get("toolConfig") or body, "tools"))
    return Request(call, send, _Stream() if is_stream else _Whole())


class _Vector(ResponseFormat[Any]):
    def follow(self, result: Any, response: Response) -> Any:
        response.read(_from_headers(result))
        return result


class _Whole(ResponseFormat[Any]):
    """Hooks get the answer's text. The caller gets an unread body with the same bytes."""

    _data = b""

    def follow(self, result: Any, response: Response) -> Any:
        self._data = _buffer(result)
        answer, part = _parsed(self._data), _from_headers(result)
        if answer.get("type") == "message" and "usage" in answer:  # It has the cache's lifetimes.
            part["usage"] = {"inputTokens": 0, **answer["usage"]}
        response.read({**part, "id": answer.get("id"), "stop_reason": _reason(answer)})
        return result

    def read(self, op: Any, result: Any) -> Reading:
        answer = _parsed(self._data)
        is_known = answer.keys() & (_TEXTS | _HOLDERS)
        return Reading(_text(answer) if is_known else self._data.decode(errors="replace"))

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if isinstance(output, str):
            answer = _parsed(self._data) if original else {}
            if not (places := list(_places(answer))):
                raise HookError(
                    "a hook's text needs an answer of the model's to go into; give invoke_model "
                    "the whole body instead, as a dict"
                )
            for number, (holder, key) in enumerate(places):
                holder[key] = "" if number else output
            output = answer
        body = _body(json.dumps(output).encode())
        return {"contentType": "application/json", **(original or {}), "body": body}


class _Stream(ResponseFormat[Any]):
    def follow(self, result: Any, response: Response) -> Any:
        terms = _terms(result)
        streams.follow(result.get("body"), response, lambda event: _parts(event, terms))
        return result

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if not isinstance(output, dict) or "body" not in output:
            raise HookError("a hook must give this stream's caller a response with a 'body'")
        return output


def _parts(event: Any, terms: dict[str, Any]) -> Iterator[Any]:
    """Anthropic's events as they are, and other makers' as Converse would give them."""
    chunk = _parsed(field(event.get("chunk"), "bytes"))
    if str(chunk.get("type")).startswith(("message_", "content_block_")):
        # The maker's name for the model does not tell a regional price from a global one.
        chunk.get("message", {}).pop("model", None)
        yield chunk
    else:
        yield {"contentBlockDelta": {"delta": {"text": _text(chunk)}}}
        if reason := _reason(chunk.get("messageStop") or chunk):
            yield {"messageStop": {"stopReason": reason}}
    if metrics := chunk.get("amazon-bedrock-invocationMetrics"):
        usage = {name: metrics.get(key) for name, (_, key) in _COUNTS.items()}
        yield {"metadata": {"usage": usage, **terms}}


def _from_headers(result: Any) -> dict[str, Any]:
    metadata = result.get("ResponseMetadata")
    headers = field(metadata, "HTTPHeaders") or {}
    usage = {
        name: int(count)
        for name, (header, _) in _COUNTS.items()
        if (count := headers.get(f"x-amzn-bedrock-{header}-token-count", "")).isdecimal()
    }
    return {"ResponseMetadata": metadata, "usage": usage or None, **_terms(result)}


def _terms(result: Any) -> dict[str, Any]:
    return {
        "serviceTier": {"type": result.get("serviceTier")},
        "performanceConfig": {"latency": result.get("performanceConfigLatency")},
    }


def _reason(answer: dict[str, Any]) -> Any:
    choice = next(iter(field(answer, "choices", "outputs", "results") or ()), answer)
    return field(choice, "stop_reason", "stopReason", "finish_reason", "completionReason")


def _text(answer: dict[str, Any]) -> str:
    return "".join(holder[key] for holder, key in _places(answer))


def _places(value: Any) -> Iterator[tuple[dict[str, Any], str]]:
    for holder in value if isinstance(value, list) else [value]:
        for key, inner in holder.items() if isinstance(holder, dict) else ():
            if key in _TEXTS and isinstance(inner, str):
                yield holder, key
            elif key in _HOLDERS:
                yield from _places(inner)


def _parsed(data: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def _buffer(result: Any) -> bytes:
    """Read the body, and put in its place one that gives the same bytes, or the same error."""
    if not isinstance(body := result.get("body"), StreamingBody):  # A test's stub.
        return b""
    try:
        data: bytes = body.read()
    except Exception as error:
        result["body"] = StreamingBody(_Broken(error), None)
        return b""
    result["body"] = _body(data)
    return data


def _body(data: bytes) -> Any:
    body = StreamingBody(io.BytesIO(data), len(data))
    body.set_socket_timeout = lambda timeout: None  # botocore's raises where there is no socket.
    return body


class _Broken(io.RawIOBase):
    def __init__(self, error: Exception) -> None:
        self._error = error

    def readinto(self, buffer: Any) -> int:
        raise self._error

    def read(self, size: int | None = -1) -> bytes:
        raise self._error
