"""A call of an agent, a graph or a swarm is a `Run`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from contextlib import aclosing
from functools import partial
from typing import Any, Final

from strands import Agent
from strands.agent import AgentResult
from strands.multiagent.base import MultiAgentResult

from ...kit import (
    Adapter,
    Call,
    Feature,
    Reading,
    Route,
    Run,
    Seam,
    Stop,
    StreamFormat,
    field,
    limit,
    outcomes,
    set_pause_key,
    set_resume_key,
)
from . import answers, models, own_spans
from .interfaces import after_callbacks
from .run import Events, StrandsRun, as_message, contain

_OUTCOMES: Final = {
    "cancelled": outcomes.CANCELLED,
    "checkpoint": outcomes.PAUSED,
    "interrupt": outcomes.PAUSED,
    "interrupted": outcomes.PAUSED,
}


def features(adapter: Adapter[StrandsRun]) -> list[Feature]:
    def streaming(path: str, parameter: str) -> Seam:
        wrap = adapter.intercept(Run, partial(_stream, adapter, parameter), is_async=True)
        return Seam(f"{path}.stream_async", wrap, (parameter,))

    graph, swarm = "strands.multiagent.graph:Graph", "strands.multiagent.swarm:Swarm"
    streams = streaming("strands:Agent", "prompt"), *(streaming(t, "task") for t in (graph, swarm))
    structured = "strands:Agent.structured_output_async"  # It is deprecated.
    wrap_structured = adapter.intercept(Run, partial(_structured_output, adapter))
    limits = [
        Seam(f"{team}State.should_continue", _noting_limit, is_undocumented=True)
        for team in (graph, swarm)
    ]
    return [
        Feature("runs", [Route(streams)], sees=(Run,)),
        Feature(
            "runs of structured_output()",
            [Route([Seam(structured, wrap_structured, ("output_model", "prompt"))])],
            sees=(Run,),
            only_if=structured,
        ),
        Feature(
            "direct calls of tools",
            [Route([Seam("strands:Agent.tool", partial(_wrap_tools, adapter))])],
        ),
        Feature("the limits of graphs and swarms", [Route(limits)]),
        Feature("going on after a veto", [_RESUMING, Route()]),
    ]


def _begin(adapter: Adapter[StrandsRun], agent: Any, given: Any) -> StrandsRun | None:
    is_agent = isinstance(agent, Agent)
    active = adapter.begin_run(
        agent,
        agent.name if is_agent else agent.id,
        given,
        session_id=getattr(agent, "session_id", None) if is_agent else None,
        attributes=agent.trace_attributes,
    )
    if active is not None:
        if is_agent:
            models.add_middleware(agent)
        models.wrap_models(adapter.patches, getattr(agent, "model", None))
        answers.wrap_models(adapter.patches)
        if (outer := StrandsRun.current()) is not None:
            outer.cancel_with_run(active.run)
    return active


def _stream(
    adapter: Adapter[StrandsRun], name: str, stream: Any, agent: Any, /, *args: Any, **options: Any
) -> Call | None:
    given, *rest = args or (options.pop(name, None),)
    if (active := _begin(adapter, agent, given)) is None:
        return None
    _note_resumption(active)

    async def send(run: Run) -> Events:
        prompt = run.input
        while True:
            async with aclosing(stream(agent, prompt, *rest, **options)) as events:
                async for event in events:
                    if _RESUMING.is_chosen or not (_has_result(event) and active.veto):
                        yield event
            # A release that cannot resume an agent gets a veto's reason as a new prompt.
            if _RESUMING.is_chosen or (prompt := active.take_veto()) is None:
                return

    return Call(active, active.run, send, _Results(active))


def _resume_after_veto(event: Any) -> None:
    if (active := StrandsRun.of_agent(event.agent)) is not None and event.resume is None:
        event.resume = active.take_veto()


_RESUMING: Final = Route(
    [
        Seam("strands.hooks:AfterInvocationEvent", parameters=("resume",)),
        after_callbacks(AfterInvocationEvent=_resume_after_veto),
    ]
)


@contain
def _note_resumption(active: StrandsRun) -> None:
    given = active.run.input if isinstance(active.run.input, list) else ()
    ids = (field(field(block, "interruptResponse"), "interruptId") for block in given)
    active.answered_interrupts = tuple(filter(None, ids))
    set_resume_key(active.run, min(active.answered_interrupts, default=None))


def _has_result(event: Any) -> bool:
    return isinstance(event.get("result"), AgentResult | MultiAgentResult)


class _Results(StreamFormat[Any]):
    output_limit = None

    def __init__(self, active: StrandsRun) -> None:
        self._active = active

    def releasable(self, op: Run, held: list[Any]) -> int:
        return len(held) - bool(held and _has_result(held[-1]))

    def read(self, op: Run, result: Iterable[Any]) -> Reading:
        output: Any = next((event["result"] for event in result if _has_result(event)), None)
        if interrupts := field(output, "interrupts"):
            set_pause_key(op, min(interrupt.id for interrupt in interrupts))
        ending = field(output, "stop_reason") or field(field(output, "status"), "value") or ""
        if ending == "failed" and (reason := self._active.reached_limit) is not None:
            return Reading(output, Stop(reason, by=outcomes.STEP_LIMIT), outcomes.STOPPED)
        if ending == "failed":
            errors = (node.result for node in output.results.values())
            return Reading(output, next((e for e in errors if isinstance(e, Exception)), "failed"))
        if ending.startswith("limit_"):
            by = outcomes.STEP_LIMIT if ending == "limit_turns" else ending
            return Reading(output, Stop(ending, by=by), outcomes.STOPPED)
        return Reading(output, outcome=_OUTCOMES.get(ending))

    def write(self, op: Run, output: Any, original: Iterable[Any] | None) -> list[Any]:
        last: Any = next(filter(_has_result, original or ()), {})
        if isinstance(op.instance, Agent) and not isinstance(output, AgentResult):
            message = as_message(output)
            if last:
                output = dataclasses.replace(
                    last["result"], message=message, structured_output=None
                )
            else:
                output = AgentResult("end_turn", message, op.instance.event_loop_metrics, {})
        return [{**last, "result": output}]


def _noting_limit(should_continue: Any) -> Any:
    """A graph or a swarm reports its limit as a failure, and does not give the reason."""

    def should_continue_and_note(state: Any, *args: Any, **options: Any) -> Any:
        goes_on, reason = should_continue(state, *args, **options)
        active = StrandsRun.current()
        if not goes_on and active is not None and field(active.run.instance, "state") is state:
            active.reached_limit = reason
        return goes_on, reason

    return should_continue_and_note


def _structured_output(
    adapter: Adapter[StrandsRun], answer: Any, agent: Any, /, output_model: Any, prompt: Any = None
) -> Call | None:
    if (active := _begin(adapter, agent, prompt)) is None:
        return None
    answers.wrap_models(adapter.patches, agent.model)
    own_spans.mute_others(adapter.patches)
    return Call(active, active.run, lambda run: answer(agent, output_model, run.input))


def begin_direct_call(adapter: Adapter[StrandsRun], agent: Any) -> StrandsRun | None:
    """The run around a tool that is called outside its agent's loop."""
    if (active := _begin(adapter, agent, None)) is not None:
        limit(active.run, "rewrite the tool call's arguments", "input", "args")
    return active


def _wrap_tools(adapter: Adapter[StrandsRun], get: Any) -> Any:
    def tool(agent: Any) -> Any:
        tools = get(agent)
        return _DirectCalls(adapter, agent, tools) if adapter.attachment_for(agent) else tools

    return tool


class _DirectCalls:
    """Stands in for `agent.tool`. Outside a run, each call is a run, so that guards hold."""

    def __init__(self, adapter: Adapter[StrandsRun], agent: Any, tools: Any) -> None:
        self.__adapter, self.__agent, self.__tools = adapter, agent, tools

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_DirectCalls")):  # As `copy` asks for, on an empty instance.
            raise AttributeError(name)
        use = getattr(self.__tools, name)

        def call(*args: Any, **options: Any) -> Any:
            if (outer := StrandsRun.of_agent(self.__agent)) is not None:
                result = use(*args, **options)
                outer.raise_deferred()
                return result
            if (active := begin_direct_call(self.__adapter, self.__agent)) is None:
                return use(*args, **options)
            return active.call_sync(active.run, lambda run: use(*args, **options))

        return call
