"""The runs of one connection: one from each prompt to its result, and their sub-agents."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any, Final

from ...core import internal
from ...core.internal import Tracker, context, interceptors
from ...kit import (
    Attachment,
    ModelCall,
    Operation,
    Run,
    Step,
    Stop,
    ToolCall,
    inside,
    limit,
    outcomes,
    refuse_unseen,
    text_of,
)
from .agent_run import ERROR_TYPE, AgentRun, error_type
from .control import ControlChannel
from .totals import TokenTotals

_NEED_HOOKS: Final = (ToolCall, ModelCall, Step)
_TASK_OUTCOMES: Final = {
    "completed": None,
    "failed": outcomes.ERROR,
    "stopped": outcomes.CANCELLED,
    "killed": outcomes.CANCELLED,
}
_LIMITS: Final = {"error_max_turns": outcomes.STEP_LIMIT, "error_max_budget_usd": "max_budget_usd"}
_RESUMING_FLAGS: Final = ("resume", "continue", "from-pr")
_CLOUDS: Final = {
    "CLAUDE_CODE_USE_BEDROCK": "aws.bedrock",
    "CLAUDE_CODE_USE_VERTEX": "gcp.vertex_ai",
}


class Runs:
    def __init__(self, attachment: Attachment, options: Any, control: ControlChannel) -> None:
        self._attachment, self._options, self._control = attachment, options, control
        self.totals = TokenTotals(_is_resumed(options))
        self.forwards_sub_agent_text: bool = options.forward_subagent_text
        self.main: AgentRun | None = None
        self.has_run = self.hooks_are_called = False
        # Tool calls by their id, and sub-agents by that of the call that started them.
        self.calls: Tracker[ToolCall] = Tracker()
        self._sub_agents: Tracker[Run] = Tracker()
        # The run of the last prompt, and the run that started each unfinished task.
        self._prompted: Run | None = None
        self._tasks: dict[str, Run] = {}
        self._prompt_of_ended_task: Run | None = None
        self._latest: AgentRun | None = None
        # Prompts sent in mid-run, with their contexts. Each joins that run or gets its own turn.
        self._queued: list[tuple[Any, context.Snapshot]] = []
        self._connected_from = context.snapshot()
        self._refused: dict[str, Exception] = {}  # Sub-agents that may not start, by their id.

    async def guard_prompt(self, prompt: Any) -> Any:
        if self.main is None:
            self._queued.clear()
            return (await self._start_main(prompt, may_ask=True)).run.input
        # A prompt sent in mid-run must pass the same guards.
        run = self.main.run
        first, run.input = run.input, prompt
        try:
            await interceptors.run_guards(internal.chain_of(run).before, run, ("input",), True)
            self._queued.append((run.input, context.snapshot()))
            return run.input
        finally:
            run.input = first

    async def turn(self, prompt: str | None = None) -> AgentRun:
        """The main agent's run, opened now if Claude Code has started a turn by itself."""
        is_notice = (prompt or "").startswith("<task-notification>")
        queued = self._queued.pop(0) if self._queued and prompt and not is_notice else None
        if self.main is not None:
            return self.main
        if queued is None and (cause := self._prompt_of_ended_task or self._prompted) is not None:
            self._prompt_of_ended_task = None
            return await self._start_main("", cause)
        # With no prompt, Claude Code is resuming a deferred tool call: use connect's context.
        here, (given, source) = context.snapshot(), queued or ("", self._connected_from)
        context.swap_in(source)
        try:
            active = await self._start_main("")
        finally:
            context.swap_in(here)
        active.run.input = given  # Set after the start, as guards have checked it already.
        return active

    async def agent_of_hook(self, event: dict[str, Any]) -> AgentRun:
        """The run of the agent that a hook's event is about."""
        if not (agent_id := event.get("agent_id")):
            return await self.turn()
        if (refusal := self._refused.get(agent_id)) is not None:
            raise refusal
        if (active := self.find(agent_id)) is None:
            parent = next(reversed(self._tasks.values()), None) or (await self.turn()).run
            active = await self._start_sub_agent(
                agent_id, agent_id, event["agent_type"], "", parent
            )
            active.is_unannounced = True
            active.move_to_background()
        return active

    async def agent_of_frame(self, frame: dict[str, Any]) -> AgentRun | None:
        """The run that a frame belongs to. None for a sub-agent that has ended or was refused."""
        started_by, agent_id = frame.get("parent_tool_use_id"), frame.get("agent_id")
        if started_by is None and agent_id is None:
            # In bare mode no hook names a new turn's prompt, so take the oldest queued.
            queued = self._queued if self.main is None else ()
            return await self.turn(text_of({"content": queued[0][0]}) if queued else None)
        return self.find(agent_id) or self.sub_agent(started_by)

    def sub_agent(self, started_by: str | None) -> AgentRun | None:
        run = self._sub_agents.get(started_by)
        return None if run is None else AgentRun.owning(run)

    def find(self, agent_id: str | None) -> AgentRun | None:
        agents = map(AgentRun.owning, self._sub_agents)
        return next((each for each in agents if agent_id and each.agent_id == agent_id), None)

    def has_outlived_its_turn(self, stop: Stop) -> bool:
        """Whether `stop` is for a background sub-agent, and not for the current turn's run."""
        if (stopped := internal.signal_owner(stop)) is None:
            return False
        run = self.main and self.main.run
        return not (run and (internal.is_within(stopped, run) or internal.is_within(run, stopped)))

    # Guards

    async def before_request(self, active: AgentRun) -> None:
        """Bring the totals up to date for budgets, and run guards on the next request."""
        is_guarded = active.hooks_for(ModelCall).before or active.hooks_for(Step).before
        if is_guarded and (totals := await self._control.totals()) is not None:
            self.totals.read(totals)
            self.totals.count_provisionally(active.run, active.provider)
        await active.before_request()

    def refuse_without_hooks(self) -> None:
        """Claude Code has skipped a hook. Raises `HookError` if a guard depends on hooks."""
        if self._latest is not None and _needs_hooks(self._latest):
            _refuse(self._latest.run, "what Claude Code does without calling its hooks")

    def needs_interrupt_on_close(self) -> bool:
        """On closing, the SDK lets Claude Code work for five seconds, but answers no hook."""
        agents = filter(None, (self.main, *map(AgentRun.owning, self._sub_agents)))
        return any(self.calls) or any(map(_needs_hooks, agents))

    # Sub-agents

    async def task_started(self, task: dict[str, Any]) -> None:
        """Workflows and background commands are tasks too, but only a sub-agent gets a run."""
        task_id, started_by = task["task_id"], task.get("tool_use_id")
        call = self.calls.get(started_by)
        cause: Operation | None = call or (self.main and self.main.run) or self._prompted
        if cause is None or cause.run is None:
            return
        self._tasks[task_id] = cause.run
        if task.get("task_type") == "local_agent" and self.find(task_id) is None:
            name, prompt = task.get("subagent_type") or "general-purpose", task.get("prompt", "")
            active = await self._start_sub_agent(
                started_by or task_id, task_id, name, prompt, cause
            )
            if task.get("is_backgrounded") or call is None:
                active.move_to_background()

    async def task_changed(self, task_id: str, change: dict[str, Any]) -> None:
        status = change.get("status")
        if status not in _TASK_OUTCOMES:
            return
        if (cause := self._tasks.pop(task_id, None)) is not None:
            self._prompt_of_ended_task = cause.state.get(Runs)
        self._refused.pop(task_id, None)
        if (active := self.find(task_id)) is not None:
            active.is_done = True
            # For a foreground sub-agent, only this text has the failed request's status.
            if found := re.search(r"\(error type .*HTTP (\d+)", str(change.get("error"))):
                await active.record_failure(error_type({"error_status": int(found[1])}))
            # Otherwise its tool's result is still to come, with its last request's usage.
            if active.in_background or status != "completed":
                await active.end_sub_agent(_TASK_OUTCOMES[status])

    async def tool_answered(self, call_id: str, response: Any) -> None:
        """If the call started a sub-agent, that has finished or has moved to the background."""
        about = response if isinstance(response, dict) else {}
        if (active := self.sub_agent(call_id)) is None or active.in_background:
            return
        if about.get("status") == "async_launched" and not active.is_done:
            active.move_to_background()
        else:
            await active.record_last_usage(about.get("usage"), about.get("resolvedModel"))
            await active.end_sub_agent()

    async def _start_sub_agent(
        self, key: str, agent_id: str, name: str, prompt: str, parent: Operation
    ) -> AgentRun:
        assert parent.run is not None
        run = self._attachment.run(name, prompt, parent=parent)
        limit(run, "Claude Code runs sub-agents itself", "input", "output")
        run.state[Runs] = parent.run.state[Runs]
        active = self._new_active(self._sub_agents.track(key, run), None)
        active.agent_id = agent_id
        try:
            return await self._start(active)
        except Exception as refusal:
            self._refused[agent_id] = refusal
            raise

    # Starting and ending

    async def _start_main(
        self, prompt: Any, follows: Run | None = None, may_ask: bool = False
    ) -> AgentRun:
        self.has_run = True
        run = self._new_run(prompt, follows)
        run.state[Runs] = follows or run  # The run of the prompt that caused this one.
        active = await self._start(self._new_active(run, self._options.model), may_ask)
        self.main = self._latest = active
        self._prompted = self._prompted if follows else run
        return active

    def report_failure(self, error: Exception) -> None:
        """Claude Code has failed before any prompt was sent."""
        active = self._new_active(self._new_run(None), None)
        active.report(active.run, error)

    def _new_run(self, prompt: Any, parent: Run | None = None) -> Run:
        options = self._options
        name = options.extra_args.get("agent") or (options.client_app or "").partition("/")[0]
        return self._attachment.run(name or "claude", prompt, instance=options, parent=parent)

    def _new_active(self, run: Run, model: str | None) -> AgentRun:
        variables = {**os.environ, **self._options.env}
        clouds = (name for key, name in _CLOUDS.items() if variables.get(key) in ("1", "true"))
        return AgentRun(self._attachment, run, model, next(clouds, "anthropic"), self.totals)

    async def _start(self, active: AgentRun, may_ask: bool = False) -> AgentRun:
        await active.start(run := active.run)
        if run.input:
            active.messages.append({"role": "user", "content": run.input})
        try:
            if may_ask and _needs_hooks(active) and await self._control.is_bare():
                _refuse(run, "Claude Code in bare mode (--bare or CLAUDE_CODE_SIMPLE)")
            await active.next_turn()
        except BaseException as error:
            await active.fail(run, error)
            raise
        return active

    def report_remainders(self) -> None:
        if (active := self._latest) is not None:
            for call in self.totals.take_remainders(active.run, active.provider):
                active.report_remainder(call, call.usage)

    async def end_turn(self, result: dict[str, Any], pending: Exception | None) -> None:
        """End the run with its result, which hooks may rewrite. Raises what guards raise."""
        self.hooks_are_called = False
        key = "result" if result.get("structured_output") is None else "structured_output"
        if (main := self.main) is not None:
            main.name_session(result.get("session_id"))
            main.run.output = result.get(key)
            if result.get("api_error_type"):
                main.run.attributes[ERROR_TYPE] = error_type(result)
            # Recorded, not raised: that would end sub-agents which Claude Code keeps running.
            if (limit := _LIMITS.get(result.get("subtype", ""))) is not None:
                main.run.error = Stop("Claude Code reached its limit", by=limit)
        error, outcome = (pending, None) if pending else _ending_of(result)
        await self.finish(error, outcome, background_too=False)
        if main is not None and main.run.output is not None:
            result[key] = main.run.output

    async def finish(
        self, error: BaseException | str | None, outcome: str | None, background_too: bool = True
    ) -> None:
        main, self.main = self.main, None
        for active in map(AgentRun.owning, self._sub_agents):
            if background_too or not active.may_outlive_turn():
                with suppress(Exception):  # The turn is over, so a guard has nothing to prevent.
                    await active.finish(error, outcome)
        if main is not None:
            if outcome == outcomes.CANCELLED:
                await main.end_unanswered_call(None, outcome)
            await main.finish(error, outcome)


def _needs_hooks(active: AgentRun) -> bool:
    chains = map(active.hooks_for, _NEED_HOOKS)
    return any(chain.before or chain.around or chain.after for chain in chains)


def _refuse(run: Run, what: str) -> None:
    with inside(run):
        refuse_unseen(what, *_NEED_HOOKS)


def _is_resumed(options: Any) -> bool:
    by_flag = any(flag.startswith(_RESUMING_FLAGS) for flag in options.extra_args)
    return bool(options.resume or options.continue_conversation or by_flag)


def _ending_of(result: dict[str, Any]) -> tuple[str | None, str | None]:
    if result.get("deferred_tool_use"):
        return None, outcomes.PAUSED
    if result.get("subtype") in _LIMITS:
        return None, outcomes.STOPPED
    if str(result.get("terminal_reason")).startswith("aborted"):
        return None, outcomes.CANCELLED
    if result.get("is_error"):
        return str(result.get("result") or result.get("errors") or result.get("subtype")), None
    return None, None
