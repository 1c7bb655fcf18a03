"""The manager's loop over an agent is a `Run`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

from opentelemetry import context as otel_context
from polymathera.colony.agents.models import AgentState

from ...kit import (
    Adapter,
    Feature,
    Format,
    Reading,
    Route,
    Run,
    Seam,
    at_step_limit,
    current,
    outcomes,
    peek,
    run_sync,
    steps_taken,
)
from . import hooks
from .run import BASE, PROPAGATOR, TRACE_CONTEXT, ColonyRun, Proceed, begin_run, is_stopping


def feature(adapter: Adapter[ColonyRun]) -> Feature:
    # No hook brackets the loop: `stop` is skipped on failure, cancellation and the limit.
    loop = Seam(f"{BASE}:AgentManagerBase._run_agent_loop", partial(_looping, adapter), ("agent",))
    start = Seam(f"{BASE}:Agent.start", partial(_starting, adapter))
    return Feature("runs", [Route([loop]), Route([start])], sees=(Run,))


def _looping(adapter: Adapter[ColonyRun], loop: Any) -> Any:
    async def run_loop(manager: Any, agent: Any, *args: Any, **kwargs: Any) -> None:
        if (active := begin_run(adapter, agent)) is None:
            await loop(manager, agent, *args, **kwargs)
            return
        try:
            with _in_parents_trace(agent), hooks.registered(adapter, agent):
                await active.call(
                    active.run, lambda run: loop(manager, agent, *args, **kwargs), _Ending()
                )
        except Exception:
            # As the loop itself does. If its task raised, the manager would never free the agent.
            agent.state = AgentState.FAILED

    return run_loop


def _starting(adapter: Adapter[ColonyRun], start: Any) -> Any:
    async def start_run(agent: Any, *args: Any, **kwargs: Any) -> None:
        await start(agent, *args, **kwargs)
        if hooks.STARTED not in vars(agent.hooks) and (active := begin_run(adapter, agent)):
            with _in_parents_trace(agent):
                await active.start(active.run)
            vars(agent.hooks)[hooks.STARTED] = _StartedRun(active)

    return start_run


class _StartedRun:
    """A run from `Agent.start` until the agent's last step, or else the end of the loop's task."""

    def __init__(self, active: ColonyRun) -> None:
        self.active, self._agent = active, active.run.instance
        self._task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._task.add_done_callback(self._on_task_done)

    async def take_step(self, step: Proceed) -> None:
        try:
            await step()
        except BaseException as error:
            self._forget()
            await self.active.fail(self.active.run, error)
            raise
        agent, run = self._agent, self.active.run
        is_at_limit = steps_taken(run) == agent.metadata.max_iterations
        if is_at_limit or is_stopping(agent) or _is_suspending(agent):
            await self._end(wait=True)

    def _on_task_done(self, task: object) -> None:
        with suppress(Exception):  # A hook's refusal is recorded, and has no caller to go to.
            run_sync(self._end(wait=False))

    async def _end(self, wait: bool) -> None:
        self._forget()
        await self.active.end(self.active.run, None, _Ending(), wait=wait)

    def _forget(self) -> None:
        self._task.remove_done_callback(self._on_task_done)
        vars(self._agent.hooks).pop(hooks.STARTED, None)


class _Ending(Format[None]):
    """The loop returns nothing, however it ends."""

    def read(self, op: Run, result: None) -> Reading:
        agent = op.instance
        if op.outcome is not None:
            return Reading()
        if agent.state == AgentState.FAILED:
            return Reading(failure="the agent failed")
        if is_suspended := _is_suspending(agent):
            return Reading(outcome=outcomes.PAUSED)
        return Reading() if is_suspended is None or is_stopping(agent) else at_step_limit()


def _is_suspending(agent: Any) -> Any:
    return peek(agent, "_suspend_requested", "a suspension or the step limit")


@contextmanager
def _in_parents_trace(agent: Any) -> Iterator[None]:
    context, carrier = otel_context.get_current(), agent.metadata.parameters.get(TRACE_CONTEXT)
    if current() is None and isinstance(carrier, dict):
        context = PROPAGATOR.extract(carrier, context)
    token = otel_context.attach(context)
    try:
        yield
    finally:
        otel_context.detach(token)
