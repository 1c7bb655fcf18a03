"""Runs the real Claude Code, which the SDK ships. Only the model is scripted."""

import asyncio
import dataclasses
import inspect
import os
from contextlib import aclosing
from typing import ClassVar

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    SdkMcpTool,
    StreamEvent,
    create_sdk_mcp_server,
    query,
    tool,
)

from agent_otel.adapters.frameworks import CLAUDE_AGENT_SDK
from tests.frameworks.drivers import claude_sandbox
from tests.frameworks.drivers.base import Driver
from tests.frameworks.drivers.claude_model import MessagesServer
from tests.support.model_script import REQUEST_MODEL

# The SDK allows a handshake one minute, which a busy machine may not keep to.
os.environ["CLAUDE_CODE_STREAM_CLOSE_TIMEOUT"] = "600000"


def as_tool(function):
    if isinstance(function, SdkMcpTool):
        return function
    schema = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}

    @tool(function.__name__, function.__doc__ or "", schema)
    async def handler(args):
        result = function(**args)
        text = await result if inspect.isawaitable(result) else result
        return {"content": [{"type": "text", "text": text}]}

    return handler


class ClaudeAgentSDKDriver(Driver):
    """`run` uses `query()`, and `stream` a client."""

    framework = CLAUDE_AGENT_SDK
    lacks: ClassVar = {
        "run_sync": "it has no blocking entry point",
        "build_with_handoff": "it has sub-agents, and no hand-off",
    }
    renames: ClassVar = {
        "warned": ["_tool_error_result"],
        "unused": [
            *("InternalClient", "process_query", "Query", "receive_frame", "spawn_task"),
            *("stream_input", "interrupted", "_handle_sdk_mcp_request", "_send_control_request"),
            *("SubprocessCLITransport", "_build_command", "_max_buffer_size"),
            *("_query", "_transport", "_custom_transport"),
        ],
        "tests": ["a_connected_client", "go_on_after_a_stop", "keeps_its_partial_messages"],
    }
    is_served_by_fastapi = True

    def __init__(self, *args):
        super().__init__(*args)
        assert claude_sandbox.is_inside(), "run `make test-framework-claude_agent_sdk`"
        self.server = MessagesServer(self.model)
        self.approved = None
        self._processes = asyncio.Semaphore(8)  # Each takes some 200 MB.

    async def close(self):
        self.server.close()

    def build(self, tools=(), *, name="worker", built_in=(), env=(), **options):
        """Tools need no permission, unless `allowed_tools` is given."""
        return ClaudeAgentOptions(
            **{"model": REQUEST_MODEL, "allowed_tools": ["mcp__app", *built_in], **options},
            client_app=f"{name}/1.0",
            tools=list(built_in),
            mcp_servers={"app": create_sdk_mcp_server("app", tools=[*map(as_tool, tools)])},
            cwd=self.folder,
            env={
                "ANTHROPIC_BASE_URL": self.server.url,
                "CLAUDE_CONFIG_DIR": str(self.folder / "config"),
                "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # It differs from prompt to prompt.
                "ENABLE_TOOL_SEARCH": "false",
                **dict(env),
            },
        )

    async def messages(self, options, prompt):
        async with self._processes:
            return [message async for message in query(prompt=prompt, options=options)]

    async def run(self, agent, prompt):
        return (await self.messages(agent, prompt))[-1].result

    async def stream(self, agent, prompt):
        agent.include_partial_messages = True
        async with ClaudeSDKClient(agent) as client:
            await client.query(prompt)
            return [message async for message in client.receive_response()][-1].result

    async def leave_stream(self, agent, prompt):
        agent.include_partial_messages = True
        messages = query(prompt=prompt, options=agent)
        async with aclosing(messages):
            async for message in messages:
                if isinstance(message, StreamEvent) and "delta" in message.event:
                    break

    def failing_tool(self, message):
        @tool("refuse", "Report a failure.", {})
        async def refuse(args):
            return {"content": [{"type": "text", "text": message}], "is_error": True}

        return refuse

    def build_limited(self, tools, *, steps):
        return self.build(tools, max_turns=steps)

    def build_with_approval(self, tools):
        async def defer_until_answered(event, call_id, context):
            decision = "defer" if self.approved is None else "ask"
            output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
            return {"hookSpecificOutput": output}

        async def person(name, args, context):
            return PermissionResultAllow() if self.approved else PermissionResultDeny(message="no")

        hooks = {"PreToolUse": [HookMatcher(hooks=[defer_until_answered])]}
        return self.build(tools, hooks=hooks, can_use_tool=person, allowed_tools=[])

    async def pause(self, agent, prompt):
        result = (await self.messages(agent, prompt))[-1]
        assert result.deferred_tool_use
        return result.session_id

    async def resume(self, agent, paused, *, approve):
        async def no_prompt():
            return
            yield

        self.approved = approve
        return await self.run(dataclasses.replace(agent, resume=paused), no_prompt())

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate
