"""A runner's invocation is a `Run`, named for its root agent; so is each other agent in it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, Final

from google.adk.events import Event

from ...core.internal import Hooks, ModelCall, Run, Step, ToolCall, outcomes, refuse_unseen
from ..base import Attachment
from ..loops import LoopAdapter
from ..relay import Events, relay
from .loop import AdkLoop, as_content, contain, is_failure, waits_for_person

_IN_THE_SESSION: Final = dict.fromkeys(
    ("input", "args", "output"), "a sub-agent reads and writes the session; rewrite its model calls"
)


def wrap_runner(adapter: LoopAdapter, run_async: Callable[..., Events]) -> Any:
    def watched(runner: Any, **options: Any) -> Events:
        if not (attachments := _attachments(adapter, runner)):
            return run_async(runner, **options)
        # An agent used as a tool gets a runner of its own, with a throwaway session.
        ids = {} if AdkLoop.here() else {key: options.get(key) for key in ("session_id", "user_id")}
        agent = runner.agent
        run = attachments[0].run(agent.name, options.get("new_message"), instance=agent, **ids)
        if len(attachments) > 1:
            run._hooks = Hooks()
            for attachment in attachments:
                run._hooks.add(attachment.hooks)
        given = run.input

        def start() -> Events:
            message = given if run.input is given else as_content(run.input, "user")
            return run_async(runner, **{**options, "new_message": message})

        loop = AdkLoop(attachments[0], run, is_runner=True)
        return _Invocation(loop, start, options.get("abort_signal")).events()

    return watched


def wrap_agent(adapter: LoopAdapter, run_async: Callable[..., Events]) -> Any:
    def watched(agent: Any, parent_context: Any) -> Events:
        outer, attachment = AdkLoop.here(), adapter.attachment_for(agent)
        # By name, because ADK runs copies of its agents.
        if attachment is None or (outer and outer.is_runner and outer.run.name == agent.name):
            return run_async(agent, parent_context)
        run = attachment.run(
            agent.name,
            parent_context.user_content,
            instance=agent,
            session_id=None if outer else parent_context.session.id,
            user_id=None if outer else parent_context.user_id,
        )
        run._limits = _IN_THE_SESSION
        loop = AdkLoop(attachment, run, is_runner=False)
        return _Invocation(loop, lambda: run_async(agent, parent_context), None).events()

    return watched


def wrap_live(adapter: LoopAdapter, run_live: Callable[..., Events]) -> Any:
    def checked(runner: Any, *args: Any, **options: Any) -> Events:
        for attachment in _attachments(adapter, runner):
            _refuse_live(attachment)
        return run_live(runner, *args, **options)

    return checked


def wrap_live_agent(adapter: LoopAdapter, run_live: Callable[..., Events]) -> Any:
    """A sub-agent may have been instrumented without its runner."""

    def checked(agent: Any, *args: Any, **options: Any) -> Events:
        if (attachment := adapter.attachment_for(agent)) is not None:
            _refuse_live(attachment)
        return run_live(agent, *args, **options)

    return checked


def _refuse_live(attachment: Attachment) -> None:
    refuse_unseen("ADK's run_live", Run, Step, ModelCall, ToolCall, hooks=attachment.hooks)


def _attachments(adapter: LoopAdapter, runner: Any) -> list[Attachment]:
    own = map(adapter.own_attachment, (runner, runner.app, runner.agent))
    return list(filter(None, own)) or list(filter(None, [adapter.attachment_for(runner)]))


class _Invocation:
    def __init__(self, loop: AdkLoop, start: Callable[[], Events], abort: Any) -> None:
        self._loop, self._run, self._start, self._abort = loop, loop.run, start, abort
        self._last: Any = None
        self._answer: Any = None
        self._held: list[Any] = []
        self._reader: asyncio.Task[Any] | None = None

    async def events(self) -> Events:
        async with aclosing(relay(self._run, self._body, self._is_done)) as events:
            async for event in events:
                self._reader = asyncio.current_task()
                yield event
        if (output := self._run.output) is not self._answer:
            self._held[:1] = [self._as_event(output)]
        for event in self._held:
            yield event

    async def _body(self) -> Events:
        loop, run = self._loop, self._run
        # What hooks may still rewrite waits until it is known to be the last answer.
        may_rewrite = loop.is_runner and (run._chain.after or run._chain.around)
        self._held = []
        with loop.unwrapping_signals():
            async with aclosing(self._start()) as events:
                async for event in events:
                    self._read(event)
                    if event.author == run.name and event.get_function_responses():
                        await self._end_step()
                    if event.content or event is self._answer:
                        while self._held:
                            yield self._held.pop(0)
                    if self._held or (may_rewrite and event is self._answer):
                        self._held.append(event)
                    else:
                        yield event
        if self._abort is not None and self._abort.is_set():
            run.outcome = outcomes.CANCELLED
        await self._end_step()

    async def _end_step(self) -> None:
        if self._run.outcome not in (outcomes.PAUSED, outcomes.CANCELLED):
            await self._loop.end_step()

    @contain
    def _read(self, event: Any) -> None:
        run, self._last = self._run, event
        if event.long_running_tool_ids or waits_for_person(event.actions):
            run.outcome = outcomes.PAUSED
        elif is_failure(event):
            run.fail(event.error_message or event.error_code)
        elif run.outcome == outcomes.PAUSED and event.get_function_responses():
            return  # Another tool of the turn that paused.
        elif event.is_final_response() and (event.content or event.output is not None):
            run.outcome = run.error = None
            run.output = self._answer = event

    def _is_done(self) -> bool:
        """Callers commonly leave at the final response, and ADK leaves an agent that transfers."""
        last, reader = self._last, self._reader
        if last is None or (reader is not None and reader.cancelling()):
            return False
        hands_over = not self._loop.is_runner and last.actions.transfer_to_agent
        return bool(last.is_final_response() or hands_over)

    def _as_event(self, output: Any) -> Any:
        if isinstance(output, Event):
            return output
        original = self._answer or Event(author=self._run.name)
        return original.model_copy(update={"content": as_content(output, "model")})
