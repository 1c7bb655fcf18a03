"""The state of one run of a Colony agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from polymathera.colony.agents.models import AgentState

from ...kit import ActiveRun, Adapter, Halt, add_metadata, peek, set_pause_key, set_resume_key
from ..frameworks import COLONY

BASE: Final = "polymathera.colony.agents.base"
POLICIES: Final = "polymathera.colony.agents.patterns.actions.policies"

TRACE_CONTEXT: Final = "agent_otel.trace_context"  # In a child's `metadata.parameters`.
PROPAGATOR: Final = TraceContextTextMapPropagator()

Proceed = Callable[[], Awaitable[Any]]


class ColonyRun(ActiveRun):
    carrier = Halt  # A policy turns an `Exception` into a failed iteration, and goes on.
    defers_tool_errors = True
    calls_models_here = False


def begin_run(adapter: Adapter[ColonyRun], agent: Any) -> ColonyRun | None:
    # The agent's id and its role differ from one agent to the next, so they are unfit for a label.
    name = type(agent).__name__ if agent.agent_type == "general" else str(agent.agent_type)
    if (active := adapter.begin_run(agent, name)) is not None:
        with active.contain:
            run, metadata = active.run, agent.metadata
            run.input = list(metadata.goals)
            add_metadata(run, metadata.parameters)
            run.session_id = None if metadata.session_id == "default" else metadata.session_id
            run.attributes["agent_otel.colony.agent_id"] = agent.agent_id
            set_pause_key(run, (COLONY, agent.agent_id))
            set_resume_key(run, (COLONY, predecessor(agent)))
    return active


def predecessor(agent: Any) -> str | None:
    """The id of the suspended agent that this one resumes."""
    metadata = agent.metadata
    found: str | None = metadata.suspended_agent_id or metadata.parameters.get("suspended_agent_id")
    return found


def is_stopping(agent: Any) -> bool:
    is_stopped = agent.state == AgentState.STOPPED
    return bool(peek(agent, "_stop_requested", "a stop by the agent's manager", is_stopped))


def first_argument(invocation: Any, name: str) -> Any:
    return invocation.args[0] if invocation.args else invocation.kwargs.get(name)
