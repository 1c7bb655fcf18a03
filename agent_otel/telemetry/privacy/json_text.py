"""Structured values as JSON text, for back ends and SDKs that take no other form."""

import json
from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk import version


class JsonText(str):
    """Text that we made from a value that is already redacted and cut."""

    __slots__ = ()


def is_needed() -> bool:
    """Before 1.45 the SDK drops a span attribute that is a map, or a list of maps."""
    major, minor = version.__version__.split(".")[:2]
    return (int(major), int(minor)) < (1, 45)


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
