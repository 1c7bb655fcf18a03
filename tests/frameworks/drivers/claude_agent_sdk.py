import dataclasses
import inspect
import os
from contextlib import aclosing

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

from tests.frameworks.drivers.base import Driver, ModelFailure
from tests.frameworks.drivers.claude_code import ScriptedClaudeCode
from tests.frameworks.waiting import until
from tests.support.model_script import REQUEST_MODEL, Fail

# The SDK allows a handshake one minute, and 200 runs at once share a loop on a busy machine.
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

    transport_class = ScriptedClaudeCode

    def __init__(self, *args):
        super().__init__(*args)
        self.sessions = {}
        self.approved = None

    def transport(self, options):
        return self.transport_class(self._reply, options, self.sessions)

    def _reply(self, request):
        script, turn = self.model.answer(request)
        if isinstance(turn, Fail):
            raise ModelFailure(turn.message)

        async def hang():
            if turn.stall:
                script.hanging.set()
                await until(script.released.is_set)

        return turn, hang

    def build(self, tools=(), *, name="worker", **options):
        return ClaudeAgentOptions(
            model=REQUEST_MODEL,
            client_app=f"{name}/1.0",
            mcp_servers={"app": create_sdk_mcp_server("app", tools=[*map(as_tool, tools)])},
            **options,
        )

    async def messages(self, options, prompt):
        transport = self.transport(options)
        return [m async for m in query(prompt=prompt, options=options, transport=transport)]

    async def run(self, agent, prompt):
        return (await self.messages(agent, prompt))[-1].result

    async def stream(self, agent, prompt):
        agent.include_partial_messages = True
        async with ClaudeSDKClient(agent, self.transport(agent)) as client:
            await client.query(prompt)
            return [message async for message in client.receive_response()][-1].result

    async def leave_stream(self, agent, prompt):
        agent.include_partial_messages = True
        messages = query(prompt=prompt, options=agent, transport=self.transport(agent))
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
        return self.build(tools, hooks=hooks, can_use_tool=person)

    async def pause(self, agent, prompt):
        result = (await self.messages(agent, prompt))[-1]
        assert result.deferred_tool_use
        return result.session_id

    async def resume(self, agent, paused, *, approve):
        self.approved = approve
        return await self.run(dataclasses.replace(agent, resume=paused), "Go on.")

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate
