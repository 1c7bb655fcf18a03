"""Runs, hand-offs and turns."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunResult, RunState
from agents.items import InputItem
from agents.run_internal.run_steps import (
    NextStepFinalOutput,
    NextStepInterruption,
    NextStepRunAgain,
    QueueCompleteSentinel,
)

from ...core.internal import (
    HookError,
    ModelCall,
    Reject,
    Run,
    Step,
    ToolCall,
    field,
    outcomes,
    phases,
    refuse_unseen,
)
from ..base import Adapter
from ..endings import step_limit, stop_behind
from ..patching import Seam
from ..private import peek
from .journey import Journey, Turn, current_journey, current_turn

_STREAMED = "its text has already been streamed"


def seams(adapter: Adapter) -> list[Seam]:
    return [
        Seam(
            "agents.run:AgentRunner.run", partial(_wrap_run, adapter), ("starting_agent", "input")
        ),
        Seam(
            "agents.run:start_streaming",
            partial(_wrap_streamed_run, adapter),
            ("starting_input", "streamed_result", "starting_agent", "run_state"),
        ),
        Seam("agents.run:run_single_turn", _wrap_turn, ("bindings",)),
        Seam("agents.run_internal.run_loop:run_single_turn_streamed", _wrap_turn, ("bindings",)),
    ]


def _wrap_run(adapter: Adapter, original: Any) -> Any:
    async def run(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        state = input if isinstance(input, RunState) else None
        invocation = _Invocation(adapter, starting_agent, input, state, options)
        output = await invocation.perform(
            lambda given: original(runner, starting_agent, given, **options)
        )
        result = invocation.result
        if result is None:  # An `around` hook answered in the agent's place.
            context = RunContextWrapper(options.get("context"))
            result = RunResult(input, [], [], output, [], [], [], [], context, starting_agent)
        result.final_output = output
        return result

    return run


def _wrap_streamed_run(adapter: Adapter, original: Any) -> Any:
    async def start_streaming(**options: Any) -> None:
        stream, began = options["streamed_result"], False
        state = options["run_state"] if options.get("is_resumed_state") else None
        invocation = _Invocation(
            adapter, options["starting_agent"], options["starting_input"], state, options, stream
        )

        async def loop(given: Any) -> Any:
            nonlocal began
            if began:
                raise HookError("an around hook cannot repeat a streamed run")
            began = True
            await original(**{**options, "starting_input": given})
            return stream

        try:
            stream.final_output = await invocation.perform(loop)
        finally:
            if not began:
                _release_reader(stream)

    return start_streaming


def _release_reader(stream: Any) -> None:
    """It is waiting for a loop that never ran."""
    stream.is_complete = True
    if (events := peek(stream, "_event_queue", "the end of a stream")) is not None:
        events.put_nowait(QueueCompleteSentinel())
    else:  # Not at once: that would cancel this task, whose exception the reader must get.
        stream.run_loop_task.add_done_callback(lambda _: stream.cancel())


class _Invocation:
    """One call of the `Runner`. `state` is the paused run that it resumes."""

    def __init__(
        self,
        adapter: Adapter,
        agent: Any,
        input: Any,
        state: Any,
        options: dict[str, Any],
        stream: Any = None,
    ) -> None:
        self._contain = adapter.contain
        self._agent, self._input, self._state, self._stream = agent, input, state, stream
        asked = input if state is None else peek(state, "_original_input", "a resumed run's input")
        self._journey = Journey(adapter, asked, _session_id(options))
        self.result: Any = None

    async def perform(self, loop: Callable[[Any], Awaitable[Any]]) -> Any:
        """Run `loop(input)`, and return the final output."""
        journey, state = self._journey, self._state
        run = journey.new_run(self._agent)
        token = current_journey.set(journey)
        try:
            if run is None:
                return await self._attempt(loop, None)
            journey.runs.append(run)
            if self._stream is not None:
                run._limits = {"output": _STREAMED}
            if state is not None:
                run._limits = {**run._limits, "input": "it resumes a paused run"}
                with self._contain:
                    run._resumes = _pause_key(run, state.get_interruptions())
            return await run.acall(partial(self._attempt, loop))
        finally:
            # The SDK's tasks and the user's result may keep this context, and so the journey.
            journey.runs.clear()
            current_journey.reset(token)

    async def _attempt(self, loop: Callable[[Any], Awaitable[Any]], run: Run | None) -> Any:
        journey, keep = self._journey, 0 if run is None else 1
        try:
            if self._state is not None:
                for agent in _paused_agents(self._state):
                    await journey.reach(agent)
            is_fresh = run is not None and self._state is None
            result = self.result = await loop(run.input if run and is_fresh else self._input)
            if journey.runs:
                journey.runs[-1]._raise_if_stopped()
        except BaseException as error:
            stop = stop_behind(error, journey.runs[-1]) if journey.runs else None
            crash = self._contain(self._guardrail_crash)(error)
            await journey.unwind(keep, None, stop or crash or error)
            if run is not None and crash is not None:
                await phases.close(run, False, crash)
            if stop is None or stop is error:
                raise
            raise stop from None

        outcome = None
        with self._contain:
            outcome = self._outcome(result)
        if run is not None and outcome is not None:
            run.outcome = outcome
            if outcome == outcomes.PAUSED:
                self._pause(run)
            elif outcome == outcomes.STOPPED:
                run.error = step_limit()
            elif outcome == outcomes.REJECTED:
                run.error = Reject("an input guardrail tripped", by="guardrail")
        return await journey.unwind(keep, result.final_output, None, outcome)

    def _guardrail_crash(self, error: BaseException) -> BaseException | None:
        """A stream's input guardrail that raises cancels the loop, and tells only the reader."""
        if self._stream is None or not isinstance(error, asyncio.CancelledError):
            return None
        checks: asyncio.Task[None] | None
        checks = peek(self._stream, "_input_guardrails_task", "the crash of an input guardrail")
        return checks.exception() if checks and checks.done() and not checks.cancelled() else None

    def _outcome(self, result: Any) -> str | None:
        """A pause returns normally, and so does a stream's loop, whose reader does the raising."""
        if result.interruptions:
            return outcomes.PAUSED
        if self._stream is None:
            return None
        if any(check.output.tripwire_triggered for check in result.input_guardrail_results):
            return outcomes.REJECTED
        if result.final_output is not None:
            return None
        if result.max_turns is not None and result.current_turn > result.max_turns:
            return outcomes.STOPPED
        mode = peek(result, "_cancel_mode", "the cancellation of a stream", "none")
        return None if mode == "none" else outcomes.CANCELLED

    def _pause(self, run: Run) -> None:
        with self._contain:
            run._pauses_as = _pause_key(run, self.result.interruptions)
            caller = run.parent
            if (
                isinstance(caller, ToolCall)
                and isinstance(caller.instance, FunctionTool)
                and peek(caller.instance, "_is_agent_tool", "the pause of an agent used as a tool")
            ):
                caller.outcome = outcomes.PAUSED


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


def _pause_key(run: Run, interruptions: list[Any]) -> tuple[Any, ...]:
    """The ids of the calls that wait are all that survives in a stored `RunState`."""
    return run.name, frozenset(item.call_id for item in interruptions)


def _wrap_turn(original: Any) -> Any:
    async def run_turn(*args: Any, **kwargs: Any) -> Any:
        journey, turn = current_journey.get(), None
        if journey is not None:
            agent = (kwargs.get("bindings") or args[1]).public_agent
            await journey.reach(agent)
            turn = Turn(journey) if journey.runs else None
        token = current_turn.set(turn)
        try:
            result = await original(*args, **kwargs)
            if turn is not None and turn.step._start_ns:
                await _end_step(turn.step, result, agent, is_streamed=bool(args))
            elif turn is not None:
                refuse_unseen(f"further calls of {type(turn.model).__name__}", Step, ModelCall)
            return result
        except BaseException as error:
            if turn is not None:
                await turn.abort(error)
            raise
        finally:
            current_turn.reset(token)
            if journey is not None:
                journey.step = None

    return run_turn


async def _end_step(step: Step, result: Any, agent: Any, is_streamed: bool) -> None:
    next_step = result.next_step
    step.final = isinstance(next_step, NextStepFinalOutput)
    step.output = next_step.output if step.final else result.model_response
    if is_streamed or not step.final:
        step._limits = {"output": _STREAMED if is_streamed else "its tools have already run"}
    try:
        await step.aend(
            outcome=outcomes.PAUSED if type(next_step) is NextStepInterruption else None
        )
    except Reject as veto:
        if veto.final or not step.final:
            raise
        reason = InputItem(agent, {"role": "user", "content": veto.reason})
        result.new_step_items.append(reason)
        if result.session_step_items is not None:
            result.session_step_items.append(reason)
        result.next_step = NextStepRunAgain()
    else:
        if step.final:
            next_step.output = step.output
