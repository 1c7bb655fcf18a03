"""The Claude Agent SDK, whose loop runs in another process, Claude Code.

Its hooks see tools but no model call, and its messages go only to the caller, who may read them
late or never. So each connection gets hooks of ours, and its transport is listened to.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from ...core.internal import context, phases
from ...kit import (
    ALL_CALLS,
    Adapter,
    Attachment,
    ConfigError,
    Feature,
    ModelCall,
    Route,
    Run,
    Seam,
    Step,
    ToolCall,
    entered,
    peek,
    refuse_unseen,
)
from ..frameworks import CLAUDE_AGENT_SDK
from . import in_process
from .agent_run import AgentRun
from .connection import ESSENTIALS, Connection
from .extras import Extras
from .options import carried, carry, drop, wrap_assignment
from .runs import new_run


@dataclass
class _Launch:
    """A connection from before its process starts."""

    attachment: Attachment
    options: Any
    extras: Extras = field(default_factory=Extras)
    connection: Connection | None = None


_launching: Final[ContextVar[_Launch | None]] = ContextVar("launching", default=None)


class ClaudeAgentSDKAdapter(Adapter[AgentRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, ClaudeAgentOptions | ClaudeSDKClient)

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if isinstance(target, ClaudeSDKClient) and peek(target, "_query", "a connected client"):
            raise ConfigError(
                "this ClaudeSDKClient is already connected, and Claude Code takes hooks only when "
                "it starts: instrument the client or its options first"
            )
        if given := carried(target.options if isinstance(target, ClaudeSDKClient) else target):
            attachment.inherit(given)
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

    def pass_on(self, original: Any, copied: Any) -> None:
        # Not under a key of its own, which `ClaudeAgentOptions(**vars(copied))` would refuse.
        if (attachment := carried(original)) is not None and carried(copied) is None:
            carry(copied, attachment)

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(target)
        drop(target)
        return target

    def features(self) -> list[Feature]:
        transport = "claude_agent_sdk._internal.transport.subprocess_cli:SubprocessCLITransport"
        command = Seam(f"{transport}._build_command", _wrap_command)
        connections = [
            Seam(
                "claude_agent_sdk._internal.client:InternalClient.process_query",
                self._wrap_query,
                ("prompt", "options"),
            ),
            Seam("claude_agent_sdk:ClaudeAgentOptions.__setattr__", wrap_assignment),
            Seam("claude_agent_sdk:ClaudeSDKClient.connect", self._wrap_connect),
            Seam("claude_agent_sdk._internal.query:Query.start", self._wrap_start),
        ]
        return [
            Feature("runs and their calls", [Route(connections)], sees=ALL_CALLS),
            Feature("each model call's output tokens", [Route([command])]),
            *in_process.features(),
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
        launch = None if attachment is None else _Launch(attachment, options)
        token = _launching.set(launch)
        try:
            yield
        except Exception as error:
            if launch is not None and not (launch.connection and launch.connection.runs.has_run):
                phases.report(new_run(launch.attachment, options, None), error)
            raise
        finally:
            _launching.reset(token)

    def _wrap_start(self, original: Any) -> Any:
        async def start(query: Any) -> Any:
            if (launch := _launching.get()) is None:
                return await original(query)
            self._connect(launch, query)
            # The task that starts here also serves later prompts, and calls the user's callbacks.
            here, op = context.snapshot(), entered()
            if op is not None and op.outcome is None:
                context.swap_in(context.leased(context.Lease(op), here[1]))
            try:
                return await original(query)
            finally:
                context.swap_in(here)

        return start

    def _connect(self, launch: _Launch, query: Any) -> None:
        if moved := [name for name in ESSENTIALS if not hasattr(query, name)]:
            what = f"the work of a claude-agent-sdk that has changed Query.{moved[0]}"
            refuse_unseen(what, Run, Step, ModelCall, ToolCall, hooks=launch.attachment.hooks)
            return
        launch.connection = Connection(
            self, launch.attachment, launch.options, query, launch.extras
        )
        launch.connection.attach()


def _wrap_command(original: Any) -> Any:
    def build_command(transport: Any, *args: Any, **kwargs: Any) -> Any:
        command, launch = original(transport, *args, **kwargs), _launching.get()
        # A tool's task still has the context of the launch that it came from.
        is_launching = launch is not None and launch.connection is None
        return launch.extras.ask_for(transport, command) if launch and is_launching else command

    return build_command


ADAPTER: Final = ClaudeAgentSDKAdapter(CLAUDE_AGENT_SDK, AgentRun)
