"""Registers Colony's AROUND hooks on an agent's steps, model calls and actions."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Final

from polymathera.colony.agents.base import Agent
from polymathera.colony.agents.patterns.hooks import ErrorMode, HookType, Pointcut

from ...kit import Adapter, Feature, Route, Run, Seam, inside
from . import models, tools
from .run import BASE, POLICIES, ColonyRun, Proceed, begin_run, is_stopping

# In the dictionary of an agent's hook registry: a run that is open but never current by itself.
STARTED: Final = "_agent_otel_started_run"


def feature(adapter: Adapter[ColonyRun]) -> Feature:
    paths = (
        f"{BASE}:Agent.run_step",
        f"{BASE}:Agent.infer",
        f"{POLICIES}:ActionDispatcher.dispatch",
    )
    seams = [Seam(path, partial(_registering, adapter)) for path in paths]
    return Feature("steps, model calls and actions", [Route(seams)], sees=(Run,))


def register(adapter: Adapter[ColonyRun], agent: Any) -> Callable[[], object]:
    """Returns a function that unregisters the hooks."""
    handlers = {
        "*.run_step": _step,
        "*.infer": models.infer,
        "ActionDispatcher.dispatch": tools.dispatch,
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
def registered(adapter: Adapter[ColonyRun], agent: Any) -> Iterator[None]:
    """An agent that was not itself passed to `instrument` has our hooks only while it is in use."""
    lacks_hooks = isinstance(agent, Agent) and adapter.own_attachment(agent) is None
    is_instrumented = lacks_hooks and adapter.attachment_for(agent) is not None
    unregister = register(adapter, agent) if is_instrumented else None
    try:
        yield
    finally:
        if unregister is not None:
            unregister()


def _registering(adapter: Adapter[ColonyRun], method: Any) -> Any:
    async def with_hooks(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with registered(adapter, owner if isinstance(owner, Agent) else owner.agent):
            return await method(owner, *args, **kwargs)

    return with_hooks


def _hook(
    adapter: Adapter[ColonyRun], agent: Any, handler: Callable[..., Awaitable[Any]]
) -> Callable[..., Awaitable[Any]]:
    async def around(invocation: Any, proceed: Proceed) -> Any:
        if invocation.metadata.setdefault("agent_otel", around) is not around:
            return await proceed()  # The agent has our hooks twice.
        if (active := ColonyRun.current()) is not None and active.run.instance is agent:
            return await handler(active, invocation, proceed)
        if handler is _step and (started := vars(agent.hooks).get(STARTED)) is not None:
            with inside(started.active.run):
                return await started.take_step(partial(_step, started.active, invocation, proceed))
        # Outside the manager's loop, each call is a run, so that the agent's guards still hold.
        if (own := begin_run(adapter, agent)) is None:
            return await proceed()
        results = []

        async def send(run: Run) -> None:
            results.append(await handler(own, invocation, proceed))

        await own.call(own.run, send)
        return results[-1] if results else None

    return around


async def _step(active: ColonyRun, invocation: Any, proceed: Proceed) -> None:
    try:
        await active.begin_step(active.run.input)
        await proceed()
        await active.finish_step(None, final=is_stopping(active.run.instance))
        await active.end_step()
    except BaseException as error:
        cause = active.cause_of(error)
        await active.end_step(error=cause)
        active.run.fail(cause)  # The loop only logs it.
        if cause is error:
            raise
        raise cause from cause.__cause__
