"""The runs of one connection: one from each prompt to its result, and their sub-agents."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, Final

from ...core import interceptors, outcomes
from ...core.errors import Stop
from ...core.lifecycle import report
from ...core.operations import Run, ToolCall
from ...core.tracker import Tracker
from ..base import Attachment
from .ledger import Ledger
from .thread import Thread

_SUB_AGENT_TOOLS: Final = ("Agent", "Task")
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
    def __init__(self, attachment: Attachment, options: Any) -> None:
        self._attachment, self._options = attachment, options
        self.ledger = Ledger(_is_resumed(options))
        self.main: Thread | None = None
        # Tool calls by their id, and sub-agents by that of the call that started them.
        self.calls: Tracker[ToolCall] = Tracker()
        self._sub_agents: Tracker[Run] = Tracker()
        self._has_run = False

    def never_started(self, error: Exception) -> None:
        if not self._has_run:
            report(self._new_run(None), error)

    async def judge_prompt(self, prompt: Any) -> Any:
        if self.main is None:
            return (await self._start_main(prompt)).run.input
        # A prompt sent in mid-run joins that run, but must pass the same guards.
        run = self.main.run
        first, run.input = run.input, prompt
        try:
            await interceptors.consult(run._chain.before, run, ("input",), True)
            return run.input
        finally:
            run.input = first

    async def thread(self, started_by: str | None = None) -> Thread:
        """Claude Code also starts turns unprompted, as when a task in the background ends."""
        if started_by is None:
            return self.main or await self._start_main("")
        return self.sub_agent(started_by) or await self._start_sub_agent(started_by)

    def sub_agent(self, started_by: str | None) -> Thread | None:
        run = self._sub_agents.get(started_by)
        return None if run is None else Thread.of(run)

    def find(self, agent_id: str | None, call_id: str | None = None) -> Thread | None:
        """The sub-agent that asked for this call, else the one with this id."""
        threads = [*map(Thread.of, self._sub_agents)]
        askers = (thread for thread in threads if call_id in thread.requested)
        named = (thread for thread in threads if agent_id and thread.agent_id == agent_id)
        return next(askers, None) or next(named, None)

    def has_outlived_its_turn(self, stop: Stop) -> bool:
        """Whether this is about a sub-agent in the background, and not the run now under way."""
        if (stopped := stop._owner) is None:
            return False
        run = self.main and self.main.run
        return not (run and (stopped._is_within(run) or run._is_within(stopped)))

    # Sub-agents

    async def task_started(self, started_by: str | None, agent_id: str | None) -> Thread | None:
        """A command in the background is a task too."""
        call = self.calls.get(started_by)
        if call is None or call.name not in _SUB_AGENT_TOOLS:
            return None
        thread = await self.thread(started_by)
        thread.agent_id = thread.agent_id or agent_id
        return thread

    async def task_changed(self, agent_id: str | None, status: str | None) -> None:
        if status in _TASK_OUTCOMES and (thread := self.find(agent_id)) is not None:
            thread.is_done = True
            # Otherwise its tool's result is still to come, and tells of its last request.
            if thread.in_background or status != "completed":
                await thread.hand_back(_TASK_OUTCOMES[status])

    async def tool_answered(self, call_id: str, response: Any) -> None:
        """If the call started a sub-agent, that has finished or has moved to the background."""
        about = response if isinstance(response, dict) else {}
        if about.get("status") == "async_launched":
            await self.task_started(call_id, about.get("agentId"))
        if (thread := self.sub_agent(call_id)) is None:
            return
        if about.get("status") == "async_launched" and not thread.is_done:
            thread.move_to_background()
        else:
            await thread.hear_last_request(about.get("usage"), about.get("resolvedModel"))
            await thread.hand_back()

    async def _start_sub_agent(self, started_by: str) -> Thread:
        call = self.calls.get(started_by)
        args = {} if call is None else call.args
        run = self._attachment.run(
            str(args.get("subagent_type") or "general-purpose"),
            args.get("prompt", ""),
            parent=call or (await self.thread()).run,
        )
        run._cannot = dict.fromkeys(("input", "output"), "Claude Code runs sub-agents itself")
        return await self._start(self._sub_agents.track(started_by, run), None)

    # Starting and ending

    def _new_run(self, prompt: Any) -> Run:
        options = self._options
        name = options.extra_args.get("agent") or (options.client_app or "").partition("/")[0]
        return self._attachment.run(name or "claude", prompt, instance=options)

    async def _start_main(self, prompt: Any) -> Thread:
        self._has_run = True
        self.main = await self._start(self._new_run(prompt), self._options.model)
        return self.main

    async def _start(self, run: Run, model: str | None) -> Thread:
        variables = {**os.environ, **self._options.env}
        clouds = (name for key, name in _CLOUDS.items() if variables.get(key) in ("1", "true"))
        thread = Thread(self._attachment, run, model, next(clouds, "anthropic"), self.ledger)
        await run.astart()
        if run.input:
            thread.messages.append({"role": "user", "content": run.input})
        try:
            await thread.next_turn()
        except BaseException as error:
            await run.aend(error)
            raise
        return thread

    def count_totals(self, result: dict[str, Any]) -> None:
        if self.main is not None:
            self.main.reconcile(result.get("usage"))
            for model, usage in self.ledger.settle(result.get("modelUsage") or {}):
                self.main.add_remainder(model, usage)

    async def conclude(self, result: dict[str, Any], halt: Exception | None) -> None:
        """End the run with its result, which hooks may rewrite. What guards raise is raised."""
        key = "result" if result.get("structured_output") is None else "structured_output"
        if (main := self.main) is not None:
            main.name_session(result.get("session_id"))
            main.run.output = result.get(key)
            # Only noted: a Stop in force would end sub-agents that Claude Code lets go on.
            if (limit := _LIMITS.get(result.get("subtype", ""))) is not None:
                main.run.error = Stop("Claude Code reached its limit", by=limit)
        error, outcome = (halt, None) if halt else _ending_of(result)
        await self.finish(error, outcome, background_too=False)
        if main is not None and main.run.output is not None:
            result[key] = main.run.output

    async def finish(
        self, error: BaseException | str | None, outcome: str | None, background_too: bool = True
    ) -> None:
        main, self.main = self.main, None
        for thread in map(Thread.of, self._sub_agents):
            if background_too or not thread.may_outlive_turn():
                with suppress(Exception):  # The result is out: there is nothing left to refuse.
                    await thread.finish(error, outcome)
        if main is not None:
            if outcome == outcomes.CANCELLED:
                main.unanswered(None, outcome)
            await main.finish(error, outcome)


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
