"""Colony's capability, children, suspension and usage."""

import asyncio
import contextlib
import contextvars
import warnings
from types import SimpleNamespace

import pytest
from openai import AsyncOpenAI
from polymathera.colony import system
from polymathera.colony.agents.base import Agent
from polymathera.colony.agents.models import Action, AgentMetadata, AgentState, Ref
from polymathera.colony.agents.patterns.actions.policies import ActionDispatcher
from polymathera.colony.agents.patterns.actions.repl import REPLCapability
from polymathera.colony.cluster.models import InferenceRequest
from polymathera.colony.cluster.openrouter_deployment import OpenRouterLLMDeployment
from polymathera.colony.cluster.remote_config import RemoteLLMDeploymentConfig
from polymathera.colony.distributed.ray_utils.serving.handle import DeploymentHandle
from polymathera.colony.distributed.ray_utils.serving.models import DeploymentResponse
from ray import cloudpickle

import agent_otel as ao
from agent_otel.adapters.colony import AgentOtelCapability
from tests.frameworks.drivers.base import ModelFailure
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.support.model_script import RESPONSE_MODEL, Call, Fail, Say, Tokens, Use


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


async def test_process_wide_hooks_hold_outside_the_loop(driver, model, tools, exported):
    agent = driver.build(tools.all)
    ao.instrument()
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    script = model.script(Say(ANSWER), Use(Call("add", a=1, b=2)))
    action = Action(action_id="1", agent_id="a", action_type="add", parameters={"a": 1, "b": 2})

    assert (await agent.infer(script.prompt)).generated_text == ANSWER
    assert not (await agent.action_policy.dispatch(action)).success
    agent.metadata.goals = [script.prompt]
    await agent.start()
    await agent.run_step()

    seen = exported()
    assert tools.ran == []
    assert [outcome(span) for span in seen.tool_calls] == ["rejected"] * 2
    assert [outcome(span) for span in seen.runs] == ["ok"] * 3
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(script)
    assert agent.hooks.list_hooks() == []


async def test_an_agent_called_from_a_watched_tool_is_followed(driver, model, exported):
    async def consult(input: str) -> str:
        """Ask the helper once."""
        return (await driver.build(name="helper").infer(input)).generated_text

    inner = model.script(Say("an opinion"))
    outer = one_call(model, "consult", input=inner.prompt)
    await driver.run(ao.instrument(driver.build([consult])), outer.prompt)

    seen = exported()
    assert seen.run("helper").parent_id == seen.tool("consult").span_id
    assert seen.span_tokens() == driver.visible_tokens(inner, outer)


@pytest.fixture
def cluster(driver):
    """Colony's real handle on the LLM cluster, which the manager uses too. Only Ray is missing."""
    answer = driver.manager.agent_infer

    async def remote(call):
        request = call.args[0] if call.args else call.kwargs["request"]
        result = await answer("", request.prompt)
        return DeploymentResponse(request_id=call.request_id, status="success", result=result)

    async def agent_infer(agent_id, prompt, **options):
        return await handle.infer(InferenceRequest(request_id="1", prompt=prompt))

    proxy = SimpleNamespace(handle_request=SimpleNamespace(remote=remote))
    handle = DeploymentHandle("app", "llm_cluster", proxy)
    driver.manager.agent_infer = agent_infer
    return handle


@pytest.mark.parametrize("by_keyword", [False, True])
async def test_a_direct_call_of_the_cluster_is_a_guarded_model_call(
    driver, model, exported, cluster, by_keyword
):
    async def consult(input: str) -> str:
        """Ask the cluster, as Colony's attention components do."""
        request = InferenceRequest(request_id="2", prompt=f"{input} A secret.")
        asking = cluster.infer(request=request) if by_keyword else cluster.infer(request)
        return (await asking).generated_text

    hooks = ao.Hooks()

    @hooks.before(ao.ModelCall)
    def redact(call):
        call.messages = call.messages.replace("A secret", "A riddle")

    inner = model.script(Say("an opinion"))
    outer = one_call(model, "consult", input=inner.prompt)
    await driver.run(ao.instrument(driver.build([consult]), hooks=hooks), outer.prompt)

    seen = exported()
    assert inner.requests == [f"{inner.prompt} A riddle."]
    assert outer.told("an opinion")
    assert len(seen.model_calls) == 3
    assert seen.span_tokens() == driver.visible_tokens(inner, outer)


async def test_a_call_of_the_cluster_outside_any_run_is_guarded(driver, model, exported, cluster):
    hooks, script = ao.Hooks(), model.script(Say(ANSWER), Say("never"))
    request = InferenceRequest(request_id="2", prompt=script.prompt)
    ao.instrument(hooks=hooks)
    assert (await cluster.infer(request)).generated_text == ANSWER
    assert exported().span_tokens() == driver.visible_tokens(script)

    hooks.before(ao.ModelCall)(lambda call: False)
    with pytest.raises(ao.Reject):
        await cluster.infer(request)
    assert len(script.requests) == 1


async def test_a_deployments_request_is_not_counted_again(driver, model, exported):
    class NoState:
        async def write_transaction(self):
            for state in ():
                yield state

    config = RemoteLLMDeploymentConfig(model_name="gpt-4o-mini", provider="openrouter")
    deployment = OpenRouterLLMDeployment(config)
    deployment.state_manager, deployment._client = NoState(), AsyncOpenAI(**driver.client_options())

    async def agent_infer(agent_id, prompt, **options):
        answering = deployment.infer(InferenceRequest(request_id="1", prompt=prompt))
        # As in another process, no operation is open there.
        return await contextvars.Context().run(asyncio.create_task, answering)

    driver.manager.agent_infer, script = agent_infer, model.script(Say(ANSWER))
    ao.instrument()
    assert await driver.run(driver.build(), script.prompt) == ANSWER

    seen = exported()
    assert len(seen.model_calls) == 1
    assert seen.metric_tokens().input == script.total.input


@pytest.mark.parametrize("by_capability", [True, False])
async def test_a_resumed_agent_keeps_its_guards(
    driver, model, tools, build_in_worker, by_capability
):
    capabilities = [AgentOtelCapability.bind(setup=forbid_sums)] if by_capability else []
    first = await build_in_worker(Agent.bind(agent_id="1", capability_blueprints=capabilities))
    if not by_capability:
        forbid_sums(first)
    with contextlib.suppress(Exception):  # As the manager does. Our policy has no state to save.
        await first.serialize_suspension_state()

    # What the agent system binds, and then the manager's order of work.
    metadata = AgentMetadata(parameters={"suspended_agent_id": "1"})
    second = driver.equip(Agent.bind(agent_id="2", metadata=metadata).local_instance(), tools.all)
    await second._instantiate_capability_blueprints(second.capability_blueprints)
    script = one_call(model, "add", a=1, b=2)
    await driver.run(second, script.prompt)

    assert tools.ran == []
    assert script.told("was rejected")
    assert len(second.get_capabilities_by_class(AgentOtelCapability)) == by_capability


async def test_a_guard_judges_what_a_reference_stands_for(driver, tools):
    def action(id, key):
        return Action(action_id=id, agent_id="a", action_type="lookup", parameters={"key": key})

    hooks, agent = ao.Hooks(), driver.build(tools.all)
    hooks.before(ao.ToolCall)(lambda call: call.args["key"] != "the value of pin")
    agent.add_capability(REPLCapability(agent), events_only=True)
    policy = ao.instrument(agent, hooks=hooks).action_policy
    for key in ("colour", "pin"):
        await policy.dispatch(action(key, key))
        result = await policy.dispatch(action("again", Ref.result(key, "output.value")))

    assert [key for _, key in tools.ran] == ["colour", "the value of colour", "pin"]
    assert "was rejected" in result.error


@pytest.mark.parametrize("write_rate", [3.75, 6, None], ids=["5m", "1h", "unknown"])
async def test_cache_writes_are_priced_by_the_lifetime_that_colony_has_priced(
    driver, model, exported, write_rate
):
    written_and_said = (50_000 * (write_rate or 0) + 200 * 15) / 1e6
    driver.response_metadata = {
        "provider": "anthropic",
        "model": "claude-sonnet-4-6",
        "cache_write_tokens": 50_000,
        "cost_usd": written_and_said if write_rate else 0,  # Colony's sum leaves the rest out.
    }
    script = model.script(Say(ANSWER, tokens=Tokens(input=100, output=200)))
    await driver.run(ao.instrument(driver.build()), script.prompt)

    billed = written_and_said + 100 * 3 / 1e6 if write_rate else None
    [call] = exported().model_calls
    assert call.attributes.get("agent_otel.cost_usd") == pytest.approx(billed)


@pytest.fixture
def without_the_loop(remove_seams):
    remove_seams({"polymathera.colony.agents.base:AgentManagerBase._run_agent_loop"})


async def test_without_the_loop_a_limit_and_a_suspension_end_the_run(
    without_the_loop, driver, model, tools, exported
):
    async def rest() -> str:
        """Give way to another agent."""
        await resting.suspend("no room")
        return "later"

    resting = ao.instrument(driver.build([rest]))
    await driver.run(resting, one_call(model, "rest").prompt)
    await driver.run(ao.instrument(driver.build_limited(tools.all, steps=2)), endless(model).prompt)

    assert [outcome(run) for run in exported().runs] == ["paused", "stopped"]


async def test_without_the_loop_a_run_ends_with_its_task(
    without_the_loop, driver, exported, operations
):
    async def stopped_before_any_step():
        await agent.start()
        await agent.stop()

    agent = ao.instrument(driver.build())
    await asyncio.create_task(stopped_before_any_step())
    await operations.all_ended()

    assert outcome(exported().run()) == "ok"


async def test_a_reference_that_cannot_be_resolved_for_guards_is_refused(
    driver, tools, crashes, monkeypatch
):
    monkeypatch.delattr(ActionDispatcher, "_resolve_refs")
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: True)
    parameters = {"key": [Ref.result("pin", "output.value")]}
    action = Action(action_id="1", agent_id="a", action_type="lookup", parameters=parameters)
    with pytest.raises(ao.HookError, match="references"):
        await ao.instrument(driver.build(tools.all), hooks=hooks).action_policy.dispatch(action)
    crashes.clear()
