"""Calls of the SDK's `Runner`, whole or streamed, and how each ends."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Final

import agents
from agents.lifecycle import RunHooksBase

from ...kit import (
    ALL_CALLS,
    Adapter,
    Feature,
    Format,
    HookError,
    Reading,
    Reject,
    Route,
    Run,
    Seam,
    ToolCall,
    at_step_limit,
    field,
    inside,
    limit,
    outcomes,
    peek,
    set_pause_key,
    set_resume_key,
)
from . import models
from .handoffs import AgentRun, HandoffChain, current_chain
from .run_hooks import Observer

# Runs the SDK's loop on an input, and returns its result.
Loop = Callable[[Any], Awaitable[Any]]

_END_OF_EVENTS: Final = Seam("agents.result:QueueCompleteSentinel", is_undocumented=True)
_GUARDRAIL_TASKS: Final = ("_input_guardrails_task", "_output_guardrails_task")


def feature(adapter: Adapter[AgentRun]) -> Feature:
    parameters = ("starting_agent", "input")
    seams = [
        Seam("agents.run:AgentRunner.run", partial(_wrap_run, adapter), parameters),
        Seam("agents.run:AgentRunner.run_streamed", partial(_wrap_streamed, adapter), parameters),
        *(
            Seam(f"agents.lifecycle:RunHooksBase.{name}", parameters=("agent",))
            for name in vars(Observer)
            if name.startswith("on_")
        ),
    ]
    return Feature("runs and their calls", [Route(seams)], sees=ALL_CALLS)


def _wrap_run(adapter: Adapter[AgentRun], original: Any) -> Any:
    async def run(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        invocation = _Invocation(adapter, starting_agent, input, options, is_streamed=False)
        with invocation.current():
            return await invocation.perform(
                lambda given: original(runner, starting_agent, given, **options)
            )

    return run


def _wrap_streamed(adapter: Adapter[AgentRun], original: Any) -> Any:
    def run_streamed(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        invocation = _Invocation(adapter, starting_agent, input, options, is_streamed=True)
        start = partial(original, runner, starting_agent, input, **options)
        with invocation.current():
            if _BESIDE_THE_LOOP.is_chosen:
                return invocation.follow(start)
            invocation.chain.run_loop = invocation.run_loop
            return start()

    return run_streamed


def _wrap_loop(original: Any) -> Any:
    async def start_streaming(**options: Any) -> None:
        if (chain := current_chain.get()) is None or (run_loop := chain.run_loop) is None:
            await original(**options)
        else:
            chain.run_loop = None
            await run_loop(original, options)

    return start_streaming


class _Invocation(Format[Any]):
    """One call of the `Runner`. It adds our `RunHooks` to `options`."""

    def __init__(
        self,
        adapter: Adapter[AgentRun],
        agent: Any,
        input: Any,
        options: dict[str, Any],
        *,
        is_streamed: bool,
    ) -> None:
        self._agent, self._input, self._context = agent, input, options.get("context")
        self._state: Any = input if isinstance(input, getattr(agents, "RunState", ())) else None
        self._stream: Any = None
        self._has_begun = False
        self._outer = current_chain.get()
        if self._state is not None:
            input = peek(self._state, "_original_input", "a resumed run's input")
        self.chain = HandoffChain(adapter, input, _session_id(options), is_streamed)
        self.chain.metadata = (
            field(options.get("run_config"), "trace_metadata"),
            field(agents.get_current_trace(), "metadata"),
        )
        self._first = self.chain.new_run(agent, self._outer.calling_run() if self._outer else None)
        config, own = options.get("run_config"), options.get("hooks")
        models.watch_provider(adapter, config)
        if own is None or isinstance(own, RunHooksBase):  # The SDK raises for any other.
            options["hooks"] = Observer(self.chain, config, own)

    @contextmanager
    def current(self) -> Iterator[None]:
        token = current_chain.set(self.chain)
        try:
            yield
        finally:
            current_chain.reset(token)

    async def perform(self, loop: Loop) -> Any:
        first = self._first
        try:
            if self._outer is not None:
                await self._outer.wait_until_admitted()
            if first is None:
                return await self._attempt(loop, None)
            if self._state is not None:
                limit(first.run, "it resumes a paused run", "input")
                with first.contain:
                    waiting = self._state.get_interruptions()
                    set_resume_key(first.run, _pause_key(first.run, waiting))
            return await first.call(first.run, partial(self._attempt, loop), self)
        except Exception as error:
            if self._stream is not None:
                _raise_to_reader(self._stream, error)
            raise
        finally:
            # The SDK's tasks and the user's result may keep this context, and so the chain.
            self.chain.runs.clear()
            self.chain.is_over, self._first = True, None

    async def _attempt(self, loop: Loop, run: Run | None) -> Any:
        if self._has_begun and self._stream is not None:
            raise HookError("an around hook cannot repeat a streamed run")
        try:
            if self._state is not None:
                for agent in _paused_agents(self._state):
                    await self.chain.reach(agent)
            self._has_begun = True
            result = await loop(run.input if run and self._state is None else self._input)
            await self.chain.end_handoffs(self._first, result, self)
            return result
        except BaseException as error:
            if (cause := await self.chain.fail_handoffs(self._first, error, self)) is error:
                raise
            raise cause from None

    # Streamed runs

    async def run_loop(self, original: Any, options: dict[str, Any]) -> None:
        """Run in place of the SDK's loop, in its task."""
        stream = self._stream = options["streamed_result"]

        async def loop(given: Any) -> Any:
            await original(
                **({**options, "starting_input": given} if self._state is None else options)
            )
            return stream

        try:
            await self.perform(loop)
        finally:
            if not self._has_begun:
                _release_reader(stream)

    def follow(self, start: Callable[[], Any]) -> Any:
        """Let the SDK start its loop, which our `RunHooks` hold back, and run beside it."""
        admitted = self.chain.admitted = asyncio.Event()
        with inside(self._first.run) if self._first else nullcontext():
            stream = self._stream = start()
        if self._first is not None:
            limit(self._first.run, "the SDK has already read it", "input")
        # `run_loop_task`, which had a private name at first. The reader awaits and cancels it.
        name, task = next(each for each in vars(stream).items() if asyncio.isfuture(each[1]))

        async def loop(given: Any) -> Any:
            admitted.set()
            await task
            return stream

        ours = vars(stream)[name] = asyncio.create_task(self.perform(loop))
        ours.add_done_callback(lambda _: task.cancel())
        return stream

    # The result

    def read(self, op: Run, result: Any) -> Reading:
        """A pause returns normally, and so does a stream's loop, whose reader does the raising."""
        output = result.final_output
        if waiting := getattr(result, "interruptions", None):
            _note_pause(op, waiting)
            return Reading(output, outcome=outcomes.PAUSED)
        if self._stream is None:
            return Reading(output)
        if any(check.output.tripwire_triggered for check in result.input_guardrail_results):
            tripped = Reject("an input guardrail tripped", by="guardrail")
            return Reading(output, tripped, outcomes.REJECTED)
        if (failure := self._guardrail_failure()) is not None or output is not None:
            return Reading(output, failure)
        if result.max_turns is not None and result.current_turn > result.max_turns:
            return at_step_limit()
        mode = peek(result, "_cancel_mode", "the cancellation of a stream", "none")
        return Reading(outcome=None if mode == "none" else outcomes.CANCELLED)

    def read_error(self, op: Run, error: BaseException) -> Reading | None:
        if self._stream is not None and isinstance(error, asyncio.CancelledError):
            return Reading(failure=self._guardrail_failure())
        return None

    def write(self, op: Run, output: Any, original: Any) -> Any:
        result = original or self._stream
        if result is None:  # An `around` hook has answered in the agent's place.
            context = agents.RunContextWrapper(self._context)
            return agents.RunResult(
                self._input, [], [], output, [], [], [], [], context, self._agent
            )
        result.final_output = output
        return result

    def _guardrail_failure(self) -> BaseException | None:
        """A stream's guardrails run in tasks, whose exceptions may reach only the reader."""
        for name in _GUARDRAIL_TASKS:
            task = peek(self._stream, name, "the failure of a stream's guardrail")
            if task and task.done() and not task.cancelled() and task.exception():
                return task.exception()  # type: ignore[no-any-return]
        return None


def _raise_to_reader(stream: Any, error: Exception) -> None:
    """Older releases look for the task's exception too early, if a hook has delayed the task."""
    if not peek(stream, "_stored_exception", "a late failure of a stream", error):
        stream._stored_exception = error  # noqa: SLF001


def _release_reader(stream: Any) -> None:
    """The reader is waiting for events from a loop that never ran."""
    stream.is_complete = True
    if (events := peek(stream, "_event_queue", "the end of a stream")) is not None:
        events.put_nowait(_END_OF_EVENTS.value())
    else:  # Not at once: that would cancel this task, whose exception the reader must get.
        stream.run_loop_task.add_done_callback(lambda _: stream.cancel())


def _note_pause(run: Run, waiting: list[Any]) -> None:
    set_pause_key(run, _pause_key(run, waiting))
    caller = run.parent
    if (
        isinstance(caller, ToolCall)
        and isinstance(caller.instance, agents.FunctionTool)
        and peek(caller.instance, "_is_agent_tool", "the pause of an agent used as a tool")
    ):
        caller.outcome = outcomes.PAUSED


def _pause_key(run: Run, waiting: list[Any]) -> tuple[Any, ...]:
    """The ids of the calls that wait are all that survives in a stored `RunState`."""
    return run.name, frozenset(item.call_id for item in waiting)


def _paused_agents(state: Any) -> list[Any]:
    """The agent whose approved tools are about to run, so that its hooks judge them."""
    if (agent := peek(state, "_current_agent", "the agent that a run paused in")) is not None:
        return [agent]
    return [waiting.agent for waiting in state.get_interruptions()]


def _session_id(options: dict[str, Any]) -> str | None:
    found: str | None = (
        field(options.get("session"), "session_id")
        or options.get("conversation_id")
        or field(options.get("run_config"), "group_id")
    )
    return found


def _loop_route(path: str) -> Route:
    loop = Seam(path, _wrap_loop, ("starting_input", "streamed_result"), is_undocumented=True)
    return Route([loop, _END_OF_EVENTS])


_BESIDE_THE_LOOP: Final = Route(loses="rewrites of a streamed run's input")

STREAMING: Final = Feature(
    "streamed runs",
    [
        _loop_route("agents.run:start_streaming"),
        _loop_route("agents.run:AgentRunner._start_streaming"),
        _BESIDE_THE_LOOP,
    ],
)
