"""Mutes the two spans that mcp 2 makes for a tool call, where ours stand in their place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mcp.server import Server
from opentelemetry import context as otel_context

from ...core import internal
from ...kit import Attachment, Feature, Patches, Route, Seam, entered, field
from ...kit.muting import muted_spans
from . import in_flight, trace_meta
from .calls import CALL_TOOL


def features(attachment_for: Callable[[Any], Attachment | None]) -> list[Feature]:
    def wrap(original: Any) -> Any:
        async def trace_request(middleware: Any, request: Any, call_next: Any) -> Any:
            if request.method != CALL_TOOL or not _has_ours(attachment_for(middleware), request):
                return await original(middleware, request, call_next)
            # The spans of the user's own middleware belong in the caller's trace too.
            here = otel_context.get_current()
            token = otel_context.attach(
                here if entered() else trace_meta.continued(request.meta, here)
            )
            try:
                return await call_next(request)
            finally:
                otel_context.detach(token)

        return trace_request

    def install(patches: Patches) -> None:
        for middleware in middleware_of(Server("agent-otel")):
            patches.patch(type(middleware), "__call__", wrap)

    served = Route([Seam("mcp.server.context:ServerMiddleware")], install=install)
    sent = Route(muted_spans("mcp.shared._otel:_tracer", _is_sent_by_us))
    return [
        Feature("the muting of an MCP server's own tool spans", [served], only_if="mcp:Client"),
        Feature("the muting of an MCP client's own tool spans", [sent], only_if="mcp:Client"),
    ]


def middleware_of(server: Any) -> list[Any]:
    """The class that makes a server's spans is private, but every new server has one listed."""
    listed = getattr(server, "middleware", None)
    return [
        each
        for each in (listed if isinstance(listed, list) else ())
        if type(each).__module__.startswith("mcp.") and "Telemetry" in type(each).__name__
    ]


def _has_ours(attachment: Attachment | None, request: Any) -> bool:
    if attachment is not None:
        return attachment.spans is not False
    return field(request, "request") is None and _is_in_our_span()


def _is_sent_by_us(name: str) -> bool:
    return name.startswith(f"MCP send {CALL_TOOL}") and _is_in_our_span()


def _is_in_our_span() -> bool:
    sending = in_flight.here()
    if sending is None or sending.op is None or internal.telemetry_of(sending.op) is None:
        return False
    return internal.has_own_span(sending.op)
