"""A Pydantic AI agent in Temporal workflows. The sandbox runs this file again for each replay."""

import warnings
from datetime import timedelta

from pydantic_ai import Agent
from pydantic_ai.durable_exec import temporal
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, TemporalAgent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from tests.frameworks.durable.client import client

ran = []
model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))


async def add(a: int, b: int) -> str:
    """Add two numbers."""
    ran.append(("add", a, b))
    return f"the sum is {a + b}"


async def delegate(input: str) -> str:
    """Ask the helper."""
    return (await Agent(model, name="helper", tools=[add]).run(input)).output


async def read(ctx, events):
    async for _ in events:
        pass


def build(name, **options):
    options["activity_config"] = {"start_to_close_timeout": timedelta(seconds=100)}
    if not hasattr(temporal, "TemporalDurability"):
        return TemporalAgent(Agent(model, name=name, tools=[add, delegate]), **options)
    durability = temporal.TemporalDurability(**options)
    return Agent(model, name=name, tools=[add, delegate], capabilities=[durability])


agent = build("worker")
with warnings.catch_warnings(action="ignore"):  # It is deprecated.
    wrapped = TemporalAgent(Agent(model, name="wrapped", tools=[add]))
team = {
    "listed": build("listed"),
    "streamed": build("streamed", event_stream_handler=read),
    "wrapped": wrapped,
}
ACTIVITIES = []


async def ask(agent, prompt):
    return (await agent.run(prompt)).output


def plugins(url):
    client.base_url = url
    return [PydanticAIPlugin()]


@workflow.defn
class Ask:
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return await ask(agent, prompt)


@workflow.defn
class AskListed:
    __pydantic_ai_agents__ = (team["listed"],)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return await ask(team["listed"], prompt)


@workflow.defn
class AskAny:
    """The prompt begins with the name of the agent to ask."""

    __pydantic_ai_agents__ = tuple(team.values())

    @workflow.run
    async def run(self, prompt: str) -> str:
        return await ask(team[prompt.split()[0]], prompt)
