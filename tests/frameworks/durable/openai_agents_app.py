"""An OpenAI agent in Temporal workflows. The sandbox runs this file again for each replay."""

from datetime import timedelta

import agents
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.contrib import openai_agents

with workflow.unsafe.imports_passed_through():
    from tests.frameworks.durable.client import client

ran = []
TIMEOUT = timedelta(seconds=100)


@activity.defn
async def add(a: int, b: int) -> str:
    """Add two numbers."""
    ran.append(("add", a, b))
    return f"the sum is {a + b}"


def build(name, **options):
    tool = openai_agents.workflow.activity_as_tool(add, start_to_close_timeout=TIMEOUT)
    return agents.Agent(name=name, model="gpt-4o-mini", tools=[tool], **options)


helper = build("helper")
agent = build("worker", handoffs=[helper])
team = {"listed": build("listed")}
ACTIVITIES = [add]


async def ask(agent, prompt):
    config = agents.RunConfig(tracing_disabled=True)
    # With this release of `openai`, the plugin cannot send a message whose content is a string.
    input = [{"role": "user", "content": [{"type": "input_text", "text": prompt}]}]
    return (await agents.Runner.run(agent, input, max_turns=20, run_config=config)).final_output


def plugins(url):
    agents.set_trace_processors([])  # The default one uploads every trace to OpenAI.
    client.base_url = url
    plugin = openai_agents.OpenAIAgentsPlugin(
        model_params=openai_agents.ModelActivityParameters(
            start_to_close_timeout=TIMEOUT, retry_policy=RetryPolicy(maximum_attempts=1)
        ),
        model_provider=agents.OpenAIProvider(openai_client=client),
    )
    return [plugin]


@workflow.defn
class Ask:
    @workflow.run
    async def run(self, prompt: str) -> str:
        return await ask(agent, prompt)


@workflow.defn
class AskListed:
    @workflow.run
    async def run(self, prompt: str) -> str:
        return await ask(team["listed"], prompt)


@workflow.defn
class AskClone:
    @workflow.run
    async def run(self, prompt: str) -> str:
        return await ask(agent.clone(name="other"), prompt)
