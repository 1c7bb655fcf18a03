"""Tools that the provider runs within a model call, where no guard can stand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Final

from ..core.internal import ToolCall, field, refuse_unseen

# OpenAI's and Anthropic's types that come back to the agent as calls, or only find definitions.
_NOT_HOSTED: Final = (
    "apply_patch",
    "bash",
    "computer",
    "custom",
    "function",
    "local_shell",
    "memory",
    "namespace",
    "object",
    "text_editor",
    "tool_search",
)
# Gemini has a field for each, instead of a type.
_GEMINI: Final = (
    "code_execution",
    "enterprise_web_search",
    "file_search",
    "google_maps",
    "google_search",
    "google_search_retrieval",
    "retrieval",
    "url_context",
)
_VERSION: Final = re.compile(r"_(preview|\d).*")


def refuse_hosted(*offers: Any) -> None:
    """Call this before a request that offers these lists of tools, in their provider's format."""
    for tools in offers:
        for tool in tools if isinstance(tools, list | tuple) else ():
            for name in _hosted_names(tool):
                if name is None:
                    refuse_unseen("the tools of an MCP server that the provider calls", ToolCall)
                else:
                    refuse_unseen(f"the tool {name!r}, which the provider runs", _call(name))


def _call(name: str) -> ToolCall:
    call = ToolCall(name)
    del call.args  # They are unknown, so a predicate that reads them must count as selecting.
    return call


def _hosted_names(tool: Any) -> Iterator[str | None]:
    """Each name that a guard might know it by. None stands for any name."""
    kind = field(tool, "type")
    if not isinstance(kind, str):
        yield from (name for name in _GEMINI if field(tool, name) is not None)
        if isinstance(name := field(field(tool, "systemTool"), "name"), str):  # Bedrock
            yield name
        if field(tool, "mcp_servers"):
            yield None
    elif kind.startswith("mcp"):
        allowed = field(tool, "allowed_tools")
        names = allowed if isinstance(allowed, list) else field(allowed, "tool_names")
        yield from names or [None]
    elif kind == "shell":
        if str(field(field(tool, "environment"), "type")).startswith("container"):
            yield kind
    elif not kind.startswith(_NOT_HOSTED):
        name = field(tool, "name") or kind
        yield from dict.fromkeys([name, _VERSION.sub("", name)])
