"""Streaming an agent, a graph or a swarm is a `Run`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, Final

from strands import Agent
from strands.agent import AgentResult
from strands.hooks import AfterInvocationEvent, AfterToolCallEvent
from strands.middleware import ExecuteToolStage, InvokeModelStage
from strands.multiagent.base import MultiAgentResult, Status

from ...core.internal import Run, Stop, ToolCall, field, outcomes
from ..base import Attachment
from ..frameworks import STRANDS
from ..loops import LoopAdapter
from ..private import required
from ..relay import Events, relay
from . import models, tools, unsupported
from .run import StrandsLoop, as_message, contain

_AGENT_OF: Final = required(STRANDS, "strands.tools._caller:_ToolCaller._agent")
_EQUIPPED: Final = "_agent_otel_equipped"
_OUTCOMES: Final = {
    "cancelled": outcomes.CANCELLED,
    "checkpoint": outcomes.PAUSED,
    "interrupt": outcomes.PAUSED,
    Status.INTERRUPTED: outcomes.PAUSED,
}


def wrap_stream(adapter: LoopAdapter, parameter: str, stream: Callable[..., Events]) -> Any:
    def stream_async(agent: Any, *args: Any, **options: Any) -> Events:
        if (attachment := adapter.attachment_for(agent)) is None:
            return stream(agent, *args, **options)
        given, *rest = args or (options.pop(parameter, None),)
        loop = new_loop(adapter, attachment, agent, given)
        _note_resumption(loop)
        return _watch(loop, lambda: stream(agent, loop.run.input, *rest, **options))

    return stream_async


def wrap_direct(adapter: LoopAdapter, find: Callable[..., Any]) -> Any:
    """Outside a run, `agent.tool.name()` is a run of its own, so that the agent's guards hold."""

    def find_watched(tools: Any, name: str) -> Any:
        use = find(tools, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            def use_in(loop: StrandsLoop) -> Any:
                result = use(*args, **kwargs)
                loop.raise_if_crashed()
                return result

            agent = _AGENT_OF.__get__(tools)
            if (outer := StrandsLoop.of(agent)) is not None:
                return use_in(outer)
            if (attachment := adapter.attachment_for(agent)) is None:
                return use(*args, **kwargs)
            if not isinstance(agent, Agent):
                dashed = name.replace("_", "-")  # Strands also finds the tool by that name.
                unsupported.refuse_bidi(attachment, ToolCall(name, kwargs), ToolCall(dashed, kwargs))
                return use(*args, **kwargs)
            loop = new_loop(adapter, attachment, agent, None)
            loop.run._limits = dict.fromkeys(("input", "args"), "rewrite the tool call's arguments")
            return loop.run.call(lambda run: use_in(loop))

        return watched

    return find_watched


def new_loop(adapter: LoopAdapter, attachment: Attachment, agent: Any, given: Any) -> StrandsLoop:
    is_agent = isinstance(agent, Agent)
    if is_agent:
        _equip(agent)
    run = attachment.run(
        agent.name if is_agent else agent.id,
        given,
        instance=agent,
        session_id=agent.session_id if is_agent else None,
        attributes=agent.trace_attributes,
    )
    if (outer := StrandsLoop.here()) is not None:
        outer.tie(run)
    loop = StrandsLoop(attachment, run)
    loop.adapter = adapter
    return loop


def noting_limit(should_continue: Callable[..., Any]) -> Callable[..., Any]:
    """A graph or a swarm reports its limit as a failure, and keeps the reason to itself."""

    def watched(state: Any, *args: Any, **kwargs: Any) -> Any:
        goes_on, reason = should_continue(state, *args, **kwargs)
        loop = StrandsLoop.here()
        if not goes_on and loop is not None and field(loop.run.instance, "state") is state:
            loop.limit = reason
        return goes_on, reason

    return watched


def _equip(agent: Any) -> None:
    if not vars(agent).get(_EQUIPPED):
        vars(agent)[_EQUIPPED] = True
        agent.add_middleware(InvokeModelStage, models.take_turn)
        agent.add_middleware(ExecuteToolStage, tools.execute)
        agent.hooks.add_callback(AfterToolCallEvent, tools.note_refusal)
        agent.hooks.add_callback(AfterInvocationEvent, _go_on_after_veto)


async def _watch(loop: StrandsLoop, start: Callable[[], Events]) -> Events:
    run = loop.run
    last: Any = {}

    async def body() -> Events:
        nonlocal last
        with loop.unwrapping_signals():
            try:
                async with aclosing(start()) as events:
                    async for event in events:
                        if isinstance(event.get("result"), AgentResult | MultiAgentResult):
                            last, run.output = event, event["result"]
                        else:
                            yield event
                loop.raise_if_crashed()
            except Exception as error:
                await loop.end_step(error=loop.crash or error)
                loop.raise_if_crashed()
                raise
        _read_result(run, loop.limit)
        if run.outcome not in (outcomes.PAUSED, outcomes.CANCELLED):
            await loop.end_step()

    async with aclosing(relay(run, body)) as events:
        async for event in events:
            yield event
    yield {**last, "result": _as_result(run, last.get("result"))}


@contain
def _note_resumption(loop: StrandsLoop) -> None:
    given = loop.run.input if isinstance(loop.run.input, list) else ()
    ids = (field(field(block, "interruptResponse"), "interruptId") for block in given)
    loop.answered_interrupts = tuple(filter(None, ids))
    loop.run._resumes = min(loop.answered_interrupts, default=None)


@contain
def _read_result(run: Run, limit: str | None) -> None:
    result = run.output
    ending = field(result, "stop_reason", "status")
    if ending is Status.FAILED and limit is not None:
        run.outcome, run.error = outcomes.STOPPED, Stop(limit, by=outcomes.STEP_LIMIT)
    elif ending is Status.FAILED:
        errors = (node.result for node in result.results.values())
        run.fail(next((error for error in errors if isinstance(error, Exception)), "failed"))
    elif str(ending).startswith("limit_"):
        by = outcomes.STEP_LIMIT if ending == "limit_turns" else ending
        run.outcome, run.error = outcomes.STOPPED, Stop(ending, by=by)
    else:
        run.outcome = _OUTCOMES.get(ending)
    if interrupts := field(result, "interrupts"):
        run._pauses_as = min(interrupt.id for interrupt in interrupts)


def _as_result(run: Run, original: Any) -> Any:
    if isinstance(run.output, AgentResult) or not isinstance(run.instance, Agent):
        return run.output
    message = as_message(run.output)
    if original is None:
        return AgentResult("end_turn", message, run.instance.event_loop_metrics, {})
    return dataclasses.replace(original, message=message, structured_output=None)


def _go_on_after_veto(event: Any) -> None:
    if (loop := StrandsLoop.of(event.agent)) is not None and loop.veto is not None:
        event.resume, loop.veto = loop.veto, None
