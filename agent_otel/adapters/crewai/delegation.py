"""The tools that ask a coworker turn every failure into text, and report success."""

from __future__ import annotations

from typing import Any, Final

from ...core import internal
from ...kit import Feature, InvalidArguments, Operation, Route, Run, Seam, ToolCall, outcomes
from .run import Method, call_here, contain

_FAILURE: Final = "crewai.delegation"  # In the state of a call that delegates.


def feature() -> Feature:
    tool = "crewai.tools.agent_tools.base_agent_tools:BaseAgentTool"
    seam = Seam(f"{tool}._execute", _noting_coworker, ("agent_name",))
    return Feature("failed delegations as tool failures", [Route([seam])])


def hidden_failure(call: ToolCall) -> Exception | None:
    failure: Exception | None = call.state.pop(_FAILURE, None)
    return failure


def follow(run: Run) -> None:
    """If `run` is a coworker's, its exception becomes the failure of the call that delegated."""
    if (call := call_here(ToolCall)) is None or _FAILURE not in call.state:
        return

    def note_failure(run: Operation) -> None:
        is_at_limit = outcomes.decider(run.error) == outcomes.STEP_LIMIT  # It has still answered.
        if isinstance(run.error, Exception) and not is_at_limit:
            call.state[_FAILURE] = run.error

    internal.at_end(run, note_failure)


def _noting_coworker(execute: Method) -> Method:
    def wrapper(tool: Any, agent_name: str | None, *args: Any, **options: Any) -> Any:
        if (call := call_here(ToolCall)) is not None:
            with contain:
                roles = {tool.sanitize_agent_name(agent.role) for agent in tool.agents}
                is_known = tool.sanitize_agent_name(agent_name) in roles
                call.state[_FAILURE] = None if is_known else InvalidArguments("no such coworker")
        return execute(tool, agent_name, *args, **options)

    return wrapper
