"""What a session knows of its server. Only its HTTP transport has the address."""

from __future__ import annotations

from typing import Any, Final
from urllib.parse import urlsplit

from ...kit import Feature, Route, Seam, field, server_attributes
from .calls import SERVER_NAME

# By the id of the stream that a session writes to, for as long as the transport reads from it.
_transports: Final[dict[int, Any]] = {}


def attributes_of(session: Any, url: object = None) -> dict[str, Any]:
    stream = getattr(getattr(session, "_dispatcher", session), "_write_stream", None)
    transport = _transports.get(id(stream))
    version = field(session, "protocol_version") or field(transport, "protocol_version")
    found = {
        "mcp.protocol.version": version,
        "mcp.session.id": field(transport, "session_id"),
        SERVER_NAME: field(field(session, "server_info"), "name"),
    }
    attributes = {key: value for key, value in found.items() if isinstance(value, str)}
    if isinstance(url := field(transport, "url") or url, str):
        parts = urlsplit(url)
        attributes |= server_attributes(parts.scheme, parts.hostname, parts.port)
    return attributes


def _noting_transport(original: Any) -> Any:
    async def post_writer(transport: Any, *args: Any, **kwargs: Any) -> Any:
        key = id(kwargs.get("write_stream", args[3] if len(args) > 3 else transport))
        _transports[key] = transport
        try:
            return await original(transport, *args, **kwargs)
        finally:
            _transports.pop(key, None)

    return post_writer


_WRITER: Final = Seam(
    "mcp.client.streamable_http:StreamableHTTPTransport.post_writer",
    _noting_transport,
    ("write_stream",),
    is_undocumented=True,
)
FEATURE: Final = Feature("an MCP server's address", [Route([_WRITER])])
