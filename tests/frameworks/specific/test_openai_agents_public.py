"""What holds on a release that has moved every private function, with the SDK's tracing off."""

import asyncio
import copy

import agents
import pytest
from agents import Agent, Runner, function_tool
from agents.testing import ModelStep, ScriptedModel

import agent_otel as ao
from agent_otel.adapters.openai_agents import ADAPTER
from agent_otel.kit import seams
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import REQUEST_MODEL, Call, Hang, Say, Use


@pytest.fixture(autouse=True)
def only_public_seams(driver):
    routes = [route for feature in ADAPTER.choice.features for route in feature.routes]
    private = {seam.path for route in routes for seam in route.seams if seam.is_private}
    look_up = seams.look_up
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seams, "look_up", lambda path: look_up(path + "_moved" * (path in private)))
        ADAPTER.choose_routes()
    agents.set_tracing_disabled(True)
    yield
    agents.set_tracing_disabled(False)
    ADAPTER.choose_routes()


@pytest.fixture
def hooks():
    return ao.Hooks()


def test_totals_are_exact_and_a_veto_works(driver, model, tools, hooks, exported, run_agent):
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    script = workload(model)
    assert run_agent(ao.instrument(driver.build(tools.all), hooks=hooks), script.prompt) == ANSWER

    seen = exported()
    assert (len(seen.traces), outcome(seen.run())) == (1, "ok")
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert [outcome(seen.tool(name)) for name in ("add", "lookup")] == ["rejected", "ok"]
    assert seen.tool("explode").attributes["error.type"] == "ValueError"
    assert "add" not in [name for name, *_ in tools.ran]


async def test_a_providers_model_is_seen_after_a_hand_off(driver, model, tools, exported):
    class Provider(agents.ModelProvider):
        def get_model(self, name):
            return agents.OpenAIChatCompletionsModel(name, driver.client())

    helper = driver.build(tools.all, name="helper").clone(model=REQUEST_MODEL)
    agent, hand_over = driver.build_with_handoff(helper)
    script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))
    config = agents.RunConfig(model_provider=Provider())
    await Runner.run(ao.instrument(agent), script.prompt, run_config=config)

    seen = exported()
    runs = [seen.run(name) for name in ("worker", "helper", "helper")]
    assert [seen.run_of(span) for span in seen.model_calls] == runs
    assert seen.metric_tokens() == script.total


async def test_a_streamed_run_waits_for_its_guard(driver, model, hooks):
    @hooks.before(ao.Run)
    async def refuse_later(run):
        await asyncio.sleep(0.2)
        return False

    script = model.script(Say(ANSWER))
    with pytest.raises(ao.Reject):
        await driver.stream(ao.instrument(driver.build(), hooks=hooks), script.prompt)
    assert script.requests == []


async def test_a_streamed_run_may_be_cancelled(driver, model, exported, operations):
    await driver.leave_stream(ao.instrument(driver.build()), model.script(Hang("words")).prompt)
    await operations.all_ended()
    assert outcome(exported().run()) == "cancelled"


@pytest.mark.parametrize("way", ["run", "stream"])
async def test_a_guard_judges_an_approved_call(driver, model, tools, hooks, way):
    hooks.before(ao.ToolCall)(lambda call: False)
    agent = ao.instrument(driver.build_with_approval([tools.add]), hooks=hooks)
    paused = await driver.pause(agent, one_call(model, "add", a=1, b=2).prompt)
    state = await agents.RunState.from_string(agent, paused)
    state.approve(*state.get_interruptions())

    assert await getattr(driver, way)(agent, state) == ANSWER
    assert tools.ran == []


async def test_a_tool_may_be_copied_and_is_put_back(driver, model, tools, exported):
    tool = function_tool(tools.add)
    invoker, agent = tool.on_invoke_tool, ao.instrument(driver.build([tool]))
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    for duplicate in (copy.copy, copy.deepcopy):
        await driver.run(
            agent.clone(tools=[duplicate(tool)]), one_call(model, "add", a=1, b=2).prompt
        )
    assert len(exported().tool_calls) == len(tools.ran) == 3

    ADAPTER.choose_routes()  # Undoes the patches, as the last `uninstrument` does.
    assert tool.on_invoke_tool is invoker


async def test_a_guard_of_a_built_in_tool_fails_closed(driver, hooks, crashes):
    hooks.before(ao.ToolCall, "shell")(lambda call: None)
    call = {"type": "shell_call", "id": "1", "call_id": "c1", "action": {"commands": ["ls"]}}
    ran, scripted = [], ScriptedModel([ModelStep(output=[{**call, "status": "completed"}])])
    agent = Agent("worker", model=scripted, tools=[agents.ShellTool(executor=ran.append)])
    with pytest.raises(ao.HookError, match="the tool 'shell'"):
        await driver.run(ao.instrument(agent, hooks=hooks), "hello")
    assert ran == []
    crashes.clear()


async def test_a_budget_fails_closed_on_a_replaced_method(driver, model, crashes):
    agent, script = driver.build(), model.script(Say(ANSWER))
    agent.model.get_response = driver.build().model.get_response
    with pytest.raises(ao.HookError, match="the calls of this OpenAIResponsesModel"):
        await driver.run(ao.instrument(agent, hooks=ao.policies.budget(tokens=9)), script.prompt)
    assert script.requests == []
    crashes.clear()


async def test_a_veto_of_finishing_fails_closed(driver, model, hooks, crashes):
    hooks.after(ao.Step)(lambda step: not step.final)
    agent = ao.instrument(driver.build(), hooks=hooks)
    with pytest.raises(ao.HookError, match="cannot change how a turn ends"):
        await driver.run(agent, model.script(Say(ANSWER)).prompt)
    crashes.clear()
