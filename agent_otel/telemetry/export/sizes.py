"""Estimates the memory that a span or a log record holds while it waits for export."""

from __future__ import annotations

from collections.abc import Mapping
from sys import getsizeof
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from agent_otel.telemetry import sdk_compat

_HELD_OVERHEAD = 2_048  # the SDK's objects
_HELD_PART_OVERHEAD = 512  # The SDK's objects for an event or a link.
_HELD_ENTRY_OVERHEAD = 128  # An attribute's key, its dict entry, and a small value.
_FLAT = frozenset({str, int, float, bool, bytes, type(None)})


def held_span(span: ReadableSpan) -> int:
    """Runs on the agent's thread, so it scans no text. Shared objects count in each span."""
    attributes, events, links = sdk_compat.parts_of(span)
    size = _HELD_OVERHEAD + getsizeof(span.name) + len(span.status.description or "")
    size += _held_attributes(attributes)
    for part in (*events, *links):
        size += _HELD_PART_OVERHEAD + _held_attributes(sdk_compat.plain(part.attributes))
    return size


def held_log(attributes: Any) -> int:
    return _HELD_PART_OVERHEAD + _held_attributes(attributes)


def _held_attributes(attributes: Mapping[str, Any]) -> int:
    size = _HELD_ENTRY_OVERHEAD * len(attributes)
    for value in attributes.values():
        if type(value) is str and value.isascii():
            size += len(value)
        elif type(value) is not int and type(value) is not float:
            size += _held(value)
    return size


def _held(value: object) -> int:
    size, waiting, seen = 0, [value], set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        size += getsizeof(value)
        if isinstance(value, dict | Mapping):
            inside: Any = (*value, *value.values())
        elif isinstance(value, list | tuple):
            inside = value
        else:
            continue
        for item in inside:
            if type(item) in _FLAT:
                size += getsizeof(item)
            else:
                waiting.append(item)
    return size
