"""One policy, every framework: the same hooks steer each agent in the same way."""

import asyncio
import threading

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def agent(driver, tools, hooks):
    return driver.instrument(driver.build(tools.all), hooks=hooks)


@pytest.mark.short
@pytest.mark.can(Capability.REJECT_TOOL)
def test_a_guard_stops_the_tool_and_tells_the_model(
    model, tools, hooks, agent, exported, run_agent
):
    @hooks.before(ao.ToolCall, "add")
    def no_sums(call):
        raise ao.Reject("sums are forbidden")

    script = model.script(Use(Call("add", a=1, b=2), Call("lookup", key="colour")), Say(ANSWER))
    assert run_agent(agent, script.prompt) == ANSWER

    seen = exported()
    assert tools.ran == [("lookup", "colour")]
    assert script.told("sums are forbidden")
    assert (outcome(seen.tool("add")), outcome(seen.run())) == ("rejected", "ok")
    labels = {"gen_ai_tool_name": "add", "rejected_by": "no_sums"}
    assert seen.count("agent_otel.tool.rejections", **labels) == 1
    assert seen.count("agent_otel.tool.failures") == 0


@pytest.mark.can(Capability.REJECT_TOOL)
@pytest.mark.parametrize("phase", ["before", "after"])
def test_a_guard_that_crashes_lets_nothing_through_and_ends_the_run(
    model, tools, hooks, agent, crashes, exported, run_agent, phase
):
    @getattr(hooks, phase)(ao.ToolCall)
    def broken(call):
        raise KeyError("path")

    script = one_call(model, "add", a=1, b=2)
    with pytest.raises(Exception, match="path") as raised:
        run_agent(agent, script.prompt)

    seen = exported()
    # The OpenAI Agents SDK wraps whatever comes out of a tool call in an error of its own.
    assert isinstance(raised.value.__cause__ or raised.value, KeyError)
    assert tools.ran == ([] if phase == "before" else [("add", 1, 2)])
    assert len(script.requests) == 1
    assert (outcome(seen.tool("add")), outcome(seen.run())) == ("error", "error")
    assert seen.tool("add").attributes["error.type"] == "KeyError"
    assert {name for name, _ in crashes} == {"broken"}
    crashes.clear()


async def test_a_watcher_that_crashes_changes_nothing(driver, model, tools, hooks, agent, crashes):
    @hooks.on_start()
    @hooks.on_end()
    def broken(op):
        raise KeyError("path")

    script = one_call(model, "add", a=1, b=2)
    assert await driver.run(agent, script.prompt) == ANSWER
    driver.settle()

    assert tools.ran == [("add", 1, 2)]
    assert len(script.requests) == 2
    assert {name for name, _ in crashes} == {"broken"}
    crashes.clear()


@pytest.mark.can(Capability.REJECT_TOOL)
@pytest.mark.parametrize("approved", [True, False])
async def test_an_async_gate_does_not_block_the_loop(driver, model, tools, hooks, agent, approved):
    asked, answered = threading.Event(), threading.Event()

    @hooks.before(ao.ToolCall)
    async def gate(call):
        asked.set()
        await until(answered.is_set)
        return approved

    task = asyncio.create_task(driver.run(agent, one_call(model, "add", a=1, b=2).prompt))
    await until(lambda: asked.is_set() or task.done())
    assert tools.ran == []
    answered.set()

    assert await task == ANSWER
    assert tools.ran == ([("add", 1, 2)] if approved else [])


@pytest.mark.can(Capability.REWRITE_ARGS)
def test_a_rewrite_reaches_the_tool(model, tools, hooks, agent, run_agent):
    @hooks.before(ao.ToolCall)
    def raise_b(call):
        call.args["b"] = 40

    script = one_call(model, "add", a=1, b=2)
    run_agent(agent, script.prompt)

    assert tools.ran == [("add", 1, 40)]
    assert script.told("the sum is 41")


@pytest.mark.short
@pytest.mark.can(Capability.STOP, Capability.TOKENS)
def test_a_token_budget_stops_the_run(driver, model, tools, exported, run_agent):
    script = endless(model)
    first, second = (turn.tokens for turn in script.turns[:2])
    budget = ao.policies.budget(tokens=first.input + first.output + second.input)
    with pytest.raises(ao.Stop):
        run_agent(driver.instrument(driver.build(tools.all), hooks=budget), script.prompt)

    seen = exported()
    assert len(script.requests) == 2
    assert tools.ran == [("add", 0, 1)]
    assert outcome(seen.run()) == "stopped"
    assert seen.count("agent_otel.tool.failures") == 0
    assert seen.span_tokens() == driver.visible_tokens(script)


@pytest.mark.short
@pytest.mark.can(Capability.STOP, Capability.STEPS)
async def test_a_step_budget_stops_the_run(driver, model, tools, exported):
    script = endless(model)
    agent = driver.instrument(driver.build(tools.all), hooks=ao.policies.budget(steps=2))
    with pytest.raises(ao.Stop):
        await driver.run(agent, script.prompt)

    assert len(script.requests) == 2
    assert outcome(exported().run()) == "stopped"


@pytest.mark.can(Capability.REJECT_TOOL)
async def test_one_agents_hooks_leave_other_agents_alone(driver, model, tools, hooks, agent):
    hooks.before(ao.ToolCall)(lambda call: False)
    await driver.run(agent, one_call(model, "add", a=1, b=1).prompt)
    other = driver.instrument(driver.build(tools.all))
    await driver.run(other, one_call(model, "add", a=2, b=2).prompt)

    assert tools.ran == [("add", 2, 2)]
