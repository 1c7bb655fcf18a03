"""Run by `test_openai_agents_renamed.py`, once the private names that we read are gone."""

import asyncio

import agents
import pytest

import agent_otel as ao
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import Call, Hang, Say, Use


async def test_a_run_is_guarded_and_counted(driver, model, tools, exported, caplog):
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    script = workload(model)
    assert await driver.stream(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER
    assert tools.ran == []
    assert exported().metric_tokens() == script.total
    assert caplog.text.count("has no _client") == 1


async def test_the_reader_of_a_refused_stream_gets_the_refusal(driver, caplog):
    async def refuse_later(run):
        await asyncio.sleep(0.05)
        return False

    ao.hooks.before(ao.Run)(refuse_later)
    with pytest.raises(ao.Reject):
        await driver.stream(ao.instrument(driver.build()), "hello")
    assert caplog.text.count("has no _event_queue") == 1


async def test_a_stream_may_be_left(driver, model, caplog):
    await driver.leave_stream(ao.instrument(driver.build()), model.script(Hang()).prompt)
    assert caplog.text.count("has no _input_guardrails_task") == 1


async def test_a_stream_may_be_cancelled_after_its_turn(driver, model, tools, caplog):
    agent = ao.instrument(driver.build(tools.all))
    result = agents.Runner.run_streamed(agent, workload(model).prompt)
    async for _ in result.stream_events():
        result.cancel("after_turn")
    assert caplog.text.count("has no _cancel_mode") == 1


async def test_a_timeout_reaches_the_caller(driver, model, caplog):
    agent = ao.instrument(driver.build(model_settings=agents.ModelSettings(timeout=0.5)))
    with pytest.raises(agents.ModelTimeoutError):
        await driver.run(agent, model.script(Hang()).prompt)
    assert caplog.text.count("get_current_task_model_timeout_error") == 1


async def test_a_models_error_reaches_the_caller(driver, caplog):
    class Misbehaving(driver.model_class):
        async def get_response(self, *args, **kwargs):
            raise agents.ModelBehaviorError("nonsense")

    agent = agents.Agent("worker", model=Misbehaving("any", driver.client()))
    with pytest.raises(agents.ModelBehaviorError):
        await driver.run(ao.instrument(agent), "hello")
    assert caplog.text.count("has no _terminal_usage") == 1


async def test_the_agent_that_was_handed_to_guards_its_approved_call(driver, model, tools, caplog):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    tool = agents.function_tool(tools.add, needs_approval=True)
    helper = ao.instrument(driver.build([tool], name="helper"), hooks=hooks)
    agent, hand_off = driver.build_with_handoff(helper)
    script = model.script(Use(hand_off), Use(Call("add", a=1, b=2)), Say(ANSWER))
    paused = await driver.pause(agent, script.prompt)
    assert await driver.resume(agent, paused, approve=True) == ANSWER
    assert tools.ran == []
    assert caplog.text.count("has no _current_agent") == 1
    assert caplog.text.count("has no _original_input") == 1


async def test_an_agent_used_as_a_tool_may_pause(driver, model, tools, caplog):
    child = driver.delegate(driver.build_with_approval([tools.add]))
    script = one_call(model, "delegate", input=one_call(model, "add", a=1, b=2).prompt)
    await driver.pause(ao.instrument(driver.build([child])), script.prompt)
    assert caplog.text.count("has no _is_agent_tool") == 1


async def test_a_rewrite_is_not_lost_to_arguments_parsed_earlier(driver, model, tools, caplog):
    async def needs_approval(context, arguments, call_id):
        return False

    ao.hooks.before(ao.ToolCall)(lambda call: call.args.update(a=5))
    agent = driver.build([agents.function_tool(tools.add, needs_approval=needs_approval)])
    script = one_call(model, "add", a=1, b=2)
    assert await driver.run(ao.instrument(agent), script.prompt) == ANSWER
    assert ("add", 1, 2) not in tools.ran
    assert caplog.text.count("has no _function_tool_arguments") == 1
