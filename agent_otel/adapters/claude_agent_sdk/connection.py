"""One connection to Claude Code: judges the prompts that go in, and hears what comes out."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Final

import anyio

from ...kit import (
    Adapter,
    Attachment,
    Patches,
    field,
    is_from_hook,
    outcomes,
    peek,
)
from .agent_run import error_type
from .extras import Extras
from .halt import Halt
from .hooks import ProgramHooks
from .other_hooks import OtherHooks
from .questions import Questions
from .runs import Runs
from .tools import Tools

# What guards cannot do without, on the SDK's `Query`.
ESSENTIALS: Final = ("hooks", "transport", "can_use_tool", "receive_frame", "spawn_task")

# Written directly, because no reply can be read while the connection closes.
_INTERRUPT: Final = (
    '{"type": "control_request", "request_id": "closing", "request": {"subtype": "interrupt"}}\n'
)

# The SDK only logs what is raised while it sends a stream of prompts.
_is_streaming_prompts: Final = ContextVar("is_streaming_prompts", default=False)


class Connection:
    def __init__(
        self,
        adapter: Adapter[Any],
        attachment: Attachment,
        options: Any,
        query: Any,
        extras: Extras,
    ) -> None:
        self._contain, self._patches = adapter.framework.contain, Patches()
        self._query, self._extras, self._others = query, extras, OtherHooks()
        self.runs = Runs(attachment, options, Questions(query))
        self._halt = Halt(query, self.runs, self._contain)
        self._tools = Tools(attachment, self.runs, self._halt, self._others)
        # What to raise in place of a message, by its id. At the end of the stream that is None.
        self._verdicts: dict[int, Exception] = {}

    def attach(self) -> None:
        query, tools, patch = self._query, self._tools, self._patches.patch
        ProgramHooks(query, self.runs, tools, self._halt).install(self._others)
        patch(query.transport, "write", self._wrap_write)
        patch(query.transport, "read_messages", self._wrap_read)
        patch(query.transport, "close", self._wrap_close)
        patch(query, "receive_frame", self._wrap_receive)
        if peek(query, "stream_input", "the refusal of a streamed prompt"):
            patch(query, "stream_input", _wrap_stream_input)
        if peek(query, "_handle_sdk_mcp_request", "what happens inside an in-process tool"):
            patch(query, "_handle_sdk_mcp_request", tools.wrap_in_process_tool)
        if query.can_use_tool is not None:
            patch(query, "can_use_tool", tools.wrap_permission)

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
        try:
            if self._tools.leak is not None and prompt != "/clear":
                raise self._tools.leak
            return await self.runs.judge_prompt(prompt)
        except Exception as refused:
            if _is_streaming_prompts.get():
                self._verdicts[id(None)] = refused
            raise

    def _wrap_read(self, read_messages: Any) -> Any:
        async def read() -> AsyncIterator[dict[str, Any]]:
            try:
                async for frame in read_messages():
                    with self._halt.catching():
                        await self._read(frame)
                    if not self._extras.include(frame):
                        yield frame
            except Exception as error:
                await self._finish(error)
                raise
            await self._finish("Claude Code ended without a result")

        return read

    def _wrap_close(self, close: Any) -> Any:
        async def close_and_end() -> Any:
            self._patches.undo()
            try:
                if self.runs.would_go_on_unseen():
                    with suppress(Exception), anyio.move_on_after(1):  # It may have gone already.
                        await self._query.transport.write(_INTERRUPT)
                halt = self._halt.error
                await self._finish(halt, None if halt else outcomes.CANCELLED)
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

    async def _finish(self, error: BaseException | str | None, outcome: str | None = None) -> None:
        if (halt := self._halt.take()) is not None:
            self._verdicts.setdefault(id(None), halt)
        with self._contain:
            self.runs.report_remainders()
        with self._contain:
            await self.runs.finish(error, outcome)

    async def _read(self, frame: dict[str, Any]) -> None:
        runs, kind, subtype = self.runs, frame.get("type"), frame.get("subtype")
        message = frame.get("message") or frame.get("event")
        self._others.hear(frame)
        if kind in ("assistant", "stream_event") and isinstance(message, dict):
            await self._read_answer(frame, message)
        elif kind == "user" and isinstance(blocks := field(message, "content"), list):
            await self._read_tool_results(frame, blocks)
        elif kind == "result":
            await self._read_result(frame)
        elif kind == "conversation_reset":
            runs.ledger.mark, self._tools.leak = {}, None
        elif subtype == "api_retry" and (thread := await runs.speaker(frame)):
            thread.retried(error_type(frame), frame.get("attempt"))
        elif (retry := frame.get("subagent_retry")) and (thread := runs.find(retry["agent_id"])):
            thread.retried(error_type(retry), retry.get("attempt"))
        elif subtype == "task_started":
            await runs.task_started(frame)
        elif subtype in ("task_notification", "task_updated"):
            await runs.task_changed(frame["task_id"], frame.get("patch") or frame)
        if runs.main is not None:
            runs.main.name_session(frame.get("session_id"))

    async def _read_answer(self, frame: dict[str, Any], message: dict[str, Any]) -> None:
        if message.get("model") == "<synthetic>" and not frame.get("error"):
            return
        if (thread := await self.runs.speaker(frame)) is None:
            return
        if frame.get("error"):
            await thread.failed(error_type(frame))
            return
        is_whole = frame["type"] == "assistant"
        is_new = thread.is_new(message.get("message", message))
        await thread.hear({**message, "role": "assistant"} if is_whole else message)
        if thread is self.runs.main:
            # A hook comes before its first answer, and before each that follows a tool call.
            if is_new and not self.runs.hooks_are_called:
                self.runs.refuse_without_hooks()
            blocks = message.get("content") or ()
            if any(block.get("type") == "tool_use" for block in blocks):
                self.runs.hooks_are_called = False

    async def _read_tool_results(self, frame: dict[str, Any], blocks: list[Any]) -> None:
        for block in blocks:
            if field(block, "type") == "tool_result" and (thread := await self.runs.speaker(frame)):
                is_ending = self._halt.error is not None or peek(
                    self._query, "interrupted", "that a tool was interrupted", False
                )
                await self._tools.hear_result(
                    thread, block, frame.get("tool_use_result"), is_ending
                )

    async def _read_result(self, frame: dict[str, Any]) -> None:
        with self._contain:
            self.runs.ledger.read_result(frame)
            self.runs.report_remainders()
        halt = self._halt.take()
        try:
            await self.runs.conclude(frame, halt)
        except Exception as refused:
            if not is_from_hook(refused):
                raise
            halt = halt or refused
        if halt is not None:
            self._verdicts[id(frame)] = halt


def _wrap_stream_input(stream_input: Any) -> Any:
    async def stream(*args: Any, **kwargs: Any) -> Any:
        _is_streaming_prompts.set(True)  # It has a task of its own.
        return await stream_input(*args, **kwargs)

    return stream
