"""Our hooks in Claude Code. It waits for each, so they are where guards can hold it back."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Final

from claude_agent_sdk import HookMatcher

from ...kit import (
    Stop,
)
from ...kit.patching import Wrap
from .control import ControlChannel
from .halt import Halt
from .other_hooks import REWRITING_EVENTS, OtherHooks
from .runs import Runs
from .tools import ENDED, Tools, denial

# Claude Code gives up on a hook that times out, and an approval may take days.
_TIMEOUT: Final = 14 * 24 * 3600


class ProgramHooks:
    def __init__(
        self,
        control: ControlChannel,
        runs: Runs,
        tools: Tools,
        halt: Halt,
        fixed_reply: Callable[[], dict[str, Any] | None],
    ) -> None:
        self._control, self._runs, self._tools, self._halt = control, runs, tools, halt
        self._fixed_reply = fixed_reply

    def added_to(self, theirs: dict[str, Any], others: OtherHooks) -> dict[str, Any]:
        """A copy of the user's hooks, with ours after them."""
        hooks = dict(theirs)
        wrappers: dict[str, Wrap] = {name: partial(others.wrap, name) for name in REWRITING_EVENTS}
        wrappers["PermissionRequest"] = self._tools.wrap_permission_hook
        for event in wrappers.keys() & theirs.keys():
            hooks[event] = [_wrapped(matcher, wrappers[event]) for matcher in theirs[event]]
        for event, hook in {
            "UserPromptSubmit": self._before_turn,
            "SubagentStart": self._before_sub_agent,
            "PreToolUse": self._tools.before,
            "PostToolUse": self._tools.after,
            "PostToolUseFailure": self._tools.after_failure,
            "PostToolBatch": self._after_tools,
            "Stop": self._before_finishing,
            "SubagentStop": self._before_finishing,
        }.items():
            ours = HookMatcher(hooks=[self._answering(event, hook)], timeout=_TIMEOUT)
            hooks[event] = [*hooks.get(event, ()), ours]
        return hooks

    def _answering(self, name: str, hook: Any) -> Any:
        # A result stays in the session, so it is judged even in a run that is ending. An interrupt
        # could overtake the reply that withholds it.
        is_of_result = name == "PostToolUse"

        async def answer(event: dict[str, Any], call_id: str | None, _: Any) -> dict[str, Any]:
            if (fixed := self._fixed_reply()) is not None:
                return fixed
            reply: dict[str, Any] = {}
            self._runs.hooks_are_called = True
            with self._halt.catching(name == "PreToolUse", not is_of_result) as raised:
                if self._halt.error is None or is_of_result:
                    await hook(event, event.get("tool_use_id") or call_id, reply)
            if raised or self._halt.error is not None:
                reply |= {"continue_": False, "stopReason": ENDED}
                reply |= denial(ENDED) if name == "PreToolUse" else {}
                if name == "SubagentStart":
                    # Claude Code starts it whatever the reply says. One that is no task of its
                    # own cannot be stopped like this, and stops at its first tool.
                    await self._control.request("stop_task", task_id=event["agent_id"])
            return reply

        return answer

    async def _before_turn(self, event: Any, *_: Any) -> None:
        try:
            thread = await self._runs.turn(event.get("prompt"))
        except Stop as stop:  # The run that it follows is stopped, and so there is none to stop.
            self._halt.error = stop
            raise
        if not thread.has_asked:
            await self._runs.before_request(thread)

    async def _before_sub_agent(self, event: Any, *_: Any) -> None:
        await self._runs.before_request(await self._runs.agent(event))

    async def _after_tools(self, event: Any, *_: Any) -> None:
        thread = await self._runs.agent(event)
        for call in event.get("tool_calls", ()):
            self._tools.check_rewrite(call["tool_use_id"], call.get("tool_response"))
        thread.tools_answered()
        if not thread.has_structured_output:  # After that, the model is not asked again.
            await self._runs.before_request(thread)

    async def _before_finishing(self, event: Any, _: Any, reply: dict[str, Any]) -> None:
        runs = self._runs
        thread = runs.find(event["agent_id"]) if "agent_id" in event else runs.main
        if thread is None:
            return
        if thread is not runs.main and not runs.hears_sub_agents_text:
            thread.hear_answer(event.get("last_assistant_message") or "")
        if (veto := await thread.judge_answer()) is not None:
            await runs.before_request(thread)
            reply.update(decision="block", reason=veto)
        elif thread.is_unannounced:
            await thread.hand_back()


def _wrapped(matcher: Any, wrap: Wrap) -> Any:
    if callbacks := getattr(matcher, "hooks", None):
        matcher = copy(matcher)
        matcher.hooks = [*map(wrap, callbacks)]
    return matcher
