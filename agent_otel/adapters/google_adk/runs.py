"""A runner's invocation is a `Run`, named for its root agent; so is each other agent in it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from typing import Any, Final

from google.adk.agents import LlmAgent
from google.adk.events import Event

from ...kit import (
    Attachment,
    Call,
    ModelCall,
    Reading,
    Run,
    Step,
    StreamFormat,
    ToolCall,
    add_metadata,
    chain_of,
    field,
    limit,
    outcomes,
    refuse_unseen,
)
from . import models, tools
from .run import AdkRun, Events, as_content, failure_in, waits_for_person

_IN_THE_SESSION: Final = "a sub-agent reads and writes the session; rewrite its model calls"


def runner_call(attachment: Attachment, run_async: Any, runner: Any, options: Any) -> Call:
    # An agent used as a tool gets a runner of its own, with a throwaway session.
    ids = {} if AdkRun.current() else {key: options.get(key) for key in ("session_id", "user_id")}
    given = options.get("new_message")
    run = attachment.run(runner.agent.name, given, instance=runner.agent, **ids)
    add_metadata(run, field(options.get("run_config"), "custom_metadata"))
    active = AdkRun(attachment, run, is_runner=True)

    def send(run: Run) -> Events:
        message = given if run.input is given else as_content(run.input, "user")
        return _ending_steps(active, run_async(runner, **{**options, "new_message": message}))

    return Call(active, run, send, _Invocation(True, options.get("abort_signal")))


def agent_call(attachment: Attachment, run_async: Any, agent: Any, context: Any) -> Call | None:
    outer = AdkRun.current()
    # Compared by name, because ADK runs copies of its agents.
    if outer and outer.is_runner and outer.run.name == agent.name:
        return None
    ids = {} if outer else {"session_id": context.session.id, "user_id": context.user_id}
    run = attachment.run(agent.name, context.user_content, instance=agent, **ids)
    add_metadata(run, field(context.run_config, "custom_metadata"))
    limit(run, _IN_THE_SESSION, "input", "args", "output")
    active = AdkRun(attachment, run)
    return Call(
        active, run, lambda _: _ending_steps(active, run_async(agent, context)), _Invocation(False)
    )


async def agent_events(active: AdkRun, run_async: Any, agent: Any, parent_context: Any) -> Events:
    """One agent's events, before the runner stores them in the session."""
    if getattr(parent_context.run_config, "support_cfc", False):  # That is a live connection.
        refuse_unseen("the calls made with ADK's support_cfc", Step, ModelCall, ToolCall)
    async with aclosing(run_async(agent, parent_context)) as events:
        async for event in events:
            if isinstance(agent, LlmAgent) and event.author == agent.name:
                models.refuse_if_missed(active)
                await tools.judge_unannounced(active, agent, parent_context, event)
            await tools.report_skipped(active, event)
            yield event


async def _ending_steps(active: AdkRun, source: Events) -> Events:
    async with aclosing(source) as events:
        async for event in events:
            is_answered = event.author == active.run.name and event.get_function_responses()
            if is_answered and active.run.outcome != outcomes.PAUSED and not _pauses(event):
                await active.end_step()
            yield event
            if is_answered or _output(event) is not None:
                active.raise_deferred()  # No step may follow, as after a transfer or a tool node.


def _pauses(event: Any) -> bool:
    return bool(event.long_running_tool_ids) or waits_for_person(event.actions)


def _output(event: Any) -> Any:
    """A workflow node's result. Releases without workflows have no such field."""
    return getattr(event, "output", None)


class _Invocation(StreamFormat[Any]):
    output_limit = None

    def __init__(self, is_runner: bool, abort: asyncio.Event | None = None) -> None:
        self._is_runner, self._abort = is_runner, abort
        self._last: Any = None
        self._reader: asyncio.Task[Any] | None = None

    def read_chunk(self, run: Run, event: Any) -> Reading | None:
        self._last = event
        if _pauses(event):
            return Reading(outcome=outcomes.PAUSED)
        if failure := failure_in(event):
            return Reading(failure=failure)
        if run.outcome == outcomes.PAUSED and event.get_function_responses():
            return None  # Another tool of the turn that paused.
        if event.is_final_response() and (event.content or _output(event) is not None):
            run.outcome = run.error = None
            return Reading(event)
        return None

    def read(self, run: Run, held: Iterable[Any]) -> Reading:
        is_aborted = self._abort is not None and self._abort.is_set()
        return Reading(outcome=outcomes.CANCELLED if is_aborted else None)

    def releasable(self, run: Run, held: list[Any]) -> int:
        """An answer that hooks may rewrite is held until later content shows it is not the last."""
        self._reader = asyncio.current_task()  # The other methods may run in a task of the kit's.
        if self._is_runner and (chain_of(run).after or chain_of(run).around):
            for index in reversed(range(len(held))):
                if held[index] is run.output:
                    return index
                if held[index].content:
                    break
        return len(held)

    def is_done(self, run: Run) -> bool:
        """Callers commonly leave at the final response, and ADK leaves an agent that transfers."""
        last, reader = self._last, self._reader
        if last is None or (reader is not None and reader.cancelling()):
            return False
        transfers = not self._is_runner and last.actions.transfer_to_agent
        return bool(last.is_final_response() or transfers)

    def write(self, run: Run, output: Any, held: Iterable[Any] | None) -> list[Any]:
        answer, *rest = held or [Event(author=run.name)]
        if not isinstance(output, Event):
            output = answer.model_copy(update={"content": as_content(output, "model")})
        return [output, *rest]
