"""Colony's capability, children, suspension and usage."""

import asyncio
import contextvars
import warnings
from types import SimpleNamespace

import pytest
from polymathera.colony import system
from polymathera.colony.agents.base import Agent
from polymathera.colony.agents.models import AgentMetadata, AgentState
from ray import cloudpickle

import agent_otel as ao
from agent_otel.adapters.colony import AgentOtelCapability
from tests.frameworks.drivers.base import ModelFailure
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.support.model_script import RESPONSE_MODEL, Fail, Say, Tokens


def forbid_sums(agent):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    ao.instrument(agent, hooks=hooks)


@pytest.fixture
def build_in_worker(driver):
    """What a worker does with a blueprint, less the parts of `initialize` that need a cluster."""

    async def build(blueprint, tools=()):
        agent = cloudpickle.loads(cloudpickle.dumps(blueprint)).local_instance()
        await agent._instantiate_capability_blueprints(agent.capability_blueprints)
        return driver.equip(agent, tools)

    return build


@pytest.fixture
def spawned(monkeypatch):
    """The blueprints that reach the agent system, in place of the cluster."""
    blueprints_sent = []

    async def spawn_agents(blueprints, **options):
        blueprints_sent.extend(blueprints)
        return [blueprint.agent_id for blueprint in blueprints]

    cluster = SimpleNamespace(spawn_agents=spawn_agents)
    monkeypatch.setattr(system, "get_agent_system", lambda app_name=None: cluster)
    return blueprints_sent


async def test_a_child_joins_its_parents_trace_and_gets_its_capability(
    driver, model, tools, exported, build_in_worker, spawned
):
    plain_child = Agent.bind(agent_id="c", agent_type="helper", metadata=AgentMetadata())

    async def spawn() -> str:
        """Start a helper."""
        return str(await parent.spawn_child_agents([plain_child]))

    capabilities = [AgentOtelCapability.bind(setup=forbid_sums)]
    blueprint = Agent.bind(agent_id="p", agent_type="worker", capability_blueprints=capabilities)
    parent = await build_in_worker(blueprint, [spawn])
    await driver.run(parent, one_call(model, "spawn").prompt)

    async def elsewhere():
        child = await build_in_worker(spawned[0], tools.all)
        await driver.run(child, one_call(model, "add", a=1, b=2).prompt)

    await asyncio.create_task(elsewhere(), context=contextvars.Context())

    seen = exported()
    assert len(seen.traces) == 1
    assert seen.run("helper").parent_id == seen.tool("spawn").span_id
    assert (tools.ran, outcome(seen.tool("add"))) == ([], "rejected")
    assert (plain_child.metadata.parameters, plain_child.capability_blueprints) == ({}, [])


async def test_a_child_gets_no_capability_that_its_parent_lacks(driver, model, spawned):
    async def spawn() -> str:
        """Start a helper."""
        return str(await parent.spawn_child_agents([Agent.bind(agent_id="c")]))

    parent = ao.instrument(driver.build([spawn]))
    await driver.run(parent, one_call(model, "spawn").prompt)

    [child] = spawned
    assert child.capability_blueprints == []
    assert list(child.metadata.parameters["agent_otel.trace_context"]) == ["traceparent"]


async def test_a_suspension_is_a_pause_that_the_successor_links_to(driver, model, exported):
    async def rest() -> str:
        """Give way to another agent."""
        await first.suspend("no room")
        return "later"

    first, second = ao.instrument(driver.build([rest])), ao.instrument(driver.build())
    await driver.run(first, one_call(model, "rest").prompt)
    second.metadata.parameters["suspended_agent_id"] = first.agent_id
    await driver.run(second, model.script(Say(ANSWER)).prompt)

    paused, resumed = exported().runs
    assert (outcome(paused), outcome(resumed)) == ("paused", "ok")
    assert [link.span_id.hex() for link in resumed.proto.links] == [paused.span_id]


async def test_a_failed_model_call_is_not_repeated(driver, model):
    script = model.script(Fail())
    with pytest.raises(ModelFailure):
        await driver.run(ao.instrument(driver.build()), script.prompt)

    assert len(script.requests) == 1


async def test_a_stop_ends_the_agent_without_failing_the_managers_task(
    driver, model, tools, exported
):
    agent = ao.instrument(driver.build(tools.all), hooks=ao.policies.budget(steps=1))
    agent.metadata.goals = [endless(model).prompt]
    await driver.manager._run_agent_loop(agent, 10)

    assert (agent.state, len(tools.ran)) == (AgentState.FAILED, 1)
    assert outcome(exported().run()) == "stopped"


async def test_a_call_outside_the_loop_is_a_run_of_its_own(driver, model, exported):
    script = model.script(Say(ANSWER))
    response = await ao.instrument(driver.build()).infer(script.prompt)

    seen = exported()
    assert response.generated_text == ANSWER
    assert seen.run_of(seen.model_calls[0]) is seen.run()
    assert seen.model_calls[0].name == f"chat {RESPONSE_MODEL}"


async def test_anthropics_input_includes_its_cache(driver, model, exported):
    driver.response_metadata = {"provider": "anthropic", "cache_write_tokens": 5}
    script = model.script(Say(ANSWER, tokens=Tokens(input=10, output=2, cached=100)))
    await driver.run(ao.instrument(driver.build()), script.prompt)

    assert exported().span_tokens() == Tokens(input=115, output=2, cached=100)


async def test_colonys_own_cost_is_used_for_a_model_without_a_price(driver, model, exported):
    driver.response_metadata = {"model": "home-made", "cost_usd": 0.25}
    await driver.run(ao.instrument(driver.build()), model.script(Say(ANSWER)).prompt)

    assert exported().count("agent_otel.cost.usd") == pytest.approx(0.25)


async def test_an_instrumented_agent_serialises_as_before(driver):
    agent = Agent(agent_id="a")
    before = agent.model_dump()
    with warnings.catch_warnings(action="error"):
        assert ao.instrument(agent).model_dump() == before
    ao.uninstrument(agent)
