"""Native tools, which the provider runs in the course of a model call."""

from __future__ import annotations

from typing import Any

from pydantic_ai.native_tools import MCPServerTool

from ...kit import (
    refuse_hosted,
)


def refuse_native_tools(models: list[Any], settings: Any, parameters: Any) -> None:
    """One that no model of `models` supports is left out, or replaced by a local tool."""
    sent = [t for t in parameters.native_tools if any(_supports(model, t) for model in models)]
    refuse_hosted(list(map(_described, sent)), (settings or {}).get("openai_native_tools"))


def _described(tool: Any) -> dict[str, Any]:
    if isinstance(tool, MCPServerTool):
        return {"type": "mcp", "allowed_tools": tool.allowed_tools}
    return {"type": tool.kind}


def _supports(model: Any, tool: Any) -> bool:
    supported = model.profile.get("supported_native_tools")
    return supported is None or isinstance(tool, tuple(supported))
