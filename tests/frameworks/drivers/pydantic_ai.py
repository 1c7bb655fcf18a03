import asyncio

from openai import AsyncOpenAI
from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolFailed, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.frameworks.drivers.base import Driver
from tests.support.model_script import REQUEST_MODEL


class TellModelOfToolErrors(AbstractCapability):
    """By default a tool's exception ends a Pydantic AI run."""

    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        raise ToolFailed(str(error))


class PydanticAIDriver(Driver):
    is_served_by_fastapi = True
    uses_openai_client = True
    step_limit_name = "UsageLimitExceeded"  # The same exception is raised for tokens.
    limits = None
    temporal_app = "tests.frameworks.durable.pydantic_ai_app"

    def chat_model(self, name=REQUEST_MODEL):
        client = AsyncOpenAI(**self.client_options())
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))

    def build(self, tools=(), *, name="worker", capabilities=(), **options):
        capabilities = [TellModelOfToolErrors(), *capabilities]
        return Agent(
            self.chat_model(), name=name, tools=tools, capabilities=capabilities, **options
        )

    async def run(self, agent, prompt):
        return (await agent.run(prompt, usage_limits=self.limits)).output

    def run_sync(self, agent, prompt):
        with asyncio.Runner():  # Pydantic AI would leave a loop of its own open.
            return agent.run_sync(prompt).output

    async def stream(self, agent, prompt):
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    async def leave_stream(self, agent, prompt):
        async with agent.run_stream(prompt) as result:
            async for _ in result.stream_text(debounce_by=None):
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
            deferred_tool_results=paused.output.build_results(approvals=approvals),
        )
        return result.output

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate
