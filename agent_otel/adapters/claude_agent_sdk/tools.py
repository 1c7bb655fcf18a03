"""A tool call lasts from Claude Code's hook before it to the one after, or else to its result."""

from __future__ import annotations

from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, Final

from ...core import context, outcomes
from ...core.errors import HookError, Reject
from ...core.lifecycle import report
from ...core.responses import field, text_of
from ..base import Attachment, refusal
from .runs import Runs
from .thread import MCP_SERVER, Thread

_FIXED_SHAPE: Final = "Claude Code ignores a result that lacks its built-in tool's shape"

mcp_is_muted: Final = ContextVar("mcp_is_muted", default=False)


class Tools:
    """The hooks fill in `reply`, so that it holds even if what follows it raises."""

    def __init__(self, attachment: Attachment, runs: Runs) -> None:
        self._attachment, self._runs, self._calls = attachment, runs, runs.calls

    async def before(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        thread = self._runs.find(event.get("agent_id"), call_id) or await self._runs.thread()
        call = thread.tool_call(event["tool_name"], event["tool_input"], call_id)
        if MCP_SERVER not in call.attributes:
            call._cannot = {**call._cannot, "after": _FIXED_SHAPE}
        thread.judged.add(call_id)
        asked = call.args
        try:
            await self._calls.track(call_id, call).astart()
        except Reject as veto:
            reply.update(denial(refusal(veto)))
            await thread.answer(call_id)
        else:
            # With no decision: "allow" would skip the user's own checks.
            if call.args is not asked:
                reply.update(_specific("PreToolUse", updatedInput=call.args))

    async def after(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        if (call := self._calls.get(call_id)) is None:
            return
        output = call.output = response = event.get("tool_response")
        await self._runs.tool_answered(call_id, response)
        try:
            await call.aend()
            output = call.output
        except Reject as veto:
            output = refusal(veto)
        if output is not response:
            is_same_shape = type(output) is type(response) and (
                not isinstance(output, dict) or output.keys() == response.keys()
            )
            if not (is_same_shape or MCP_SERVER in call.attributes):
                raise HookError(f"a hook cannot rewrite the result of {call.name}: {_FIXED_SHAPE}")
            reply.update(_specific("PostToolUse", updatedToolOutput=output))
        await Thread.of(call).answer(call_id)

    async def after_failure(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        if (call := self._calls.get(call_id)) is None:
            return
        outcome = outcomes.CANCELLED if event.get("is_interrupt") else outcomes.ERROR
        if (sub_agent := self._runs.sub_agent(call_id)) is not None:
            await sub_agent.hand_back(outcome)
        await call.aend(call.error or str(event.get("error")), outcome)
        if outcome == outcomes.ERROR:
            await Thread.of(call).answer(call_id)

    async def hear_result(self, thread: Thread, block: dict[str, Any], is_ending: bool) -> None:
        """The only word of a call that was malformed, invented or refused permission."""
        call_id = block.get("tool_use_id", "")
        error = (text_of(block) or "the tool failed") if block.get("is_error") else None
        if (call := self._calls.get(call_id)) is not None:
            thread = Thread.of(call)
            if is_ending:
                await call.aend(outcome=outcomes.CANCELLED)
            else:
                await call.aend(call.error or (error and Reject(error, by="permissions")))
        if is_ending:
            return
        if error and call_id not in thread.judged and (asked := thread.requested.get(call_id)):
            report(thread.tool_call(asked["name"], asked.get("input"), call_id), error)
        thread.messages.append({"role": "user", "content": [block]})
        await thread.answer(call_id)

    def wrap_permission(self, can_use_tool: Any) -> Any:
        async def ask(name: str, args: Any, request: Any) -> Any:
            call = self._calls.get(request.tool_use_id)
            with nullcontext() if call is None else call.waiting():
                answer = await can_use_tool(name, args, request)
            if call is not None and field(answer, "behavior") == "deny":
                call.reject(answer.message, by="human")
            return answer

        return ask

    def wrap_in_process_tool(self, handle: Any) -> Any:
        async def handle_within_call(server: str, message: dict[str, Any]) -> Any:
            call_id = field(field(message.get("params"), "_meta"), "claudecode/toolUseId")
            # Each request has a task of its own, so neither of these needs undoing.
            mcp_is_muted.set(self._attachment.spans is not False)
            if (call := self._calls.get(call_id)) is not None:
                context.enter(call)
            return await handle(server, message)

        return handle_within_call


def denial(reason: str) -> dict[str, Any]:
    return _specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)


def _specific(event: str, **fields: Any) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}
