"""Structured values as JSON text, for back ends and SDKs that take no other form."""

import json
from collections.abc import Mapping
from typing import Any


class Cleared(str):
    """Text of ours that holds no content, or only what the user has opted in to."""

    __slots__ = ()


class JsonText(Cleared):
    """JSON that we made from a value that is already redacted and cut, so needs no second pass."""

    __slots__ = ()


def flattened(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: JsonText(dumped(value)) if _is_structured(value) else value
        for key, value in attributes.items()
    }


def dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _is_structured(value: object) -> bool:
    if not isinstance(value, list):
        return isinstance(value, dict)
    kinds = set(map(type, value))
    return len(kinds) != 1 or not kinds <= {str, int, float, bool}
