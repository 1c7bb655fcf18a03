import asyncio
import functools
import inspect
import uuid
from contextlib import aclosing
from typing import Annotated, ClassVar

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from agent_otel.adapters.frameworks import LANGCHAIN
from tests.frameworks.drivers.base import ALL_WIRE_FORMATS, Driver
from tests.support.model_script import REQUEST_MODEL, Call


class TellModelOfToolErrors(AgentMiddleware):
    """By default a tool's exception ends a LangChain run."""

    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return self._message(request, error)

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception as error:
            return self._message(request, error)

    def _message(self, request, error):
        if isinstance(error, GraphBubbleUp):
            raise error
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


def as_tool(function):
    """An async function needs a sync twin to be used under `invoke`."""
    if not inspect.iscoroutinefunction(function):
        return function

    @functools.wraps(function)
    def blocking(**args):
        return asyncio.run(function(**args))

    return StructuredTool.from_function(blocking, function)


def question(prompt):
    return {"messages": [("user", prompt)]}


def answer(state):
    return state["messages"][-1].text


class LangChainDriver(Driver):
    framework = LANGCHAIN
    wire_formats = ALL_WIRE_FORMATS
    is_served_by_fastapi = True
    knows_tool_functions = True
    renames: ClassVar = {
        "warned": [
            "_injected_args_keys",
            "_get_ls_params",
            "_parse_input",
            "_wrap_tool_call",
        ],
        "unused": [
            *("_convert_input", "_format_output", "_is_injected_arg_type", "_is_tool_call"),
            *("_generate_with_cache", "_iter_v2_events", "RunnableCallable"),
        ],
        "tests": [
            "what_is_injected",
            "answer_that_middleware_gives",
            "text_completion",
            "streams_the_model",
            "a_middlewares_refusal",
        ],
    }
    uses_openai_client = True

    def chat_model(self, **options):
        options = self.client_options() | options
        return ChatOpenAI(model=REQUEST_MODEL, stream_usage=True, **options)

    def build(self, tools=(), *, name="worker", middleware=(), **options):
        middleware = [TellModelOfToolErrors(), *middleware]
        tools = [as_tool(tool) for tool in tools]
        return create_agent(self.chat_model(), tools, name=name, middleware=middleware, **options)

    async def run(self, agent, prompt):
        return answer(await agent.ainvoke(question(prompt)))

    async def run_with_metadata(self, agent, prompt, metadata):
        await agent.ainvoke(question(prompt), {"metadata": metadata})

    def run_sync(self, agent, prompt):
        return answer(agent.invoke(question(prompt)))

    async def stream(self, agent, prompt):
        parts = agent.astream(question(prompt), stream_mode=["messages", "values"])
        return answer([state async for mode, state in parts if mode == "values"][-1])

    async def leave_stream(self, agent, prompt):
        async with aclosing(agent.astream(question(prompt), stream_mode="messages")) as chunks:
            async for chunk, _ in chunks:
                if chunk.text:
                    self.model.release_all()  # Closing the stream waits for the running node.
                    break

    def failing_tool(self, message):
        def refuse(call_id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
            """Report a failure."""
            return ToolMessage(message, tool_call_id=call_id, status="error")

        return refuse

    def build_limited(self, tools, *, steps):
        return self.build(tools).with_config(recursion_limit=2 * steps)

    def build_with_approval(self, tools, **options):
        review = HumanInTheLoopMiddleware({tool.__name__: True for tool in tools}, **options)
        return self.build(tools, middleware=[review], checkpointer=InMemorySaver())

    async def pause(self, agent, prompt):
        config = {"configurable": {"thread_id": str(uuid.uuid4())}}
        assert "__interrupt__" in await agent.ainvoke(question(prompt), config)
        return config

    async def resume(self, agent, paused, *, approve):
        decisions = [{"type": "approve" if approve else "reject"}]
        return answer(await agent.ainvoke(Command(resume={"decisions": decisions}), paused))

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate

    def build_with_handoff(self, child):
        def transfer() -> Command:
            """Hand over to the helper."""
            return Command(goto="helper", graph=Command.PARENT)

        team = StateGraph(MessagesState)
        team.add_node("worker", self.build([transfer]), destinations=("helper",))
        team.add_node("helper", child)
        team.add_edge(START, "worker")
        return team.compile(name="team"), Call("transfer")
