"""Tools that OpenAI runs in the course of a model call."""

from __future__ import annotations

from typing import Any, Final

import agents

from ...kit import refuse_hosted

# Any other class, such as one that a later release adds, is taken to be hosted.
_LOCAL: Final = tuple(
    getattr(agents, name)
    for name in ("FunctionTool", "CustomTool", "ComputerTool", "LocalShellTool", "ApplyPatchTool")
    if hasattr(agents, name)
)


def refuse_hosted_tools(tools: Any) -> None:
    refuse_hosted([_described(tool) for tool in tools or () if not _is_local(tool)])


def _is_local(tool: Any) -> bool:
    return isinstance(tool, _LOCAL) or (isinstance(tool, agents.ShellTool) and bool(tool.executor))


def _described(tool: Any) -> Any:
    if isinstance(tool, agents.HostedMCPTool):
        return {**tool.tool_config, "type": "mcp"}
    if isinstance(tool, agents.ShellTool):
        return {"type": "hosted_shell", "name": tool.name}
    return {"type": tool.name}
