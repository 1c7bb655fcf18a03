"""The manager's loop over an agent is a `Run`, and so is each call made outside it."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Final

from opentelemetry import context as otel_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from polymathera.colony.agents.base import Agent
from polymathera.colony.agents.models import AgentState
from polymathera.colony.agents.patterns.hooks import ErrorMode, HookType, Pointcut

from ...core import internal
from ...core.internal import Run, outcomes
from ..frameworks import COLONY
from ..patching import Seam
from ..private import peek
from ..session import Session, carried
from ..session_adapter import SessionAdapter
from . import calls
from .calls import Proceed

TRACE_CONTEXT: Final = "agent_otel.trace_context"  # In a child's `metadata.parameters`.
PROPAGATOR: Final = TraceContextTextMapPropagator()

BASE: Final = "polymathera.colony.agents.base"


def seams(adapter: SessionAdapter) -> list[Seam]:
    hooking = partial(_hooking, adapter)
    return [
        # No hook brackets the loop: `stop` is skipped on failure, cancellation and the limit.
        Seam(f"{BASE}:AgentManagerBase._run_agent_loop", partial(_looping, adapter), ("agent",)),
        Seam(f"{BASE}:Agent.run_step", hooking),
        Seam(f"{BASE}:Agent.infer", hooking),
        Seam(f"{calls.POLICIES}:ActionDispatcher.dispatch", hooking),
    ]


def register_hooks(adapter: SessionAdapter, agent: Any) -> Callable[[], object]:
    """Return the way to take them off again."""
    handlers = {
        "*.run_step": _step,
        "*.infer": calls.model_call,
        "ActionDispatcher.dispatch": calls.tool_call,
    }
    # In its other error modes, Colony takes the method's exception for ours and calls it again.
    ids = [
        agent.hooks.register(
            Pointcut.pattern(pattern),
            _hook(adapter, agent, handler),
            HookType.AROUND,
            sys.maxsize,
            ErrorMode.FAIL_FAST,
        )
        for pattern, handler in handlers.items()
    ]
    return lambda: [agent.hooks.unregister(id) for id in ids]


@contextmanager
def _hooked(adapter: SessionAdapter, agent: Any) -> Iterator[None]:
    """An agent that was not itself passed to `instrument` has our hooks only while it is in use."""
    lacks_hooks = isinstance(agent, Agent) and adapter.own_attachment(agent) is None
    is_watched = lacks_hooks and adapter.attachment_for(agent) is not None
    unregister = register_hooks(adapter, agent) if is_watched else None
    try:
        yield
    finally:
        if unregister is not None:
            unregister()


def _hooking(adapter: SessionAdapter, method: Any) -> Any:
    async def hooked(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _hooked(adapter, owner if isinstance(owner, Agent) else owner.agent):
            return await method(owner, *args, **kwargs)

    return hooked


def _hook(
    adapter: SessionAdapter, agent: Any, handler: Callable[..., Awaitable[Any]]
) -> Callable[..., Awaitable[Any]]:
    async def around(invocation: Any, proceed: Proceed) -> Any:
        if invocation.metadata.setdefault("agent_otel", around) is not around:
            return await proceed()  # The agent was instrumented while it was already watched.
        if (session := adapter.session()) is not None and session.agent is agent:
            return await handler(session, invocation, proceed)
        # Outside the manager's loop, each call is a run, so that the agent's guards still hold.
        if (own := _new_session(adapter, agent)) is None:
            return await proceed()
        results = []

        async def body(run: Run) -> None:
            results.append(await handler(own, invocation, proceed))

        await own.perform(body)
        return results[-1] if results else None

    return around


def _new_session(adapter: SessionAdapter, agent: Any) -> Session | None:
    with adapter.contain:
        if (session := adapter.new_session(agent)) is not None:
            run, metadata = session.run, agent.metadata
            run.input = list(metadata.goals)
            run.session_id = None if metadata.session_id == "default" else metadata.session_id
            run.attributes["agent_otel.colony.agent_id"] = agent.agent_id
            run._pauses_as, run._resumes = (COLONY, agent.agent_id), (COLONY, predecessor(agent))
        return session
    return None


def predecessor(agent: Any) -> str | None:
    """The id of the suspended agent that this one resumes."""
    metadata = agent.metadata
    found: str | None = metadata.suspended_agent_id or metadata.parameters.get("suspended_agent_id")
    return found


def _looping(adapter: SessionAdapter, loop: Any) -> Any:
    async def run_loop(manager: Any, agent: Any, *args: Any, **kwargs: Any) -> None:
        if (session := _new_session(adapter, agent)) is None:
            await loop(manager, agent, *args, **kwargs)
            return

        async def body(run: Run) -> None:
            await loop(manager, agent, *args, **kwargs)
            _judge(session)

        token = otel_context.attach(_inherited_context(agent))
        try:
            with _hooked(adapter, agent):
                await session.perform(body)
        except Exception:
            # As the loop itself does. If its task raised, the manager would never free the agent.
            agent.state = AgentState.FAILED
        finally:
            otel_context.detach(token)

    return run_loop


def _judge(session: Session) -> None:
    run, agent = session.run, session.agent
    if run.outcome is not None:
        return
    if agent.state == AgentState.FAILED:
        run.fail("the agent failed")
    elif is_suspended := peek(agent, "_suspend_requested", "a suspension or the step limit"):
        run.outcome = outcomes.PAUSED
    elif is_suspended is not None:
        session.is_at_limit = not _is_stopping(agent)


def _is_stopping(agent: Any) -> bool:
    is_stopped = agent.state == AgentState.STOPPED
    return bool(peek(agent, "_stop_requested", "a stop by the agent's manager", is_stopped))


async def _step(session: Session, invocation: Any, proceed: Proceed) -> None:
    try:
        await session.next_turn(session.run.input)
        await proceed()
        await session.replied(None, final=_is_stopping(session.agent))
        await session.end_turn()
    except BaseException as error:
        session.run.fail(await session.break_off(error))  # The loop tells nobody.
        if (cause := carried(error)) is error:
            raise
        raise cause from cause.__cause__


def _inherited_context(agent: Any) -> otel_context.Context:
    here, carrier = otel_context.get_current(), agent.metadata.parameters.get(TRACE_CONTEXT)
    if internal.current() is None and isinstance(carrier, dict):
        return PROPAGATOR.extract(carrier, here)
    return here
