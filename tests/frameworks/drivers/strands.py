from typing import ClassVar

from openai import AsyncOpenAI
from opentelemetry.trace import NoOpTracer
from strands import Agent, tool
from strands.hooks import AfterToolsEvent
from strands.models.openai import OpenAIModel
from strands.multiagent import Swarm
from strands.telemetry import get_tracer
from strands.types.tools import AgentTool
from strands.vended_interventions.hitl import HumanInTheLoop

from tests.frameworks.drivers.base import Driver
from tests.support.model_script import REQUEST_MODEL, Call


def answer(result):
    if hasattr(result, "node_history"):
        result = result.results[result.node_history[-1].node_id].result
    return str(result).strip()


class StrandsDriver(Driver):
    is_served_by_fastapi = True
    knows_tool_functions = True
    renames: ClassVar = {
        "warned": ["_model"],
        "needed": ["_agent"],
        "tests": ["summarising_the_history", "refuses_structured_output"],
    }
    runs_concurrently = False
    uses_openai_client = True

    def __init__(self, *args):
        super().__init__(*args)
        self._own_tracer = get_tracer().tracer
        # Otherwise Strands makes one for each request, which blocks the loop.
        self._client = AsyncOpenAI(**self.client_options())

    def build(self, tools=(), *, name="worker", **options):
        return Agent(
            OpenAIModel(client=self._client, model_id=REQUEST_MODEL),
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

    def run_sync(self, agent, prompt):
        return answer(agent(prompt))

    async def stream(self, agent, prompt):
        return answer([event async for event in agent.stream_async(prompt)][-1]["result"])

    async def leave_stream(self, agent, prompt):
        async for event in agent.stream_async(prompt):
            if event.get("data"):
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
        return self.build(tools, interventions=[HumanInTheLoop()])

    async def pause(self, agent, prompt):
        [interrupt] = (await agent.invoke_async(prompt)).interrupts
        return interrupt.id

    async def resume(self, agent, paused, *, approve):
        response = {"interruptId": paused, "response": "yes" if approve else "no"}
        return await self.run(agent, [{"interruptResponse": response}])

    def delegate(self, child):
        return child.as_tool(name="delegate", description="Ask the helper.")

    def build_with_handoff(self, child):
        hand_over = Call("handoff_to_agent", agent_name="helper", message="yours")
        worker = self.build()
        # Otherwise the worker would have one more turn before the helper's first.
        worker.hooks.add_callback(AfterToolsEvent, lambda event: setattr(event, "end_turn", True))
        return Swarm([worker, child]), hand_over
