"""Finds the way between a low-level server, the high-level one that owns it, and its tools."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...kit import ConfigError
from .. import MCP


def is_high_level(target: object) -> bool:
    return any(
        kind.__name__ in ("FastMCP", "MCPServer") and kind.__module__.startswith("mcp.")
        for kind in type(target).__mro__
    )


def low_level(server: object) -> Any:
    for name in ("_lowlevel_server", "_mcp_server"):
        if (found := getattr(server, name, None)) is not None:
            return found
    raise ConfigError(
        f"{MCP.release()} hides the low-level server of a {type(server).__name__}: "
        "call instrument() with no target, or upgrade agent-otel"
    )


def owner_of(handler: Any) -> Any:
    """The high-level server whose method `handler` is, or, in mcp 1, calls."""
    handler = handler.func if isinstance(handler, partial) else handler
    with suppress(TypeError, ValueError):
        if not inspect.ismethod(handler):
            handler = inspect.getclosurevars(handler).nonlocals.get("func")
    owner = getattr(handler, "__self__", None)
    return owner if is_high_level(owner) else None


def function_of(owner: Any, name: str) -> Callable[..., Any] | None:
    tools = getattr(owner, "_tool_manager", None)
    return None if tools is None else getattr(tools.get_tool(name), "fn", None)
