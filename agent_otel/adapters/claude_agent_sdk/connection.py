"""One connection to Claude Code: hears its messages, answers its hooks, and asks it to stop."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

from ...core import interceptors, outcomes
from ...core.errors import Stop
from ...core.responses import field
from ..base import Adapter, Attachment
from .runs import Runs
from .tools import Tools, denial

# Claude Code lets a call through when its hook times out, and an approval may take days.
_HOOK_TIMEOUT: Final = 14 * 24 * 3600
_ENDED: Final = "A hook ended this run."


class Connection:
    def __init__(self, adapter: Adapter, attachment: Attachment, options: Any) -> None:
        self._contain, self._patches = adapter.contain, Attachment(adapter)
        self._query: Any = None
        self._hears_sub_agents_text = options.forward_subagent_text
        self.runs = Runs(attachment, options)
        self._tools = Tools(attachment, self.runs)
        # What a hook raised that must end the run, and the result in whose place it is raised.
        self._halt: Exception | None = None
        self._verdicts: dict[int, Exception] = {}

    def attach(self, query: Any) -> None:
        self._query, tools = query, self._tools
        for event, hook in (
            ("PreToolUse", self._as_hook(tools.before, is_gate=True)),
            ("PostToolUse", self._as_hook(tools.after)),
            ("PostToolUseFailure", self._as_hook(tools.after_failure)),
            ("Stop", self._as_hook(self._before_finishing)),
            ("SubagentStop", self._as_hook(self._before_finishing)),
        ):
            matcher = {"matcher": None, "hooks": [hook], "timeout": _HOOK_TIMEOUT}
            query.hooks[event] = [*query.hooks.get(event, ()), matcher]
        patch = self._patches.patch
        patch(query.transport, "write", self._wrap_write)
        patch(query.transport, "read_messages", self._wrap_read)
        patch(query.transport, "close", self._wrap_close)
        patch(query, "receive_frame", self._wrap_receive)
        patch(query, "_handle_sdk_mcp_request", tools.wrap_in_process_tool)
        if query.can_use_tool is not None:
            patch(query, "can_use_tool", tools.wrap_permission)

    # Stopping

    @contextmanager
    def _halting(self, fail_closed: bool = False) -> Iterator[list[Exception]]:
        """What a hook raises cannot reach the loop, so it is asked to stop, and the caller told."""
        raised: list[Exception] = []
        try:
            yield raised
        except Exception as error:
            if fail_closed or interceptors.is_from_hook(error):
                raised.append(error)
                self._begin_halt(error)
            else:
                with self._contain:
                    raise

    def _begin_halt(self, error: Exception) -> None:
        if self._halt is not None:
            return
        if isinstance(error, Stop):
            if self.runs.has_outlived_its_turn(error):  # It sticks, and ends only that sub-agent.
                return
            if (main := self.runs.main) is not None and main.run._stop is None:
                main.run._stop = error
        self._halt = error
        self._query.spawn_task(self._interrupt())

    async def _interrupt(self) -> None:
        with suppress(Exception):  # It has finished by itself.
            if self._halt is not None:
                await self._query.interrupt()

    async def _finish(self, error: BaseException | str | None, outcome: str | None = None) -> None:
        self._halt = None
        with self._contain:
            await self.runs.finish(error, outcome)

    # Hooks

    def _as_hook(self, hook: Any, is_gate: bool = False) -> Any:
        async def answer(event: dict[str, Any], call_id: str | None, _: Any) -> dict[str, Any]:
            reply: dict[str, Any] = {}
            with self._halting(fail_closed=is_gate) as raised:
                if self._halt is None:
                    await hook(event, event.get("tool_use_id") or call_id, reply)
            if raised or self._halt is not None:
                reply = {"continue_": False, "stopReason": _ENDED}
                reply |= denial(_ENDED) if is_gate else {}
            return reply

        return answer

    async def _before_finishing(self, event: Any, _: Any, reply: dict[str, Any]) -> None:
        thread = self.runs.main
        if event.get("hook_event_name") == "SubagentStop":
            thread = self.runs.find(event.get("agent_id"))
            if thread is not None and not self._hears_sub_agents_text:
                thread.hear_answer(event.get("last_assistant_message") or "")
        if thread is not None and (veto := await thread.judge_answer()) is not None:
            reply.update(decision="block", reason=veto)

    # The transport

    def _wrap_write(self, write: Any) -> Any:
        async def write_judged(data: str) -> Any:
            frame = json.loads(data) if '"user"' in data else {}
            if frame.get("type") == "user" and isinstance(message := frame.get("message"), dict):
                prompt = await self.runs.judge_prompt(message.get("content"))
                if prompt is not message.get("content"):
                    data = json.dumps({**frame, "message": {**message, "content": prompt}}) + "\n"
            return await write(data)

        return write_judged

    def _wrap_read(self, read_messages: Any) -> Any:
        async def read() -> AsyncIterator[dict[str, Any]]:
            try:
                async for frame in read_messages():
                    with self._halting():
                        await self._read(frame)
                    yield frame
            except Exception as error:
                await self._finish(error)
                raise
            await self._finish("Claude Code ended without a result")

        return read

    def _wrap_close(self, close: Any) -> Any:
        async def close_and_end() -> Any:
            self._patches.detach()
            try:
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
        runs, kind, started_by = self.runs, frame.get("type"), frame.get("parent_tool_use_id")
        message = frame.get("message") or frame.get("event")
        if kind in ("assistant", "stream_event") and isinstance(message, dict):
            thread = await runs.thread(started_by)
            if frame.get("error"):
                thread.unanswered(str(frame["error"]))
            elif message.get("model") != "<synthetic>":
                await thread.hear(
                    {**message, "role": "assistant"} if kind == "assistant" else message
                )
        elif kind == "user" and isinstance(blocks := field(message, "content"), list):
            for block in blocks:
                if field(block, "type") == "tool_result":
                    is_ending = self._halt is not None or self._query.interrupted
                    await self._tools.hear_result(await runs.thread(started_by), block, is_ending)
        elif kind == "result":
            await self._read_result(frame)
        elif kind == "conversation_reset":
            runs.ledger.reset()
        elif frame.get("subtype") == "task_started":
            await runs.task_started(frame.get("tool_use_id"), frame.get("task_id"))
        elif frame.get("subtype") in ("task_notification", "task_updated"):
            status = field(frame.get("patch") or frame, "status")
            await runs.task_changed(frame.get("task_id"), status)
        if runs.main is not None:
            runs.main.name_session(frame.get("session_id"))

    async def _read_result(self, frame: dict[str, Any]) -> None:
        with self._contain:
            self.runs.count_totals(frame)
        halt, self._halt = self._halt, None
        try:
            await self.runs.conclude(frame, halt)
        except Exception as refused:
            if not interceptors.is_from_hook(refused):
                raise
            halt = halt or refused
        if halt is not None:
            self._verdicts[id(frame)] = halt
