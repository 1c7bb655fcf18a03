"""Estimates the size of spans and log records, in memory ("held") and in OTLP ("encoded")."""

from __future__ import annotations

from collections.abc import Mapping
from sys import getsizeof
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

_ENCODED_OVERHEAD = 512  # ids, times, scope
_HELD_OVERHEAD = 2_048  # the SDK's objects
_HELD_PART_OVERHEAD = 512  # The SDK's objects for an event or a link.
_HELD_ENTRY_OVERHEAD = 128  # An attribute's key, its dict entry, and a small value.
_FLAT = frozenset({str, int, float, bool, bytes, type(None)})


def held_span(span: ReadableSpan) -> int:
    """Runs on the agent's thread, so it scans no text. Shared objects count in each span."""
    size = _HELD_OVERHEAD + getsizeof(span.name) + len(span.status.description or "")
    size += _held_attributes(span.attributes)
    for part in (*span.events, *span.links):
        size += _HELD_PART_OVERHEAD + _held_attributes(part.attributes)  # type: ignore[attr-defined]
    return size


def held_log(entry: Any) -> int:
    return _HELD_OVERHEAD + _held(entry.body) + _held_attributes(entry.attributes)


def encoded_span(span: ReadableSpan) -> int:
    size = _ENCODED_OVERHEAD + _encoded(span.name) + _encoded(span.status.description)
    for part in (span, *span.events, *span.links):
        size += _ENCODED_OVERHEAD + _encoded(part.attributes)  # type: ignore[attr-defined]
    return size


def encoded_log(entry: Any) -> int:
    return 2 * _ENCODED_OVERHEAD + _encoded(entry.body) + _encoded(entry.attributes)


def _held_attributes(attributes: Any) -> int:
    if not hasattr(attributes, "copy"):
        return _held(attributes)
    copied = attributes.copy()  # The SDK's own mappings are slow to walk.
    size = _HELD_ENTRY_OVERHEAD * len(copied)
    for value in copied.values():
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


def _encoded(value: object) -> int:
    """An upper bound on the value's size in OTLP, far cheaper than encoding it."""
    if isinstance(value, str):
        return 16 + (len(value) if value.isascii() else len(value.encode(errors="replace")))
    if value is None or isinstance(value, int | float):
        return 24
    if isinstance(value, bytes):
        return 16 + len(value)
    if isinstance(value, Mapping):
        return 16 + sum(_encoded(key) + _encoded(item) for key, item in value.items())
    return 16 + sum(map(_encoded, value)) if isinstance(value, list | tuple) else 16
