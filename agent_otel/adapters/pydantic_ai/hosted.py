"""Native tools, which the provider runs during a model call. Older releases say "builtin"."""

from __future__ import annotations

from typing import Any

from ...kit import field, refuse_hosted


def refuse_native_tools(models: list[Any], settings: Any, parameters: Any) -> None:
    """Pydantic AI leaves out one that none of `models` supports, or replaces it by a local tool."""
    offered = field(parameters, "native_tools", "builtin_tools")
    sent = [tool for tool in offered if any(_supports(model, tool) for model in models)]
    raw = field(settings, "openai_native_tools", "openai_builtin_tools")
    refuse_hosted(list(map(_described, sent)), raw)


def _described(tool: Any) -> dict[str, Any]:
    return {"type": tool.kind, "allowed_tools": field(tool, "allowed_tools")}


def _supports(model: Any, tool: Any) -> bool:
    supported = field(model.profile, "supported_native_tools", "supported_builtin_tools")
    return supported is None or isinstance(tool, tuple(supported))
