"""One connection to Claude Code: runs guards on outgoing prompts, and reads incoming frames."""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import partial
from typing import Any, Final
from uuid import uuid4

import anyio
from claude_agent_sdk import ResultMessage, Transport

from ...core.internal import context
from ...kit import (
    ALL_CALLS,
    Attachment,
    HookError,
    Patches,
    entered,
    field,
    is_from_hook,
    outcomes,
    refuse_unseen,
)
from . import in_process
from .agent_run import error_type
from .control import ControlChannel
from .extras import ExtraMessages
from .hooks import AdapterHooks
from .pending_error import PendingError
from .runs import Runs
from .tools import ENDED, Tools
from .user_hooks import UserHooks

_KEY: Final = "_agent_otel_connection"  # In a connected client's dictionary.

_opening: Final[ContextVar[Connection | None]] = ContextVar("opening", default=None)
# The SDK only logs what is raised while it sends a stream of prompts.
_is_streaming_prompts: Final = ContextVar("is_streaming_prompts", default=False)


class Connection:
    def __init__(self, attachment: Attachment, options: Any, client: Any = None) -> None:
        self._attachment, self._options, self._client = attachment, options, client
        self._contain, self._patches = attachment.adapter.framework.contain, Patches()
        self._control, self._extras = ControlChannel(client), ExtraMessages()
        self._user_hooks, self.runs = UserHooks(), Runs(attachment, options, self._control)
        self._pending = PendingError(self._control, self.runs, self._contain)
        self._tools = Tools(self.runs, self._pending, self._user_hooks)
        # What to raise in place of a result, by its uuid. The key for the stream's end is None.
        self._errors: dict[str | None, Exception] = {}
        self.prepared: Any = None  # Our copy of the options.
        self._has_transport = self._is_interrupted = self._is_custom = False

    @staticmethod
    def of(client: Any) -> Connection | None:
        connection: Connection | None = vars(client).get(_KEY)
        return connection

    @staticmethod
    def is_opening(client: Any) -> bool:
        """Whether an outer wrapper of ours is connecting `client`, through another library's."""
        opening = _opening.get()
        return opening is not None and client.options is opening.prepared

    def prepare(self, transport: Any) -> Any:
        """The options to connect with. `transport` is the user's own, if there is one."""
        options = self.prepared = copy(self._options)
        hooks = AdapterHooks(self._control, self.runs, self._tools, self._pending, self._hook_reply)
        options.hooks = hooks.added_to(options.hooks or {}, self._user_hooks)
        if options.can_use_tool:
            options.can_use_tool = self._tools.wrap_permission(options.can_use_tool)
        if transport is not None:
            self._is_custom = True
            self._patches.patch(transport, "connect", partial(self._wrap_custom_connect, transport))
        else:
            self._extras.enable(options)
            for kind in Transport.__subclasses__():  # The SDK's own has no public name.
                self._attachment.adapter.patches.patch_class_of(kind, "connect", _wrap_connect)
        return options

    @contextmanager
    def opening(self) -> Iterator[None]:
        """The SDK connects in this block. A failure before any prompt counts as a failed run."""
        token = _opening.set(self)
        try:
            yield
        except BaseException as error:
            self._patches.undo()
            if isinstance(error, Exception) and not self.runs.has_run:
                self.runs.report_failure(error)
            raise
        finally:
            _opening.reset(token)
        if self._client is not None:
            vars(self._client)[_KEY] = self
            self._patches.on_undo(lambda: vars(self._client).pop(_KEY, None))

    def take_error(self, message: Any) -> Exception | None:
        """What to raise to the user in place of a message, or for None at the stream's end."""
        if not self._has_transport:
            return self._unseen_error()
        if message is None:
            return self._errors.pop(None, None)
        is_result = isinstance(message, ResultMessage)
        return self._errors.pop(str(message.uuid), None) if is_result else None

    # The transport

    def _wrap_custom_connect(self, transport: Any, connect: Any) -> Any:
        """Attach afterwards: while it connects, a transport may close itself or set its methods."""

        async def connect_and_attach() -> Any:
            connected = await connect()
            self._attach(transport)
            return connected

        return connect_and_attach

    def attach_built_in(self, transport: Any) -> None:
        if not self._is_custom:  # Else the user's transport is using it, and may replace it.
            self._attach(transport)

    def _attach(self, transport: Any) -> None:
        """Only the first is ours: a tool's task inherits `_opening`, and may open another."""
        if not self._has_transport:
            self._has_transport = True
            self._patches.patch(transport, "write", self._wrap_write)
            self._patches.patch(transport, "read_messages", self._wrap_read)
            self._patches.patch(transport, "close", self._wrap_close)
            self._control.write = transport.write

    def _hook_reply(self) -> dict[str, Any] | None:
        """The reply to every hook if we have no transport, and so cannot follow the run."""
        if self._has_transport:
            return None
        return {} if self._unseen_error() is None else {"continue_": False, "stopReason": ENDED}

    def _unseen_error(self) -> HookError | None:
        """Guards fail closed if the SDK has connected through a transport that we did not find."""
        try:
            what = "the work of a claude-agent-sdk whose transport we cannot find"
            refuse_unseen(what, *ALL_CALLS, hooks=self._attachment.hooks)
        except HookError as error:
            return error
        return None

    def _wrap_write(self, write: Any) -> Any:
        async def write_guarded(data: str) -> Any:
            frame = json.loads(data) if '"user"' in data or '"interrupt"' in data else {}
            if frame.get("type") == "user" and isinstance(message := frame.get("message"), dict):
                self._is_interrupted &= self.runs.main is not None
                prompt = await self._guard_prompt(message.get("content"))
                if prompt is not message.get("content"):
                    data = json.dumps({**frame, "message": {**message, "content": prompt}}) + "\n"
            self._is_interrupted |= field(frame.get("request"), "subtype") == "interrupt"
            return await write(data)

        return write_guarded

    async def _guard_prompt(self, prompt: Any) -> Any:
        try:
            if self._tools.leak is not None and prompt != "/clear":
                raise self._tools.leak
            return await self.runs.guard_prompt(prompt)
        except Exception as refused:
            if _is_streaming_prompts.get():
                self._errors[None] = refused
            raise

    def _wrap_read(self, read_messages: Any) -> Any:
        async def read() -> AsyncIterator[dict[str, Any]]:
            # This task also serves later prompts, and starts the user's callbacks.
            if (op := entered()) is not None and op.outcome is None:
                context.swap_in(context.leased(context.Lease(op), context.snapshot()[1]))
            try:
                async for frame in read_messages():
                    with self._pending.catching():
                        await self._read(frame)
                    if self._control.take_reply(frame) or self._extras.is_hidden(frame):
                        continue
                    if field(frame.get("request"), "subtype") != "mcp_message":
                        yield frame
                    elif await self._allow_in_process(frame):
                        is_muted = self._attachment.spans is not False
                        leave = in_process.enter(self.runs.calls, frame["request"], is_muted)
                        yield frame  # The SDK starts the request's task, which copies the context.
                        leave()
            except Exception as error:
                await self._finish(error)
                raise
            await self._finish("Claude Code ended without a result")

        return read

    async def _allow_in_process(self, frame: dict[str, Any]) -> bool:
        """Whether the SDK may pass this request to an in-process server. If not, answer it."""
        reason: str | None = ENDED
        with self._pending.catching(fail_closed=True):
            reason = await self._tools.check_in_process(frame["request"])
        if reason is not None:
            result = {"content": [{"type": "text", "text": reason}], "isError": True}
            number = field(frame["request"].get("message"), "id")
            reply = {"jsonrpc": "2.0", "id": number, "result": result}
            await self._control.respond(frame, {"mcp_response": reply})
        return reason is None

    def _wrap_close(self, close: Any) -> Any:
        async def close_and_end() -> Any:
            self._patches.undo()
            try:
                if self.runs.needs_interrupt_on_close():
                    with anyio.move_on_after(1):  # Nothing reads a reply any more.
                        await self._control.request("interrupt", wait=False)
                pending = self._pending.error
                await self._finish(pending, None if pending else outcomes.CANCELLED)
            finally:
                await close()

        return close_and_end

    async def _finish(self, error: BaseException | str | None, outcome: str | None = None) -> None:
        self._control.close()
        if (pending := self._pending.take()) is not None:
            self._errors.setdefault(None, pending)
        with self._contain:
            self.runs.report_remainders()
        with self._contain:
            await self.runs.finish(error, outcome)

    async def _read(self, frame: dict[str, Any]) -> None:
        runs, kind, subtype = self.runs, frame.get("type"), frame.get("subtype")
        message = frame.get("message") or frame.get("event")
        self._user_hooks.read(frame)
        if kind in ("assistant", "stream_event") and isinstance(message, dict):
            await self._read_response(frame, message)
        elif kind == "user" and isinstance(blocks := field(message, "content"), list):
            await self._read_tool_results(frame, blocks)
        elif kind == "result":
            await self._read_result(frame)
        elif kind == "conversation_reset":
            runs.totals.baseline, self._tools.leak = {}, None
        elif subtype == "api_retry" and (active := await runs.agent_of_frame(frame)):
            active.record_retry(error_type(frame), frame.get("attempt"))
        elif (retry := frame.get("subagent_retry")) and (active := runs.find(retry["agent_id"])):
            active.record_retry(error_type(retry), retry.get("attempt"))
        elif subtype == "task_started":
            await runs.task_started(frame)
        elif subtype in ("task_notification", "task_updated"):
            await runs.task_changed(frame["task_id"], frame.get("patch") or frame)
        if runs.main is not None:
            runs.main.name_session(frame.get("session_id"))

    async def _read_response(self, frame: dict[str, Any], message: dict[str, Any]) -> None:
        if message.get("model") == "<synthetic>" and not frame.get("error"):
            return
        if (active := await self.runs.agent_of_frame(frame)) is None:
            return
        if frame.get("error"):
            await active.record_failure(error_type(frame))
            return
        is_whole = frame["type"] == "assistant"
        is_new = active.is_new(message.get("message", message))
        await active.read_response({**message, "role": "assistant"} if is_whole else message)
        if active is self.runs.main:
            # A hook is due before the first response, and before each after a tool call.
            if is_new and not self.runs.hooks_are_called:
                self.runs.refuse_without_hooks()
            blocks = message.get("content") or ()
            if any(block.get("type") == "tool_use" for block in blocks):
                self.runs.hooks_are_called = False

    async def _read_tool_results(self, frame: dict[str, Any], blocks: list[Any]) -> None:
        for block in blocks:
            if field(block, "type") == "tool_result" and (
                active := await self.runs.agent_of_frame(frame)
            ):
                is_ending = self._pending.error is not None or self._is_interrupted
                await self._tools.read_tool_result(
                    active, block, frame.get("tool_use_result"), is_ending
                )

    async def _read_result(self, frame: dict[str, Any]) -> None:
        with self._contain:
            self.runs.totals.read_result(frame)
            self.runs.report_remainders()
        pending, self._is_interrupted = self._pending.take(), False
        try:
            await self.runs.end_turn(frame, pending)
        except Exception as refused:
            if not is_from_hook(refused):
                raise
            pending = pending or refused
        if pending is not None:
            self._errors[frame.setdefault("uuid", str(uuid4()))] = pending


def _wrap_connect(original: Any) -> Any:
    async def connect(transport: Any, *args: Any, **kwargs: Any) -> Any:
        connected = await original(transport, *args, **kwargs)
        if (connection := _opening.get()) is not None:
            connection.attach_built_in(transport)
        return connected

    return connect


def as_prompt_stream(prompt: Any) -> Any:
    """Mark the task in which the SDK sends a stream of prompts."""

    async def prompts() -> AsyncIterator[Any]:
        _is_streaming_prompts.set(True)
        async for each in prompt:
            yield each

    return prompts() if isinstance(prompt, AsyncIterable) else prompt
