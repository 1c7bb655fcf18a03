"""One connection to Claude Code. A run lasts from a prompt to its result."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Final

from ...core import context, interceptors, outcomes
from ...core.errors import HookError, Reject, Stop
from ...core.lifecycle import report
from ...core.operations import Run, ToolCall
from ...core.responses import field, text_of
from ..base import Adapter, Attachment, refusal
from .thread import MCP_SERVER, Thread

# Claude Code lets a call through when its hook times out, and an approval may take days.
_HOOK_TIMEOUT: Final = 14 * 24 * 3600
_LIMITS: Final = ("error_max_turns", "error_max_budget_usd")
_CLOUDS: Final = {
    "CLAUDE_CODE_USE_BEDROCK": "aws.bedrock",
    "CLAUDE_CODE_USE_VERTEX": "gcp.vertex_ai",
}
_FIXED_SHAPE: Final = "Claude Code ignores a result that lacks its built-in tool's shape"

mcp_is_muted: Final = ContextVar("mcp_is_muted", default=False)


class Connection:
    def __init__(self, adapter: Adapter, attachment: Attachment, options: Any) -> None:
        self._attachment, self._options = attachment, options
        self._contain, self._patches = adapter.contain, Attachment(adapter)
        self._query: Any = None
        self._has_run = False
        self._main: Thread | None = None
        # By the id of the tool call that started them, and that id by the sub-agent's own.
        self._sub_agents: dict[str, Thread] = {}
        self._started_by: dict[str, str] = {}
        # Those that guards have been asked about, until their result is sent to the model.
        self._calls: dict[str, tuple[Thread, ToolCall]] = {}
        # What a hook raised that must end the run, and the result in whose place it is raised.
        self._halt: Exception | None = None
        self._verdicts: dict[int, Exception] = {}

    def attach(self, query: Any) -> None:
        self._query = query
        for event, hook in (
            ("PreToolUse", self._before_tool),
            ("PostToolUse", self._after_tool),
            ("PostToolUseFailure", self._after_failure),
            ("Stop", self._before_finishing),
            ("SubagentStop", self._before_finishing),
        ):
            matcher = {"matcher": None, "hooks": [self._as_hook(hook)], "timeout": _HOOK_TIMEOUT}
            query.hooks[event] = [*query.hooks.get(event, ()), matcher]
        patch = self._patches.patch
        patch(query.transport, "write", self._wrap_write)
        patch(query.transport, "read_messages", self._wrap_read)
        patch(query.transport, "close", self._wrap_close)
        patch(query, "receive_frame", self._wrap_receive)
        patch(query, "_handle_sdk_mcp_request", self._wrap_in_process_tool)
        if query.can_use_tool is not None:
            patch(query, "can_use_tool", self._wrap_permission)

    def never_started(self, error: Exception) -> None:
        if not self._has_run:
            report(self._new_run(None), error)

    # Runs

    def _new_run(self, prompt: Any) -> Run:
        options = self._options
        name = options.extra_args.get("agent") or (options.client_app or "").partition("/")[0]
        return self._attachment.run(name or "claude", prompt, instance=options)

    async def _start(self, run: Run, model: str | None) -> Thread:
        variables = {**os.environ, **self._options.env}
        clouds = (name for key, name in _CLOUDS.items() if variables.get(key) in ("1", "true"))
        thread = Thread(self._attachment, run, model, next(clouds, "anthropic"))
        await run.astart()
        if run.input:
            thread.messages.append({"role": "user", "content": run.input})
        try:
            await thread.next_turn()
        except BaseException as error:
            await run.aend(error)
            raise
        return thread

    async def _thread(self, started_by: str | None = None) -> Thread:
        """Claude Code also starts turns unprompted, as when a task in the background ends."""
        if self._main is None:
            self._has_run = True
            self._main = await self._start(self._new_run(""), self._options.model)
        if started_by is None:
            return self._main
        if started_by not in self._sub_agents:
            call = self._calls[started_by][1] if started_by in self._calls else None
            args = {} if call is None else call.args
            run = self._attachment.run(
                str(args.get("subagent_type") or "general-purpose"),
                args.get("prompt", ""),
                parent=self._main.run if call is None or call.outcome else call,
            )
            run._cannot = dict.fromkeys(("input", "output"), "Claude Code runs sub-agents itself")
            self._sub_agents[started_by] = await self._start(run, None)
        return self._sub_agents[started_by]

    async def _finish(self, error: BaseException | str | None, outcome: str | None) -> None:
        main, self._main, self._halt = self._main, None, None
        threads = [*reversed(self._sub_agents.values())]
        self._sub_agents.clear()
        self._started_by.clear()
        self._calls.clear()
        for thread in threads:
            with suppress(Exception):  # The result is out: there is nothing left to refuse.
                await thread.finish(error, outcome)
        if main is not None:
            if outcome == outcomes.CANCELLED:
                main.unanswered(None, outcome)
            await main.finish(error, outcome)

    async def _end_sub_agent(self, started_by: Any, outcome: str | None = None) -> None:
        if (thread := self._sub_agents.pop(started_by, None)) is not None:
            thread.run.output = text_of(thread.messages[-1]) if thread.messages else None
            await thread.finish(None, outcome)

    @contextmanager
    def _halting(self, fail_closed: bool = False) -> Iterator[None]:
        """What a hook raises cannot reach the loop, so it is asked to stop, and the caller told."""
        try:
            yield
        except Exception as error:
            if not (fail_closed or interceptors.is_from_hook(error)):
                with self._contain:
                    raise
            elif self._halt is None:
                self._halt = error
                if isinstance(error, Stop) and self._main and self._main.run._stop is None:
                    self._main.run._stop = error
                self._query.spawn_task(self._interrupt())

    async def _interrupt(self) -> None:
        with suppress(Exception):  # It has finished by itself.
            if self._halt is not None:
                await self._query.interrupt()

    # The transport

    def _wrap_write(self, write: Any) -> Any:
        async def write_judged(data: str) -> Any:
            frame = json.loads(data) if '"user"' in data else {}
            if frame.get("type") == "user" and isinstance(message := frame.get("message"), dict):
                prompt = await self._judge_prompt(message.get("content"))
                if prompt is not message.get("content"):
                    data = json.dumps({**frame, "message": {**message, "content": prompt}}) + "\n"
            return await write(data)

        return write_judged

    async def _judge_prompt(self, prompt: Any) -> Any:
        self._has_run = True
        if self._main is None:
            self._main = await self._start(self._new_run(prompt), self._options.model)
            return self._main.run.input
        # A prompt sent in mid-run joins that run, but must pass the same guards.
        run = self._main.run
        first, run.input = run.input, prompt
        try:
            await interceptors.consult(run._chain.before, run, ("input",), True)
            return run.input
        finally:
            run.input = first

    def _wrap_read(self, read_messages: Any) -> Any:
        async def read() -> AsyncIterator[dict[str, Any]]:
            try:
                async for frame in read_messages():
                    with self._halting():
                        await self._read(frame)
                    yield frame
            except Exception as error:
                with self._contain:
                    await self._finish(error, None)
                raise
            with self._contain:
                await self._finish("Claude Code ended without a result", None)

        return read

    def _wrap_close(self, close: Any) -> Any:
        async def close_and_end() -> Any:
            self._patches.detach()
            try:
                with self._contain:
                    await self._finish(self._halt, None if self._halt else outcomes.CANCELLED)
            finally:
                await close()

        return close_and_end

    def _wrap_receive(self, receive_frame: Any) -> Any:
        async def receive(*args: Any, **kwargs: Any) -> Any:
            frame = await receive_frame(*args, **kwargs)
            if (verdict := self._verdicts.pop(id(frame), None)) is not None:
                raise verdict
            return frame

        return receive

    async def _read(self, frame: dict[str, Any]) -> None:
        kind, started_by = frame.get("type"), frame.get("parent_tool_use_id")
        message = frame.get("message") or frame.get("event")
        if kind in ("assistant", "stream_event") and isinstance(message, dict):
            thread = await self._thread(started_by)
            if frame.get("error"):
                thread.unanswered(str(frame["error"]))
            elif message.get("model") != "<synthetic>":
                await thread.hear(
                    {**message, "role": "assistant"} if kind == "assistant" else message
                )
        elif kind == "user" and isinstance(blocks := field(message, "content"), list):
            for block in blocks:
                if field(block, "type") == "tool_result":
                    await self._tool_result(await self._thread(started_by), block)
        elif kind == "result":
            await self._result(frame)
        elif frame.get("subtype") == "task_started" and frame.get("tool_use_id"):
            self._started_by[str(frame.get("task_id"))] = frame["tool_use_id"]
        elif frame.get("subtype") == "task_notification":
            status = {"failed": outcomes.ERROR, "stopped": outcomes.CANCELLED}
            await self._end_sub_agent(frame.get("tool_use_id"), status.get(frame.get("status", "")))
        if self._main is not None and (session_id := frame.get("session_id")):
            self._main.name_session(session_id)

    async def _result(self, frame: dict[str, Any]) -> None:
        halt, error, outcome = self._halt, None, None
        if (main := self._main) is not None:
            main.name_session(frame.get("session_id"))
            with self._contain:
                main.reconcile(frame.get("usage"))
            key = "result" if frame.get("structured_output") is None else "structured_output"
            main.run.output = frame.get(key)
            if frame.get("deferred_tool_use"):
                outcome = outcomes.PAUSED
            elif frame.get("subtype") in _LIMITS:
                outcome = outcomes.STOPPED
            elif str(frame.get("terminal_reason")).startswith("aborted"):
                outcome = outcomes.CANCELLED
            elif frame.get("is_error"):
                error = str(frame.get("result") or frame.get("errors") or frame.get("subtype"))
        try:
            await self._finish(halt or error, None if halt else outcome)
        except Exception as refused:
            if not interceptors.is_from_hook(refused):
                raise
            halt = halt or refused
        if halt is not None:
            self._verdicts[id(frame)] = halt
        elif main is not None and main.run.output is not None:
            frame[key] = main.run.output

    # Tools

    def _as_hook(self, hook: Any) -> Any:
        async def answer(event: dict[str, Any], call_id: str | None, _: Any) -> dict[str, Any]:
            reply: dict[str, Any] = {}
            with self._halting(fail_closed=hook == self._before_tool):
                if self._halt is None:
                    await hook(event, event.get("tool_use_id") or call_id, reply)
            if self._halt is not None:
                reply = {"continue_": False, "stopReason": "A hook ended this run."}
                if hook == self._before_tool:
                    reply |= _denial(reply["stopReason"])
            return reply

        return answer

    async def _before_tool(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        asker = (key for key, sub in self._sub_agents.items() if call_id in sub.requested)
        thread = await self._thread(next(asker, self._started_by.get(event.get("agent_id"))))
        call = thread.tool_call(event["tool_name"], event["tool_input"], call_id)
        if MCP_SERVER not in call.attributes:
            call._cannot = {**call._cannot, "after": _FIXED_SHAPE}
        self._calls[call_id], asked = (thread, call), call.args
        try:
            await call.astart()
        except Reject as veto:
            reply.update(_denial(refusal(veto)))
            await thread.answer(call_id)
        else:
            if (
                call.args is not asked
            ):  # With no decision: "allow" would skip the user's own checks.
                reply.update(_specific("PreToolUse", updatedInput=call.args))

    async def _after_tool(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        if call_id not in self._calls:
            return
        thread, call = self._calls[call_id]
        output = call.output = response = event.get("tool_response")
        await self._end_sub_agent(call_id)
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
        await thread.answer(call_id)

    async def _after_failure(self, event: Any, call_id: str, reply: dict[str, Any]) -> None:
        if call_id not in self._calls:
            return
        thread, call = self._calls[call_id]
        outcome = outcomes.CANCELLED if event.get("is_interrupt") else outcomes.ERROR
        await self._end_sub_agent(call_id, outcome)
        await call.aend(call.error or str(event.get("error")), outcome)
        if outcome == outcomes.ERROR:
            await thread.answer(call_id)

    async def _tool_result(self, thread: Thread, block: dict[str, Any]) -> None:
        """The only word of a call that was malformed, invented or refused permission."""
        call_id = block.get("tool_use_id", "")
        error = (text_of(block) or "the tool failed") if block.get("is_error") else None
        is_ending = self._halt is not None or self._query.interrupted
        thread, call = self._calls.pop(call_id, (thread, None))
        if call is None:
            if error and not is_ending and (asked := thread.requested.get(call_id)):
                report(thread.tool_call(asked["name"], asked.get("input"), call_id), error)
        elif is_ending:
            await call.aend(outcome=outcomes.CANCELLED)
        else:
            await call.aend(call.error or (error and Reject(error, by="permissions")))
        if not is_ending:
            thread.messages.append({"role": "user", "content": [block]})
            await thread.answer(call_id)

    async def _before_finishing(self, event: Any, _: Any, reply: dict[str, Any]) -> None:
        thread = self._main
        if event.get("hook_event_name") == "SubagentStop":
            thread = self._sub_agents.get(self._started_by.get(event.get("agent_id"), ""))
        if thread is None or (step := thread.step) is None:
            return
        if (veto := await thread.answered(step, step.output, final=True)) is not None:
            reply.update(decision="block", reason=veto)
            thread.messages.append({"role": "user", "content": veto})
            await thread.next_turn()

    def _wrap_permission(self, can_use_tool: Any) -> Any:
        async def ask(name: str, args: Any, request: Any) -> Any:
            _, call = self._calls.get(request.tool_use_id, (None, None))
            with nullcontext() if call is None else call.waiting():
                answer = await can_use_tool(name, args, request)
            if call is not None and field(answer, "behavior") == "deny":
                call.reject(answer.message, by="human")
            return answer

        return ask

    def _wrap_in_process_tool(self, handle: Any) -> Any:
        async def handle_within_call(server: str, message: dict[str, Any]) -> Any:
            call_id = field(field(message.get("params"), "_meta"), "claudecode/toolUseId")
            # Each request has a task of its own, so neither of these needs undoing.
            mcp_is_muted.set(self._attachment.spans is not False)
            if call_id in self._calls:
                context.enter(self._calls[call_id][1])
            return await handle(server, message)

        return handle_within_call


def _specific(event: str, **fields: Any) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def _denial(reason: str) -> dict[str, Any]:
    return _specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)
