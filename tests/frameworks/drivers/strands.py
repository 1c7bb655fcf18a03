import inspect
from contextlib import aclosing
from importlib.util import find_spec
from typing import ClassVar

from openai import AsyncOpenAI
from opentelemetry.trace import NoOpTracer
from strands import Agent, hooks, tool
from strands.models.openai import OpenAIModel
from strands.multiagent import Swarm
from strands.telemetry import get_tracer
from strands.types.tools import AgentTool

from agent_otel.adapters.frameworks import STRANDS
from tests.frameworks.drivers.base import ALL_WIRE_FORMATS, Driver
from tests.support.model_script import REQUEST_MODEL, Call


def answer(result):
    if hasattr(result, "node_history"):
        result = result.results[result.node_history[-1].node_id].result
    return str(result).strip()


def takes(function, parameter):
    return parameter in inspect.signature(function).parameters


def ask_for_approval(event):
    if event.interrupt("approval") != "yes":
        event.cancel_tool = "denied"


def end_turn(event):
    event.end_turn = True


def stop_only_the_worker(event):
    """A swarm's agents share this state, so the helper must clear what the worker set."""
    event.invocation_state["request_state"]["stop_event_loop"] = event.agent.name == "worker"


class StrandsDriver(Driver):
    framework = STRANDS
    if not takes(Agent.invoke_async, "limits"):
        lacks: ClassVar = {"build_limited": "this release has no limit on turns"}
    wire_formats = ALL_WIRE_FORMATS
    is_served_by_fastapi = True
    knows_tool_functions = True
    renames: ClassVar = {
        "unused": ["_wrap_tool_result"],
        "needed": [],
        "tests": ["test_rejecting_a_result"],
    }
    runs_concurrently = False
    uses_openai_client = True

    def __init__(self, *args):
        super().__init__(*args)
        self._own_tracer = get_tracer().tracer
        if takes(OpenAIModel, "client"):
            # Otherwise Strands makes one for each request, which blocks the loop.
            self._client = {"client": AsyncOpenAI(**self.client_options())}
        else:
            self._client = {"client_args": self.client_options()}

    def build(self, tools=(), *, name="worker", **options):
        return Agent(
            OpenAIModel(**self._client, model_id=REQUEST_MODEL),
            name=name,
            tools=[each if isinstance(each, AgentTool) else tool(each) for each in tools],
            callback_handler=None,
            **options,
        )

    def instrument(self, agent, **options):
        if options.get("spans") is False:
            # What STRANDS_OTEL_DISABLED does at start-up: the contract expects one span a call.
            get_tracer().tracer = NoOpTracer()
        return super().instrument(agent, **options)

    async def close(self):
        get_tracer().tracer = self._own_tracer

    def _options(self, agent):
        return {"limits": {"turns": turns}} if (turns := agent.state.get("turns")) else {}

    async def run(self, agent, prompt):
        options = self._options(agent) if isinstance(agent, Agent) else {}
        return answer(await agent.invoke_async(prompt, **options))

    async def run_with_metadata(self, agent, prompt, metadata):
        agent.trace_attributes = {"tenant": metadata["tenant"]}  # Strands exports all of these.
        await self.run(agent, prompt)

    def run_sync(self, agent, prompt):
        return answer(agent(prompt))

    async def stream(self, agent, prompt):
        return answer([event async for event in agent.stream_async(prompt)][-1]["result"])

    async def leave_stream(self, agent, prompt):
        async with aclosing(agent.stream_async(prompt)) as events:
            async for event in events:
                if event.get("data"):
                    if not hasattr(agent, "cancel"):
                        break
                    agent.cancel()
                    self.model.release_all()  # Strands notices between chunks.

    def failing_tool(self, message):
        def refuse() -> dict:
            """Report a failure."""
            return {"status": "error", "content": [{"text": message}]}

        return refuse

    def build_limited(self, tools, *, steps):
        return self.build(tools, state={"turns": steps})

    def build_with_approval(self, tools):
        if find_spec("strands.vended_interventions"):
            from strands.vended_interventions.hitl import HumanInTheLoop

            return self.build(tools, interventions=[HumanInTheLoop()])
        agent = self.build(tools)
        agent.hooks.add_callback(hooks.BeforeToolCallEvent, ask_for_approval)
        return agent

    async def pause(self, agent, prompt):
        [interrupt] = (await agent.invoke_async(prompt)).interrupts
        return interrupt.id

    async def resume(self, agent, paused, *, approve):
        response = {"interruptId": paused, "response": "yes" if approve else "no"}
        return await self.run(agent, [{"interruptResponse": response}])

    def delegate(self, child):
        if hasattr(child, "as_tool"):
            return child.as_tool(name="delegate", description="Ask the helper.")

        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate

    def build_with_handoff(self, child):
        hand_over = Call("handoff_to_agent", agent_name="helper", message="yours")
        worker = self.build()
        # Otherwise the worker would have one more turn before the helper's first.
        if hasattr(hooks, "AfterToolsEvent"):
            worker.hooks.add_callback(hooks.AfterToolsEvent, end_turn)
            return Swarm([worker, child]), hand_over
        for agent in (worker, child):
            agent.hooks.add_callback(hooks.AfterToolCallEvent, stop_only_the_worker)
        # With a timeout, Strands 1.20 fails to detach its own OpenTelemetry contexts.
        return Swarm([worker, child], node_timeout=None), hand_over
