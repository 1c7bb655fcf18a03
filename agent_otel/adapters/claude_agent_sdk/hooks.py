"""The hooks that we register with Claude Code. It waits for each reply, so guards run here."""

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
from .pending_error import PendingError
from .runs import Runs
from .tools import ENDED, Tools, denial
from .user_hooks import REWRITING_EVENTS, UserHooks

# Claude Code gives up on a hook that times out, and an approval may take days.
_TIMEOUT: Final = 14 * 24 * 3600


class AdapterHooks:
    def __init__(
        self,
        control: ControlChannel,
        runs: Runs,
        tools: Tools,
        pending: PendingError,
        fixed_reply: Callable[[], dict[str, Any] | None],
    ) -> None:
        self._control, self._runs, self._tools, self._pending = control, runs, tools, pending
        self._fixed_reply = fixed_reply

    def added_to(self, theirs: dict[str, Any], user_hooks: UserHooks) -> dict[str, Any]:
        """A copy of the user's hooks, with ours after them."""
        hooks = dict(theirs)
        wrappers: dict[str, Wrap] = {
            name: partial(user_hooks.wrap, name) for name in REWRITING_EVENTS
        }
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
            ours = HookMatcher(hooks=[self._callback(event, hook)], timeout=_TIMEOUT)
            hooks[event] = [*hooks.get(event, ()), ours]
        return hooks

    def _callback(self, name: str, hook: Any) -> Any:
        # A result stays in the session, so guards check it even in a run that is ending. An
        # interrupt could overtake the reply that withholds it, so none is sent.
        is_of_result = name == "PostToolUse"

        async def answer(event: dict[str, Any], call_id: str | None, _: Any) -> dict[str, Any]:
            if (fixed := self._fixed_reply()) is not None:
                return fixed
            reply: dict[str, Any] = {}
            self._runs.hooks_are_called = True
            with self._pending.catching(name == "PreToolUse", not is_of_result) as raised:
                if self._pending.error is None or is_of_result:
                    await hook(event, event.get("tool_use_id") or call_id, reply)
            if raised or self._pending.error is not None:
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
            active = await self._runs.turn(event.get("prompt"))
        except Stop as stop:  # The prompt's run is stopped, so no run has opened for this turn.
            self._pending.error = stop
            raise
        if not active.has_asked:
            await self._runs.before_request(active)

    async def _before_sub_agent(self, event: Any, *_: Any) -> None:
        await self._runs.before_request(await self._runs.agent_of_hook(event))

    async def _after_tools(self, event: Any, *_: Any) -> None:
        active = await self._runs.agent_of_hook(event)
        for call in event.get("tool_calls", ()):
            self._tools.check_rewrite(call["tool_use_id"], call.get("tool_response"))
        active.tools_answered()
        if not active.has_structured_output:  # Structured output ends the turn.
            await self._runs.before_request(active)

    async def _before_finishing(self, event: Any, _: Any, reply: dict[str, Any]) -> None:
        runs = self._runs
        active = runs.find(event["agent_id"]) if "agent_id" in event else runs.main
        if active is None:
            return
        if active is not runs.main and not runs.forwards_sub_agent_text:
            active.record_answer(event.get("last_assistant_message") or "")
        if (veto := await active.check_final_answer()) is not None:
            await runs.before_request(active)
            reply.update(decision="block", reason=veto)
        elif active.is_unannounced:
            await active.end_sub_agent()


def _wrapped(matcher: Any, wrap: Wrap) -> Any:
    if callbacks := getattr(matcher, "hooks", None):
        matcher = copy(matcher)
        matcher.hooks = [*map(wrap, callbacks)]
    return matcher
