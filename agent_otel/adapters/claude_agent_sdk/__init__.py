"""The Claude Agent SDK, whose loop runs in another process, Claude Code.

The SDK's hooks see tools but no model calls, and its caller may read messages late or never. So
each connection gets a copy of the options that has our hooks, and its transport is wrapped.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import cache, partial
from typing import Any, Final

import anyio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, CLIConnectionError, ResultMessage

from ...kit import ALL_CALLS, Adapter, Attachment, ConfigError, Feature, Route, Seam, run_sync
from ..frameworks import CLAUDE_AGENT_SDK
from . import in_process
from .agent_run import AgentRun
from .connection import Connection, as_prompt_stream
from .options import drop, store, stored, wrap_assignment


class ClaudeAgentSDKAdapter(Adapter[AgentRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, ClaudeAgentOptions | ClaudeSDKClient)

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if isinstance(target, ClaudeSDKClient) and _is_connected(target):
            raise ConfigError(
                "this ClaudeSDKClient is already connected, and Claude Code takes hooks only when "
                "it starts: instrument the client or its options first"
            )
        if given := stored(target.options if isinstance(target, ClaudeSDKClient) else target):
            attachment.inherit(given)
        return super().attach(target, attachment)

    def remember(self, target: Any, attachment: Attachment) -> None:
        if isinstance(target, ClaudeSDKClient):
            return super().remember(target, attachment)
        attachment.target = target
        return store(target, attachment)

    def own_attachment(self, target: Any) -> Attachment | None:
        if (attachment := stored(target)) is not None and attachment.target is target:
            return attachment
        return super().own_attachment(target)

    def attachment_for(self, target: Any) -> Attachment | None:
        return stored(target) or super().attachment_for(target)

    def pass_on(self, original: Any, copied: Any) -> None:
        # Not under a key of its own, which `ClaudeAgentOptions(**vars(copied))` would refuse.
        if (attachment := stored(original)) is not None and stored(copied) is None:
            store(copied, attachment)

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(target)
        drop(target)
        return target

    def features(self) -> list[Feature]:
        def query(path: str, is_undocumented: bool) -> Route:
            parameters = ("prompt", "options", "transport")
            seam = Seam(
                path, self._wrap_query, parameters, is_undocumented=is_undocumented, in_place=True
            )
            return Route([seam])

        client = [
            Seam("claude_agent_sdk:ClaudeSDKClient.connect", self._wrap_connect, ("prompt",)),
            Seam("claude_agent_sdk:ClaudeSDKClient.receive_messages", _wrap_receive),
            Seam(
                "claude_agent_sdk:ClaudeSDKClient.receive_response",
                partial(_wrap_receive, is_response=True),
            ),
            Seam("claude_agent_sdk:ClaudeSDKClient.get_server_info"),
            Seam("claude_agent_sdk:ClaudeAgentOptions.__setattr__", wrap_assignment),
            Seam("claude_agent_sdk:Transport"),
        ]
        # One function by two names. Another library may have replaced it under the public one.
        queries = [
            query("claude_agent_sdk.query:query", is_undocumented=True),
            query("claude_agent_sdk:query", is_undocumented=False),
        ]
        return [
            Feature("a client's runs", [Route(client)], sees=ALL_CALLS),
            Feature("the runs of query()", queries, sees=ALL_CALLS),
            *in_process.features(),
        ]

    def _wrap_query(self, original: Any) -> Any:
        def query(*, prompt: Any, options: Any = None, **rest: Any) -> Any:
            if (attachment := self.attachment_for(options)) is None:
                return original(prompt=prompt, options=options, **rest)
            connection = Connection(attachment, options or ClaudeAgentOptions())
            options = connection.prepare(rest.get("transport"))
            messages = original(prompt=as_prompt_stream(prompt), options=options, **rest)
            return _relay_query(connection, messages)

        return query

    def _wrap_connect(self, original: Any) -> Any:
        async def connect(client: Any, prompt: Any = None, *args: Any, **kwargs: Any) -> Any:
            options = client.options
            attachment = self.own_attachment(client) or self.attachment_for(options)
            if attachment is None or Connection.is_opening(client):
                return await original(client, prompt, *args, **kwargs)
            connection = Connection(attachment, options, client)
            client.options = connection.prepare(_custom_transport(client))
            try:
                with connection.opening():
                    return await original(client, as_prompt_stream(prompt), *args, **kwargs)
            finally:
                client.options = options

        return connect


def _is_connected(client: ClaudeSDKClient) -> bool:
    """`get_server_info` returns what the handshake stored, and so never suspends."""
    try:
        run_sync(ClaudeSDKClient.get_server_info(client))
    except CLIConnectionError:
        return False
    return True


def _custom_transport(client: ClaudeSDKClient) -> Any:
    return next((vars(client).get(name) for name in _transport_attributes()), None)


@cache
def _transport_attributes() -> list[str]:
    """A client keeps its `transport` argument under a private name, which a new client shows."""
    marker: Any = object()
    client = ClaudeSDKClient(transport=marker)
    return [name for name, value in vars(client).items() if value is marker]


async def _relay_query(
    connection: Connection, messages: AsyncGenerator[Any, None]
) -> AsyncIterator[Any]:
    async with aclosing(messages):
        with connection.opening():
            message = await anext(messages, None)
        while (error := connection.take_error(message)) is None:
            if message is None:
                return
            yield message
            message = await anext(messages, None)
        # Closing the SDK's generator would leave Claude Code running until garbage collection.
        with anyio.CancelScope() as scope, suppress(Exception):
            scope.cancel()
            async for _ in messages:
                pass
    raise error


def _wrap_receive(original: Any, is_response: bool = False) -> Any:
    async def receive(client: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        connection, message = Connection.of(client), None
        async with aclosing(original(client, *args, **kwargs)) as messages:
            async for message in messages:
                if connection and (error := connection.take_error(message)) is not None:
                    raise error
                yield message
        ends_at_result = is_response and not client.options.wait_for_background_agents
        if ends_at_result and isinstance(message, ResultMessage):
            return  # The stream has not ended, so a later prompt's error is for a later call.
        if connection and (error := connection.take_error(None)) is not None:
            raise error

    return receive


ADAPTER: Final = ClaudeAgentSDKAdapter(CLAUDE_AGENT_SDK, AgentRun)
