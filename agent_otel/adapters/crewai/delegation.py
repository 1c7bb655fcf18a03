"""The tools that ask a coworker turn every failure into text, and report success."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from ...core.internal import ToolCall
from ..base import InvalidArguments
from ..patching import Seam
from .run import call_here, contain

_FAILURE: Final = "crewai.delegation"  # In the state of a call that delegates.


def seams() -> list[Seam]:
    tool = "crewai.tools.agent_tools.base_agent_tools:BaseAgentTool"
    return [Seam(f"{tool}._execute", _noting_coworker, ("agent_name",))]


def hidden_failure(call: ToolCall) -> Exception | None:
    failure: Exception | None = call.state.pop(_FAILURE, None)
    return failure


@contextmanager
def noting_failure() -> Iterator[None]:
    """Goes around a run, which may be a coworker's."""
    try:
        yield
    except Exception as error:
        if (call := call_here(ToolCall)) is not None and _FAILURE in call.state:
            call.state[_FAILURE] = error
        raise


def _noting_coworker(execute: Callable[..., Any]) -> Callable[..., Any]:
    def watched(tool: Any, agent_name: str | None, *args: Any, **options: Any) -> Any:
        if (call := call_here(ToolCall)) is not None:
            with contain:
                roles = {tool.sanitize_agent_name(agent.role) for agent in tool.agents}
                is_known = tool.sanitize_agent_name(agent_name) in roles
                call.state[_FAILURE] = None if is_known else InvalidArguments("no such coworker")
        return execute(tool, agent_name, *args, **options)

    return watched
