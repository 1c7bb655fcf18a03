import uuid
from contextlib import aclosing
from typing import Any, ClassVar
from unittest import mock

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.genai import Client, types
from pydantic import BaseModel

from agent_otel.adapters.frameworks import GOOGLE_ADK
from tests.frameworks.drivers.base import Driver
from tests.support import model_formats
from tests.support.model_script import REQUEST_MODEL, Call

STREAMED = RunConfig(streaming_mode=StreamingMode.SSE)


def tell_the_model(tool, args, tool_context, error):
    """By default a tool's exception ends an ADK run."""
    return {"error": str(error)}


def said(*parts):
    parts = [types.Part(text=part) if isinstance(part, str) else part for part in parts]
    return types.Content(role="user", parts=parts)


def text(event):
    return "".join(part.text or "" for part in event.content.parts) if event.content else ""


def answer(events):
    return [text(event) for event in events if event.is_final_response() and text(event)][-1]


class GeminiWithClient(Gemini):
    """For releases whose `Gemini` takes no client: it would ignore one, and call Google."""

    client: Any

    @property
    def api_client(self):
        return self.client


class Request(BaseModel):
    input: str


class Delegate(AgentTool):
    def __init__(self, agent):
        agent.input_schema = Request
        super().__init__(agent)
        self.name = "delegate"


class AdkDriver(Driver):
    framework = GOOGLE_ADK
    wire_formats = (model_formats.Anthropic, model_formats.Gemini)
    is_served_by_fastapi = True
    knows_tool_functions = True
    renames: ClassVar = {
        "unused": ["_execute_single_prepared_call", "_get_llm", "_llm", "_run_and_handle_error"],
        "tests": ["compacting_the_session"],
    }

    def __init__(self, *args):
        super().__init__(*args)
        # A client takes a tenth of a second to make, so a test's agents share one.
        options = {"base_url": self.model.origin}
        self.client = Client(api_key="unused", vertexai=False, http_options=options)
        self.config = RunConfig()

    def gemini(self, name=REQUEST_MODEL):
        kind = Gemini if "client" in Gemini.model_fields else GeminiWithClient
        return kind(model=name, client=self.client)

    def agent(self, tools=(), *, name="worker", **options):
        options = {"model": self.gemini(), "on_tool_error_callback": tell_the_model, **options}
        return LlmAgent(name=name, tools=list(tools), **options)

    def build(self, tools=(), **options):
        return InMemoryRunner(self.agent(tools, **options))

    async def session(self, runner):
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
        return {"user_id": "u", "session_id": session.id}

    async def events(self, runner, message, session=None, config=None):
        session = session or await self.session(runner)
        events = runner.run_async(new_message=message, run_config=config or self.config, **session)
        return [event async for event in events]

    async def run(self, agent, prompt):
        return answer(await self.events(agent, said(prompt)))

    async def run_with_metadata(self, agent, prompt, metadata):
        await self.events(agent, said(prompt), config=RunConfig(custom_metadata=metadata))

    def run_sync(self, agent, prompt):
        agent.auto_create_session = True
        session, uncaught = {"user_id": "u", "session_id": str(uuid.uuid4())}, []
        # Older releases leave the run's exception uncaught on their own thread.
        with mock.patch("threading.excepthook", uncaught.append):
            events = list(agent.run(new_message=said(prompt), **session))
        if uncaught:
            raise uncaught[0].exc_value
        return answer(events)

    async def stream(self, agent, prompt):
        return answer(await self.events(agent, said(prompt), config=STREAMED))

    async def leave_stream(self, agent, prompt):
        session = await self.session(agent)
        events = agent.run_async(new_message=said(prompt), run_config=STREAMED, **session)
        async with aclosing(events):
            async for event in events:
                if text(event):
                    break

    def failing_tool(self, message):
        def refuse() -> dict:
            """Report a failure."""
            return {"status": "error", "error_message": message}

        return refuse

    def build_limited(self, tools, *, steps):
        self.config = RunConfig(max_llm_calls=steps)
        return self.build(tools)

    def build_with_approval(self, tools):
        return self.build([FunctionTool(tool, require_confirmation=True) for tool in tools])

    async def pause(self, agent, prompt):
        session = await self.session(agent)
        events = await self.events(agent, said(prompt), session)
        [asking] = [event for event in events if event.long_running_tool_ids]
        return session, asking.get_function_calls()[0]

    async def resume(self, agent, paused, *, approve):
        session, question = paused
        verdict = {"id": question.id, "name": question.name, "response": {"confirmed": approve}}
        return answer(
            await self.events(agent, said(types.Part(function_response=verdict)), session)
        )

    def delegate(self, child):
        return Delegate(child.agent)

    def build_with_handoff(self, child):
        return self.build(sub_agents=[child.agent]), Call("transfer_to_agent", agent_name="helper")
