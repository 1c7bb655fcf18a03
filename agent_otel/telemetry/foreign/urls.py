"""Cleans URL attributes, whose query or path can carry a prompt or a tool's arguments."""

import re
from typing import Any, Final
from urllib.parse import unquote_plus

from agent_otel.telemetry.foreign.position import Position
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.content import Content

_QUERY: Final = "url.query"
KEYS: Final = frozenset(
    {
        _QUERY,
        "url.full",
        "url.original",
        "url.path",
        "http.url",
        "http.target",
        "http.path",
        "http.request.header.referer",
        "http.response.header.location",
    }
)

# The conventions' word for a value that is taken out of a URL.
_WITHHELD: Final = "REDACTED"
_PARTS: Final = re.compile(r"(\w+://[^/?#]*)?([^?#]*)(?:\?([^#]*))?.*", re.S)
_PARAMETER: Final = re.compile("[{<:*]")
_ID: Final = re.compile(r"\d{1,9}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.I)
_NAMED_VALUE: Final = re.compile(r"([\w.\[\]-]{1,40})=.+", re.S | re.A)


def cleaned(key: str, value: Any, content: Content, route: object, position: Position) -> Any:
    """Redacts a URL. With content off, removes query values and path parts that may be content."""
    if isinstance(value, list | tuple):
        return [cleaned(key, each, content, route, position) for each in value]
    url = sanitise.as_text(value)
    if content.enabled:
        decoded = unquote_plus(url)
        redacted = content.text(decoded)
        return content.text(url) if redacted == decoded != url else redacted
    if key == _QUERY:
        return sanitise.text(_names_only(url))
    origin, path, query = _PARTS.fullmatch(url).groups("")  # type: ignore[union-attr]
    kept = re.sub("//.*@", "//", origin) + _safe_path(path, route, position)
    return sanitise.text(f"{kept}?{_names_only(query)}" if query else kept)


def _names_only(query: str) -> str:
    fields = (_NAMED_VALUE.fullmatch(field) for field in query.split("&") if field)
    return "&".join(f"{field[1]}={_WITHHELD}" if field else _WITHHELD for field in fields)


def _safe_path(path: str, route: object, position: Position) -> str:
    """Replaces a path with its route, unless no agent is involved and its parameters are ids."""
    if not isinstance(route, str):
        return f"/{_WITHHELD}" if position.is_inside and path.strip("/") else path
    if not _PARAMETER.search(route):
        return path
    given = set(path.split("/")).difference(route.split("/"))
    is_apart = not (position.is_inside or position.holds_operation)
    return path if is_apart and all(map(_ID.fullmatch, given)) else route
