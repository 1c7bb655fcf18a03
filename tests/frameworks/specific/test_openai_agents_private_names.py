"""Each case reads a private name. `test_renames.py` runs them again with those names changed."""

import asyncio

import agents
import pytest

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import Call, Hang, Say, Use


async def test_a_run_is_guarded_and_counted(driver, model, tools, exported):
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    script = workload(model)
    assert await driver.stream(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER
    assert tools.ran == []
    assert exported().metric_tokens() == script.total


async def test_the_reader_of_a_refused_stream_gets_the_refusal(driver):
    async def refuse_later(run):
        await asyncio.sleep(0.05)
        return False

    ao.hooks.before(ao.Run)(refuse_later)
    with pytest.raises(ao.Reject):
        await driver.stream(ao.instrument(driver.build()), "hello")


async def test_a_stream_may_be_left(driver, model, exported, operations):
    await driver.leave_stream(ao.instrument(driver.build()), model.script(Hang()).prompt)
    await operations.all_ended()
    assert outcome(exported().run()) == "cancelled"


async def test_a_stream_may_be_cancelled_after_its_turn(driver, model, tools):
    agent = ao.instrument(driver.build(tools.all))
    result = agents.Runner.run_streamed(agent, workload(model).prompt)
    async for _ in result.stream_events():
        result.cancel("after_turn")
    assert result.final_output is None


async def test_a_timeout_reaches_the_caller(driver, model):
    agent = ao.instrument(driver.build(model_settings=agents.ModelSettings(timeout=0.5)))
    with pytest.raises(agents.ModelTimeoutError):
        await driver.run(agent, model.script(Hang()).prompt)


async def test_a_models_error_reaches_the_caller(driver):
    class Misbehaving(driver.model_class):
        async def get_response(self, *args, **kwargs):
            raise agents.ModelBehaviorError("nonsense")

    agent = agents.Agent("worker", model=Misbehaving("any", driver.client()))
    with pytest.raises(agents.ModelBehaviorError):
        await driver.run(ao.instrument(agent), "hello")


async def test_the_agent_that_was_handed_to_guards_its_approved_call(driver, model, tools):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    tool = agents.function_tool(tools.add, needs_approval=True)
    helper = ao.instrument(driver.build([tool], name="helper"), hooks=hooks)
    agent, hand_off = driver.build_with_handoff(helper)
    script = model.script(Use(hand_off), Use(Call("add", a=1, b=2)), Say(ANSWER))
    paused = await driver.pause(agent, script.prompt)
    assert await driver.resume(agent, paused, approve=True) == ANSWER
    assert tools.ran == []


async def test_an_agent_used_as_a_tool_may_pause(driver, model, tools, exported):
    child = driver.delegate(driver.build_with_approval([tools.add]))
    script = one_call(model, "delegate", input=one_call(model, "add", a=1, b=2).prompt)
    await driver.pause(ao.instrument(driver.build([child])), script.prompt)
    assert [outcome(run) for run in exported().runs] == ["paused"] * 2


async def test_a_rewrite_is_not_lost_to_arguments_parsed_earlier(driver, model, tools):
    async def needs_approval(context, arguments, call_id):
        return False

    ao.hooks.before(ao.ToolCall)(lambda call: call.args.update(a=5))
    agent = driver.build([agents.function_tool(tools.add, needs_approval=needs_approval)])
    script = one_call(model, "add", a=1, b=2)
    assert await driver.run(ao.instrument(agent), script.prompt) == ANSWER
    assert ("add", 1, 2) not in tools.ran
