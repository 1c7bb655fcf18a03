"""The driver runs each scenario with no adapter attached, so a failure here is the driver's."""

import contextlib

import pytest

from tests.frameworks.tools import ANSWER, endless, one_call, workload
from tests.support.model_script import Call, Hang, Say, Use


@pytest.mark.short
def test_the_agent_follows_the_script(driver, model, tools, operations, run_agent):
    script = workload(model)
    assert run_agent(driver.build(tools.all), script.prompt) == ANSWER

    assert sorted(tools.ran) == [("add", 1, 2), ("explode", "out of order"), ("lookup", "colour")]
    assert script.finished
    assert script.told("the sum is 3")
    assert operations.started == {}


@pytest.mark.short
@pytest.mark.needs("delegate")
async def test_the_agent_delegates(driver, model, tools):
    inner = one_call(model, "add", a=1, b=2)
    outer = one_call(model, "delegate", input=inner.prompt)
    parent = driver.build([driver.delegate(driver.build(tools.all, name="helper"))])

    assert await driver.run(parent, outer.prompt) == ANSWER
    assert tools.ran == [("add", 1, 2)]


@pytest.mark.short
@pytest.mark.needs("failing_tool")
async def test_the_model_gets_a_tools_error_value(driver, model):
    script = one_call(model, "refuse")
    agent = driver.build([driver.failing_tool("not today")])

    assert await driver.run(agent, script.prompt) == ANSWER
    assert script.told("not today")


@pytest.mark.needs("build_with_handoff")
async def test_the_agent_hands_off(driver, model, tools):
    agent, hand_over = driver.build_with_handoff(driver.build(tools.all, name="helper"))
    script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))

    assert await driver.run(agent, script.prompt) == ANSWER
    assert tools.ran == [("add", 1, 2)]


@pytest.mark.needs("build_with_approval")
@pytest.mark.parametrize("approve", [True, False])
async def test_a_tool_waits_for_approval(driver, model, tools, approve):
    agent = driver.build_with_approval([tools.add])
    paused = await driver.pause(agent, one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []

    await driver.resume(agent, paused, approve=approve)
    assert tools.ran == ([("add", 1, 2)] if approve else [])


@pytest.mark.needs("build_limited")
async def test_the_agent_stops_at_its_step_limit(driver, model, tools):
    script = endless(model)
    with contextlib.suppress(Exception):  # Some frameworks raise at their limit, and some return.
        await driver.run(driver.build_limited(tools.all, steps=3), script.prompt)

    assert tools.ran
    assert not script.finished


@pytest.mark.needs("leave_stream")
async def test_a_stream_can_be_left(driver, model):
    script = model.script(Hang("the first words of a long answer"))
    await driver.leave_stream(driver.build(), script.prompt)

    assert len(script.requests) == 1
