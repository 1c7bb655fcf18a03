"""The Claude Agent SDK, whose loop runs in another process, Claude Code.

Its hooks see tools but no model call, and its messages go only to the caller, who may read them
late or never. So each connection gets hooks of ours, and its transport is listened to.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any, Final

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from ...core import context
from ...core.errors import ConfigError
from ...core.operations import ToolCall
from ..base import Attachment
from ..frameworks import CLAUDE_AGENT_SDK
from ..loops import LoopAdapter
from ..patching import Seam
from .connection import Connection
from .options import carried, carry, drop
from .thread import Thread
from .tools import mcp_is_muted

_connecting: Final[ContextVar[Connection | None]] = ContextVar("connecting", default=None)


class ClaudeAgentSDKAdapter(LoopAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, ClaudeAgentOptions | ClaudeSDKClient)

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if getattr(target, "_query", None) is not None:
            raise ConfigError(
                "this ClaudeSDKClient is already connected, and Claude Code takes hooks only when "
                "it starts: instrument the client or its options first"
            )
        if given := carried(target.options if isinstance(target, ClaudeSDKClient) else target):
            attachment.configure(given.hooks, given.spans if attachment.spans is None else None)
        return super().attach(target, attachment)

    def remember(self, target: Any, attachment: Attachment) -> None:
        if isinstance(target, ClaudeSDKClient):
            return super().remember(target, attachment)
        attachment.target = target
        return carry(target, attachment)

    def own_attachment(self, target: Any) -> Attachment | None:
        if (attachment := carried(target)) is not None and attachment.target is target:
            return attachment
        return super().own_attachment(target)

    def attachment_for(self, target: Any) -> Attachment | None:
        return carried(target) or super().attachment_for(target)

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(target)
        drop(target)
        return target

    def seams(self) -> list[Seam]:
        spans = Seam("mcp.server._otel:OpenTelemetryMiddleware.__call__", _wrap_mcp_spans)
        return [
            *([spans] if find_spec("mcp.server._otel") else []),
            Seam(
                "claude_agent_sdk._internal.client:InternalClient.process_query",
                self._wrap_query,
                ("prompt", "options"),
            ),
            Seam("claude_agent_sdk:ClaudeSDKClient.connect", self._wrap_connect),
            Seam("claude_agent_sdk._internal.query:Query.start", _wrap_start),
            Seam("claude_agent_sdk:_tool_error_result", _wrap_tool_error),
        ]

    def _wrap_query(self, original: Any) -> Any:
        async def process_query(
            client: Any, prompt: Any, options: Any, *args: Any, **kwargs: Any
        ) -> AsyncIterator[Any]:
            async with aclosing(original(client, prompt, options, *args, **kwargs)) as messages:
                with self._connecting(self.attachment_for(options), options):
                    message = await anext(messages, None)
                while message is not None:
                    yield message
                    message = await anext(messages, None)

        return process_query

    def _wrap_connect(self, original: Any) -> Any:
        async def connect(client: Any, *args: Any, **kwargs: Any) -> Any:
            attachment = self.own_attachment(client) or self.attachment_for(client.options)
            with self._connecting(attachment, client.options):
                return await original(client, *args, **kwargs)

        return connect

    @contextmanager
    def _connecting(self, attachment: Attachment | None, options: Any) -> Iterator[None]:
        connection = None if attachment is None else Connection(self, attachment, options)
        token = _connecting.set(connection)
        try:
            yield
        except Exception as error:
            if connection is not None:
                connection.runs.never_started(error)
            raise
        finally:
            _connecting.reset(token)


def _wrap_start(original: Any) -> Any:
    async def start(query: Any) -> Any:
        if (connection := _connecting.get()) is not None:
            connection.attach(query)
        return await original(query)

    return start


def _wrap_tool_error(original: Any) -> Any:
    """An in-process tool's exception is being turned into text."""

    def tool_error_result(*args: Any, **kwargs: Any) -> Any:
        if isinstance(call := context.entered(), ToolCall) and (error := sys.exception()):
            call.fail(error)
        return original(*args, **kwargs)

    return tool_error_result


def _wrap_mcp_spans(original: Any) -> Any:
    """From version 2, an in-process server makes a second tool span, and a trace per handshake."""

    async def trace_request(middleware: Any, request: Any, call_next: Any) -> Any:
        if not mcp_is_muted.get():
            return await original(middleware, request, call_next)
        token = mcp_is_muted.set(False)  # Not for other servers that the tool itself calls.
        try:
            return await call_next(request)
        finally:
            mcp_is_muted.reset(token)

    return trace_request


ADAPTER: Final = ClaudeAgentSDKAdapter(CLAUDE_AGENT_SDK, Thread)
