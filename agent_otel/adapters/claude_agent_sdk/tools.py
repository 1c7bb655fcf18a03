"""Tool calls. Each opens at `PreToolUse`, and ends at `PostToolUse` or else at its result."""

from __future__ import annotations

import json
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any, Final

from claude_agent_sdk import PermissionResultAllow, PermissionResultDeny

from ...core import internal
from ...core.internal import interceptors, phases
from ...kit import (
    HookError,
    Reject,
    ToolCall,
    UnknownTool,
    field,
    inside,
    is_from_hook,
    limit,
    outcomes,
    refusal,
    text_of,
)
from . import in_process, results
from .agent_run import MCP_SERVER, STRUCTURED_OUTPUT, AgentRun
from .pending_error import PendingError
from .runs import Runs
from .user_hooks import UserHooks

ENDED: Final = "A hook ended this run."
_FIXED_SHAPE: Final = "Claude Code ignores a result that lacks its built-in tool's shape"


class Tools:
    """The hook methods edit `reply` in place, so that it is sent even if they then raise."""

    def __init__(self, runs: Runs, pending: PendingError, user_hooks: UserHooks) -> None:
        self._runs, self._calls = runs, runs.calls
        self._pending, self._user_hooks = pending, user_hooks
        # Built-in tools' results that hooks have changed: the tool, the original and the rewrite.
        self._rewrites: dict[str, tuple[str, Any, Any]] = {}
        # Set while the conversation holds a result that a hook meant to keep from the model.
        self.leak: HookError | None = None

    # Arguments

    async def before(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        active = await self._runs.agent_of_hook(event)
        active.guarded_calls.add(call_id)
        await active.wait_for_model_guards()
        is_guarded = bool(active.hooks_for(ToolCall).before)
        theirs = await self._user_hooks.rewrites(
            "PreToolUse", call_id, "updatedInput", wait=is_guarded
        )
        call = active.tool_call(event["tool_name"], [event["tool_input"], *theirs][-1], call_id)
        if MCP_SERVER not in call.attributes:
            limit(call, _FIXED_SHAPE, "after")
        asked = call.args
        if (refused := await active.start(self._calls.track(call_id, call))) is not None:
            reply.update(denial(refused))
        elif call.args is not asked or (theirs and is_guarded):
            # With no decision: "allow" would skip the user's own checks.
            reply.update(_specific("PreToolUse", updatedInput=_sendable(call, call.args)))

    async def _guard_again(self, call: ToolCall, args: dict[str, Any]) -> str | None:
        """Run guards on arguments that have changed since. Returns the refusal, if any."""
        with self._pending.catching(fail_closed=True):
            try:
                await _run_guards(call, args)
                _sendable(call, call.args)
            except Reject as veto:
                call.fail(veto)
                return refusal(veto)
            except Exception as error:
                await AgentRun.owning(call).fail(call, error)
                raise
            return None
        return ENDED

    def wrap_permission(self, can_use_tool: Any) -> Any:
        async def ask(name: str, args: Any, request: Any) -> Any:
            call, shown = self._calls.get(request.tool_use_id), deepcopy(args)
            with nullcontext() if call is None else call.waiting():
                answer = await can_use_tool(name, args, request)
            if call is not None and isinstance(answer, PermissionResultDeny):
                call.reject(answer.message, by="human")
            elif call is not None and isinstance(answer, PermissionResultAllow):
                final = args if answer.updated_input is None else answer.updated_input
                if final != shown:
                    if (reason := await self._guard_again(call, final)) is not None:
                        return PermissionResultDeny(message=reason)
                    return replace(answer, updated_input=call.args)
            return answer

        return ask

    def wrap_permission_hook(self, hook: Any) -> Any:
        async def ask(event: Any, *args: Any) -> Any:
            call, shown = self._call_asked_about(event), deepcopy(event.get("tool_input"))
            reply = await hook(event, *args)
            decision = field(field(reply, "hookSpecificOutput"), "decision")
            if call is None or (final := field(decision, "updatedInput")) in (None, shown):
                return reply
            if (reason := await self._guard_again(call, final)) is None:
                decision = {**decision, "updatedInput": call.args}
            else:
                decision = {"behavior": "deny", "message": reason}
            return reply | _specific("PermissionRequest", decision=decision)

        return ask

    def _call_asked_about(self, event: Any) -> ToolCall | None:
        """A `PermissionRequest` event has no call id, so match by name and arguments."""
        name, args = event["tool_name"], event["tool_input"]
        named = [call for call in self._calls if name.endswith(call.name)]
        return next((call for call in named if call.args == args), named[0] if named else None)

    async def check_in_process(self, request: dict[str, Any]) -> str | None:
        """The last check of an in-process tool's arguments. Returns why it may not run."""
        if (call_id := in_process.call_id(request)) is None:
            return None
        if (call := self._calls.get(call_id)) is None:
            with self._pending.catching():
                self._runs.refuse_without_hooks()
            return ENDED if self._pending.error else None
        params, reason = request["message"]["params"], None
        if (args := params.get("arguments") or {}) != call.args:
            reason = await self._guard_again(call, args)
            call.state[Tools] = True  # Claude Code's record of the arguments is then out of date.
            params["arguments"] = call.args
        return reason

    async def _check_what_ran(self, call: ToolCall, args: Any) -> None:
        """A permission tool or a configured permission hook may have changed the arguments."""
        if call.state.get(Tools) or not isinstance(args, dict) or args == call.args:
            return
        try:
            is_allowed = await _run_guards(call, args)
        except Reject:
            is_allowed = False
        if not is_allowed:
            call.args = args
            raise HookError(
                f"{call.name} ran with arguments that were changed while its permission was asked "
                "for, and that a guard does not allow; change them in can_use_tool instead"
            )

    # Results

    async def after(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        call, original = self._calls.get(call_id), event.get("tool_response")
        is_mcp = event["tool_name"].startswith("mcp__")
        keys = ["updatedToolOutput", *(["updatedMCPToolOutput"] if is_mcp else [])]
        is_guarded = call is not None and bool(internal.chain_of(call).after)
        theirs = await self._user_hooks.rewrites("PostToolUse", call_id, *keys, wait=is_guarded)
        if call is None:
            return
        AgentRun.owning(call).has_structured_output |= call.name == STRUCTURED_OUTPUT
        usable = (output for output in theirs if is_mcp or results.fits(output, original))
        given = call.output = [original, *usable][-1]
        try:
            await self._check_what_ran(call, event.get("tool_input"))
            await self._runs.tool_answered(call_id, original)
            output = await AgentRun.owning(call).end(call, given)
            if output is given and not (theirs and is_guarded):
                return
            if not (is_mcp or results.fits(output, original)):
                raise HookError(f"a hook cannot rewrite the result of {call.name}: {_FIXED_SHAPE}")
            output = results.as_mcp_result(output) if is_mcp else _sendable(call, output)
        except Exception as error:
            if is_from_hook(error):
                withheld = ENDED if is_mcp else results.blanked(original)
                reply.update(_specific("PostToolUse", updatedToolOutput=withheld))
                await call.aend(error)
            raise
        if not is_mcp and output != original:
            self._rewrites[call_id] = call.name, original, output
        reply.update(_specific("PostToolUse", updatedToolOutput=output))

    def check_rewrite(self, call_id: str, shown: Any) -> None:
        """A rewrite with the right keys and types may still break a rule of its tool's."""
        if (rewrite := self._rewrites.pop(call_id, None)) is not None:
            name, original, output = rewrite
            if results.shows_what_was_removed(shown, original, output):
                raise self._ignored(name)

    def _ignored(self, name: str) -> HookError:
        self.leak = HookError(
            f"a hook cannot rewrite the result of {name}: {_FIXED_SHAPE}. This conversation now "
            "holds the original, so it may not go on: send /clear, or start another"
        )
        return self.leak

    async def after_failure(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        if (call := self._calls.get(call_id)) is None:
            return
        outcome = outcomes.CANCELLED if event.get("is_interrupt") else None
        if (sub_agent := self._runs.sub_agent(call_id)) is not None:
            await sub_agent.end_sub_agent(outcome or outcomes.ERROR)
        try:
            await self._check_what_ran(call, event.get("tool_input"))
        finally:
            await call.aend(call.error or str(event.get("error")), outcome)

    async def read_tool_result(
        self, active: AgentRun, block: Any, kept: Any, is_ending: bool
    ) -> None:
        """Only its result reports a call that was malformed, invented or denied permission.

        `kept` is the result that Claude Code went on with. It is not sent for a sub-agent.
        """
        call_id = block.get("tool_use_id", "")
        error = (text_of(block) or "the tool failed") if block.get("is_error") else None
        if (call := self._calls.get(call_id)) is not None:
            if is_ending:
                await call.aend(outcome=outcomes.CANCELLED)
            elif call.name == STRUCTURED_OUTPUT:  # It needs no permission, so this is bad input.
                await call.aend(call.error or error)
            else:
                await call.aend(call.error or (error and Reject(error, by="permissions")))
        asked, was_guarded = active.read_tool_result(block), call_id in active.guarded_calls
        if (rewrite := self._rewrites.get(call_id)) is not None and kept == rewrite[1]:
            raise self._ignored(rewrite[0])
        if asked is not None and not (is_ending or was_guarded):
            call = active.tool_call(asked.name, asked.args, call_id)
            if error:
                is_invented = "No such tool available" in error
                active.report(
                    call, UnknownTool(error) if is_invented else error, began_ns=asked.at_ns
                )
            else:
                call.output = block.get("content")
                phases.report_unguarded(
                    active.adopt(call), "Claude Code did not call its hooks", asked.at_ns
                )
                self._runs.refuse_without_hooks()


async def _run_guards(call: ToolCall, args: dict[str, Any]) -> bool:
    """Run `before` hooks on new arguments. Returns whether they left them unchanged."""
    call.args = args
    with inside(call):
        await interceptors.run_guards(internal.chain_of(call).before, call, ("args",), True)
    return call.args is args


def _sendable(call: ToolCall, value: Any) -> Any:
    """Claude Code would ignore a reply that cannot be encoded, and use the original value."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise HookError(f"a hook's rewrite for {call.name} must be JSON, for Claude Code") from None
    return value


def denial(reason: str) -> dict[str, Any]:
    return _specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)


def _specific(event: str, **fields: Any) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}
