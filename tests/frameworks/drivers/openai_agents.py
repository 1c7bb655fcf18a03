import asyncio
from typing import ClassVar

import agents
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from agents.mcp import MCPServer
from mcp.types import CallToolResult, TextContent, Tool
from openai import AsyncOpenAI

from agent_otel.adapters.frameworks import OPENAI_AGENTS
from tests.frameworks.drivers.base import ALL_WIRE_FORMATS, Driver
from tests.support.model_script import REQUEST_MODEL, Call

# The default processor uploads every trace to OpenAI.
agents.set_trace_processors([])


class RefusingServer(MCPServer):
    """Only MCP tools have an error value."""

    name = "refusing"

    def __init__(self, message):
        super().__init__()
        self.message = message

    async def list_tools(self, run_context=None, agent=None):
        # The fields' names on the wire, which mcp 1 and 2 both take.
        return [Tool(name="refuse", inputSchema={"type": "object", "properties": {}})]

    async def call_tool(self, tool_name, arguments, meta=None):
        return CallToolResult(content=[TextContent(type="text", text=self.message)], isError=True)

    async def unused(self, *args):
        raise NotImplementedError

    connect = cleanup = list_prompts = get_prompt = unused


class OpenAIAgentsDriver(Driver):
    framework = OPENAI_AGENTS
    if not hasattr(agents, "RunState"):
        lacks: ClassVar = {"build_with_approval": "this release cannot pause for approval"}
    renames: ClassVar = {
        "warned": [
            "_cancel_mode",
            "_client",
            "_current_agent",
            "_event_queue",
            "_function_tool_arguments",
            "_input_guardrails_task",
            "_is_agent_tool",
            "_original_input",
            "_output_guardrails_task",
            "_stored_exception",
            "_terminal_usage",
            "get_current_task_model_timeout_error",
            "resolve_approval_rejection_message",
        ],
        "unused": [
            "_FunctionToolInvocationResult",
            "_invoke_function_tool_with_metadata",
            "log_tool_action_error",
        ],
        "needed": [],
        "tests": ["private_names"],
    }
    wire_formats = ALL_WIRE_FORMATS  # Three of them through LiteLLM.
    is_served_by_fastapi = True
    uses_openai_client = True
    model_class = OpenAIResponsesModel
    max_turns = 20
    temporal_app = "tests.frameworks.durable.openai_agents_app"

    def client(self):
        return AsyncOpenAI(**self.client_options())

    def build(self, tools=(), *, name="worker", **options):
        return Agent(
            name=name,
            model=self.model_class(REQUEST_MODEL, self.client()),
            tools=[
                function_tool(tool) if callable(tool) else tool
                for tool in tools
                if not isinstance(tool, MCPServer)
            ],
            mcp_servers=[tool for tool in tools if isinstance(tool, MCPServer)],
            **options,
        )

    async def run(self, agent, prompt):
        return (await Runner.run(agent, prompt, max_turns=self.max_turns)).final_output

    async def run_with_metadata(self, agent, prompt, metadata):
        await Runner.run(agent, prompt, run_config=RunConfig(trace_metadata=metadata))

    def run_sync(self, agent, prompt):
        # As users do who keep the SDK from uploading traces.
        config = RunConfig(tracing_disabled=True)
        with asyncio.Runner():  # The SDK would leave a loop of its own open.
            result = Runner.run_sync(agent, prompt, max_turns=self.max_turns, run_config=config)
        return result.final_output

    async def stream(self, agent, prompt):
        result = Runner.run_streamed(agent, prompt, max_turns=self.max_turns)
        async for _ in result.stream_events():
            pass
        return result.final_output

    async def leave_stream(self, agent, prompt):
        result = Runner.run_streamed(agent, prompt)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                result.cancel()

    def failing_tool(self, message):
        return RefusingServer(message)

    def build_limited(self, tools, *, steps):
        self.max_turns = steps
        return self.build(tools)

    def build_with_approval(self, tools):
        return self.build([function_tool(tool, needs_approval=True) for tool in tools])

    async def pause(self, agent, prompt):
        result = await Runner.run(agent, prompt)
        assert result.interruptions
        return result.to_state().to_string()

    async def resume(self, agent, paused, *, approve):
        state = await agents.RunState.from_string(agent, paused)
        for call in state.get_interruptions():
            (state.approve if approve else state.reject)(call)
        return await self.run(agent, state)

    def delegate(self, child):
        return child.as_tool("delegate", "Ask the helper.")

    def build_with_handoff(self, child):
        return self.build(handoffs=[child]), Call("transfer_to_helper")
