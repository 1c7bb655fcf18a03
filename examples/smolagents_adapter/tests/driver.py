"""Drives smolagents for agent-otel's contract suite, as a user would."""

import asyncio
import contextlib
import functools
import inspect
from typing import ClassVar

from smolagents import FinalAnswerStep, LogLevel, OpenAIModel, Tool, ToolCallingAgent
from smolagents.models import ChatMessageToolCall, ChatMessageToolCallFunction
from smolagents_otel import SMOLAGENTS

from tests.frameworks.drivers.base import Driver
from tests.support.model_formats import ChatCompletions
from tests.support.model_script import REQUEST_MODEL


class PlainAnswers(OpenAIModel):
    """The scripted model ends with text, where smolagents expects a call of `final_answer`."""

    def parse_tool_calls(self, message):
        function = ChatMessageToolCallFunction({"answer": message.content}, "final_answer")
        message.tool_calls = [ChatMessageToolCall(function, "answer", "function")]
        return message


def as_tool(fn):
    """`@tool` would need each argument described in the docstring, and takes no coroutine."""

    @functools.wraps(fn)
    def blocking(**args):
        return asyncio.run(fn(**args))

    class FunctionTool(Tool):
        name, description, output_type = fn.__name__, fn.__doc__, "string"
        inputs: ClassVar = {
            key: {"type": "integer" if each.annotation is int else "string", "description": key}
            for key, each in inspect.signature(fn).parameters.items()
        }
        forward = staticmethod(blocking if inspect.iscoroutinefunction(fn) else fn)

    return FunctionTool()


class SmolagentsDriver(Driver):
    framework = SMOLAGENTS
    lacks: ClassVar = {
        "failing_tool": "a tool can fail only by raising",
        "build_with_approval": "it has no approval step of its own",
        "build_with_handoff": "it has managed agents, and no hand-off",
    }
    wire_formats = (ChatCompletions,)
    is_async = False
    is_served_by_fastapi = True
    knows_tool_functions = True
    runs_concurrently = False
    uses_openai_client = True

    def build(self, tools=(), *, name="worker", **options):
        client = self.client_options()
        url, key = client.pop("base_url"), client.pop("api_key")
        model = PlainAnswers(REQUEST_MODEL, url, key, client_kwargs=client, retry=False)
        tools = list(map(as_tool, tools))
        return ToolCallingAgent(tools, model, name=name, verbosity_level=LogLevel.OFF, **options)

    def run_sync(self, agent, prompt):
        return agent.run(prompt)

    async def run(self, agent, prompt):
        return await asyncio.to_thread(agent.run, prompt)

    async def stream(self, agent, prompt):
        agent.stream_outputs = True
        events = await asyncio.to_thread(lambda: list(agent.run(prompt, stream=True)))
        return next(event.output for event in events if isinstance(event, FinalAnswerStep))

    async def leave_stream(self, agent, prompt):
        agent.stream_outputs = True
        events = agent.run(prompt, stream=True)
        next(event for event in events if getattr(event, "content", None))
        with contextlib.suppress(RuntimeError):  # Its generator yields once more as it is closed.
            events.close()

    def build_limited(self, tools, *, steps):
        return self.build(tools, max_steps=steps)

    def delegate(self, child):
        def delegate(input: str) -> str:
            """Ask the helper."""
            return child.run(input)

        return delegate
