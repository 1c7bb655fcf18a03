"""Makes the body of an in-process MCP tool run inside its tool call, and so under its guards."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final

from mcp.server import Server

from ...core.internal import Tracker, context
from ...kit import (
    Feature,
    Patches,
    Route,
    Seam,
    ToolCall,
    entered,
    field,
)

_CALL_ID: Final = "claudecode/toolUseId"  # In a request's `_meta`.

_is_muted: Final = ContextVar("mcp_is_muted", default=False)
_calls: Final[ContextVar[Tracker[ToolCall] | None]] = ContextVar("calls", default=None)


def features() -> list[Feature]:
    middleware = Route([Seam("mcp.server.context:ServerMiddleware")], install=_mute_spans)
    request = Seam("mcp.server.lowlevel:Server._handle_request", _wrap_request, ("req",))
    errors = Seam("claude_agent_sdk:_tool_error_result", _wrap_tool_error)
    return [
        Feature("the nesting of an in-process tool's spans", [middleware, Route([request])]),
        Feature("the class of a tool's exception", [Route([errors])]),
    ]


def call_id(request: dict[str, Any]) -> str | None:
    """The tool call that an `mcp_message` control request is for."""
    found: str | None = field(field(field(request.get("message"), "params"), "_meta"), _CALL_ID)
    return found


def enter(calls: Tracker[ToolCall], request: dict[str, Any], is_muted: bool) -> Callable[[], None]:
    """Set the context for a request's task. Returns the function that restores it."""
    outside, muted, tracked = context.snapshot(), _is_muted.set(is_muted), _calls.set(calls)
    if (call := calls.get(call_id(request))) is not None:
        context.enter(call)

    def leave() -> None:
        context.swap_in(outside)
        _is_muted.reset(muted)
        _calls.reset(tracked)

    return leave


def _mute_spans(patches: Patches) -> None:
    """The class that makes a server's spans is private, but every new server has one listed."""
    for middleware in getattr(Server("agent-otel"), "middleware", ()):
        if "telemetry" in type(middleware).__name__.lower():
            patches.patch(type(middleware), "__call__", _wrap_spans)


def _wrap_request(original: Any) -> Any:
    """In mcp 1, a request is handled in the context in which the server was started."""

    async def handle_request(server: Any, message: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        key, calls = field(field(field(req, "params"), "meta"), _CALL_ID), _calls.get()
        if calls is not None and (call := calls.get(key)) is not None:
            context.enter(call)
        return await original(server, message, req, *args, **kwargs)

    return handle_request


def _wrap_spans(original: Any) -> Any:
    """In mcp 2, an in-process server makes a second tool span, and a trace per handshake."""

    async def trace_request(middleware: Any, request: Any, call_next: Any) -> Any:
        if not _is_muted.get():
            return await original(middleware, request, call_next)
        token = _is_muted.set(False)  # Not for other servers that the tool itself calls.
        try:
            return await call_next(request)
        finally:
            _is_muted.reset(token)

    return trace_request


def _wrap_tool_error(original: Any) -> Any:
    """Record a tool's exception at the point where the SDK turns it into text."""

    def tool_error_result(*args: Any, **kwargs: Any) -> Any:
        if isinstance(call := entered(), ToolCall) and (error := sys.exception()):
            call.fail(error)
        return original(*args, **kwargs)

    return tool_error_result
