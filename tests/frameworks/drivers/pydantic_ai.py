import asyncio
from importlib.util import find_spec
from typing import ClassVar

import pydantic_ai
from openai import AsyncOpenAI
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRetry,
    Tool,
    UsageLimits,
    WrapperToolset,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from agent_otel.adapters.frameworks import PYDANTIC_AI
from tests.frameworks.drivers.base import ALL_WIRE_FORMATS, Driver
from tests.support.model_script import REQUEST_MODEL

# Before `ToolFailed`, a tool could report a failure only by asking for a retry.
ToolFailed = getattr(pydantic_ai, "ToolFailed", ModelRetry)

# By default a tool's exception ends a run. `tool_options` sends it to the model instead.
if find_spec("pydantic_ai.capabilities"):
    from pydantic_ai.capabilities import AbstractCapability

    class TellModelOfToolErrors(AbstractCapability):
        async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
            raise ToolFailed(str(error))

    def tool_options(tools, capabilities=()):
        return {"tools": tools, "capabilities": [TellModelOfToolErrors(), *capabilities]}

else:

    class TellModelOfToolErrors(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            try:
                return await super().call_tool(name, tool_args, ctx, tool)
            except (ApprovalRequired, CallDeferred, ModelRetry):
                raise
            except Exception as error:
                raise ToolFailed(str(error)) from error

    def tool_options(tools, capabilities=()):
        assert not capabilities, "this release has no capabilities"
        return {"toolsets": [TellModelOfToolErrors(FunctionToolset(tools))]}


class PydanticAIDriver(Driver):
    framework = PYDANTIC_AI
    lacks: ClassVar = {
        "build_with_handoff": "it has no hand-off: the application runs the next agent",
    }
    wire_formats = ALL_WIRE_FORMATS
    is_served_by_fastapi = True
    uses_openai_client = True
    step_limit_name = "UsageLimitExceeded"  # The same exception is raised for tokens.
    limits = None
    renames: ClassVar = {
        "warned": [
            "_cancellation",
            "_get_event_iterator",
            "carried_attempts",
            "execute_choice_action",
            "execute_traced_output_function",  # The last name tried for `execute_output_function`.
        ],
        "unused": [
            "_resolve_realtime_session",
            "_with_serving_wrapper",
            "execute_output_function",
        ],
        "tests": ["test_pydantic_ai_private_names"],
    }
    temporal_app = "tests.frameworks.durable.pydantic_ai_app"

    def chat_model(self, name=REQUEST_MODEL):
        client = AsyncOpenAI(**self.client_options())
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))

    def build(self, tools=(), *, name="worker", capabilities=(), **options):
        return Agent(self.chat_model(), name=name, **tool_options(tools, capabilities), **options)

    async def run(self, agent, prompt):
        return (await agent.run(prompt, usage_limits=self.limits)).output

    async def run_with_metadata(self, agent, prompt, metadata):
        await agent.run(prompt, metadata=metadata)

    def run_sync(self, agent, prompt):
        with asyncio.Runner():  # Pydantic AI would leave a loop of its own open.
            return agent.run_sync(prompt).output

    async def stream(self, agent, prompt):
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    async def leave_stream(self, agent, prompt):
        async with agent.run_stream(prompt) as result:
            async for _ in result.stream_text(debounce_by=None):
                if not hasattr(result, "cancel"):
                    self.model.release_all()  # This release reads the rest before it leaves.
                break

    def failing_tool(self, message):
        def refuse() -> str:
            """Report a failure."""
            raise ToolFailed(message)

        return refuse

    def build_limited(self, tools, *, steps):
        self.limits = UsageLimits(request_limit=steps)
        return self.build(tools)

    def build_with_approval(self, tools):
        tools = [Tool(tool, requires_approval=True) for tool in tools]
        return self.build(tools, output_type=[str, DeferredToolRequests])

    async def pause(self, agent, prompt):
        result = await agent.run(prompt)
        assert result.output.approvals
        return result

    async def resume(self, agent, paused, *, approve):
        approvals = {call.tool_call_id: approve for call in paused.output.approvals}
        result = await agent.run(
            message_history=paused.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals=approvals),
        )
        return result.output

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate
