"""Temporal's plugin runs a copy of each agent, whose model is a stub that starts an activity."""

from __future__ import annotations

from typing import Any

from ...kit import peek


def is_stub(model: Any) -> bool:
    return type(model).__module__.startswith("temporalio.")


def as_written(agent: Any) -> Any:
    """The agent that the plugin made `agent` from, else `agent`."""
    if is_stub(getattr(agent, "model", None)):
        source = peek(agent.model, "agent", "the agent that a workflow was given")
        # A clone shares the stub, and may be another agent altogether.
        if source is not None and source.name == agent.name:
            return source
    return agent
