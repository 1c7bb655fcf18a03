"""`converse` and `converse_stream`.

Usage is read from the raw JSON, because botocore drops the fields that are newer than it is.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Final

from ...kit import (
    HookError,
    ModelCall,
    Request,
    Response,
    ResponseFormat,
    field,
    peek,
    request_attributes,
    set_prompt_parts,
)
from . import streams
from .attempts import PROVIDER, Attempts

_UNBILLED: Final = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}


def request(parameters: dict[str, Any], attempts: Attempts, is_stream: bool) -> Request:
    messages, settings = parameters.get("messages"), parameters.get("inferenceConfig")
    call = ModelCall(parameters.get("modelId"), PROVIDER, messages)
    set_prompt_parts(call, parameters.get("system"), field(parameters.get("toolConfig"), "tools"))
    if isinstance(settings, Mapping):
        call.attributes |= request_attributes(settings)

    def send(op: ModelCall) -> Any:
        is_same = op.messages is messages
        return attempts.send(parameters if is_same else {**parameters, "messages": op.messages})

    return Request(call, send, _Stream() if is_stream else _Whole(attempts))


class _Whole(ResponseFormat[Any]):
    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts

    def follow(self, result: Any, response: Response) -> Any:
        body = self._attempts.body
        response.read({**result, **json.loads(body)} if isinstance(body, bytes) else result)
        return result

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if not isinstance(output, str):
            return _checked(output, "output")
        result = original or {"usage": dict(_UNBILLED), "metrics": {"latencyMs": 0}}
        reason = result.get("stopReason")
        return {
            **result,
            "output": {"message": {"role": "assistant", "content": [{"text": output}]}},
            "stopReason": "end_turn" if reason in (None, "tool_use") else reason,
        }


class _Stream(ResponseFormat[Any]):
    def follow(self, result: Any, response: Response) -> Any:
        stream, payload = result.get("stream"), None

        def parse_and_keep(raw: Any) -> Any:
            nonlocal payload
            payload = getattr(raw, "payload", None)
            return parse(raw)

        def parts_of(event: Any) -> list[Any]:
            is_bill = payload and "metadata" in event
            return [{"metadata": json.loads(payload or "")} if is_bill else event]

        streams.follow(stream, response, parts_of)
        if parse := peek(stream, "_parse_event", "a stream's tier or cache lifetimes"):
            stream._parse_event = parse_and_keep  # noqa: SLF001
        return result

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if not isinstance(output, str):
            return _checked(output, "stream")
        events = [
            {"messageStart": {"role": "assistant"}},
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": output}}},
            {"contentBlockStop": {"contentBlockIndex": 0}},
            {"messageStop": {"stopReason": "end_turn"}},
            {"metadata": {"usage": dict(_UNBILLED), "metrics": {"latencyMs": 0}}},
        ]
        return {**(original or {}), "stream": streams.of(events)}


def _checked(output: Any, key: str) -> Any:
    if not isinstance(output, Mapping) or key not in output:
        raise HookError(f"a hook must give Bedrock's caller text, or a response with {key!r}")
    return output
