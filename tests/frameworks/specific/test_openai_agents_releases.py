"""Hooks together with the SDK's own features. This file also runs on older releases."""

import asyncio

import agents
import pytest
from agents import GuardrailFunctionOutput, Runner, output_guardrail

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def session():
    session = agents.SQLiteSession("chat")
    yield session
    session.close()


async def streamed(agent, prompt, **options):
    result = Runner.run_streamed(agent, prompt, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.fixture(params=[Runner.run, streamed])
def run(request):
    return request.param


def veto_once(step):
    if step.index == 0:
        raise ao.Reject("check your work")


async def test_a_rewritten_input_is_all_that_is_sent_or_stored(
    driver, model, tools, hooks, run, session
):
    script = one_call(model, "add", a=1, b=2)
    hooks.before(ao.Run)(lambda run: setattr(run, "input", script.prompt))
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    result = await run(agent, f"{script.prompt} a secret", session=session)

    assert not script.told("a secret")
    assert "a secret" not in str([await session.get_items(), result.to_input_list()])


@pytest.mark.needs("build_with_approval")
async def test_a_rewritten_input_outlasts_a_pause(driver, model, tools, hooks, run):
    script = one_call(model, "add", a=1, b=2)

    @hooks.before(ao.Run)
    def redact(run):
        run.input = run.input.replace(" a secret", "") if "a secret" in run.input else run.input

    agent = ao.instrument(driver.build_with_approval([tools.add]), hooks=hooks)
    paused = (await run(agent, f"{script.prompt} a secret")).to_state().to_string()
    assert "a secret" not in paused
    assert await driver.resume(agent, paused, approve=True) == ANSWER
    assert not script.told("a secret")


async def test_a_vetos_reason_outlasts_a_hand_off(driver, model, hooks, run, session):
    hooks.after(ao.Step)(lambda step: veto_once(step) if step.run.name == "worker" else None)
    agent, hand_over = driver.build_with_handoff(driver.build(name="helper"))
    script = model.script(Say("a guess"), Use(hand_over), Say(ANSWER))
    await run(ao.instrument(agent, hooks=hooks), script.prompt, session=session)

    assert "check your work" in script.requests[2]
    assert str(await session.get_items()).count("check your work") == 1


@pytest.mark.needs("build_with_approval")
async def test_a_vetos_reason_outlasts_a_pause(driver, model, tools, hooks, run):
    hooks.after(ao.Step)(lambda step: veto_once(step) if step.output == "a guess" else None)
    script = model.script(Say("a guess"), Use(Call("add", a=1, b=2)), Say(ANSWER))
    agent = ao.instrument(driver.build_with_approval([tools.add]), hooks=hooks)
    paused = (await run(agent, script.prompt)).to_state().to_string()
    assert await driver.resume(agent, paused, approve=True) == ANSWER
    # Without `InputItem`, a stored `RunState` has no place for a user's message.
    assert script.requests[2].count("check your work") == int(hasattr(agents.items, "InputItem"))


@pytest.mark.parametrize("is_first_instrumented", [True, False])
async def test_the_guards_of_an_agent_that_was_handed_to_cover_its_guardrails_agent(
    driver, model, tools, hooks, run, exported, is_first_instrumented
):
    checking = one_call(model, "add", a=1, b=2)

    @output_guardrail
    async def check(context, agent, output):
        await Runner.run(driver.build(tools.all, name="checker"), checking.prompt)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    hooks.before(ao.ToolCall)(lambda call: False)
    helper = ao.instrument(driver.build(name="helper", output_guardrails=[check]), hooks=hooks)
    agent, hand_over = driver.build_with_handoff(helper)
    agent = ao.instrument(agent) if is_first_instrumented else agent
    await run(agent, model.script(Use(hand_over), Say(ANSWER)).prompt)

    seen = exported()
    assert (tools.ran, outcome(seen.tool("add"))) == ([], "rejected")
    assert seen.run_of(seen.run("checker")) == seen.run("helper")


async def test_a_stream_cannot_be_rewritten_after_a_hand_off(driver, model, hooks, crashes):
    hooks.after(ao.Run)(lambda run: setattr(run, "output", "redacted"))
    helper = ao.instrument(driver.build(name="helper"), hooks=hooks)
    agent, hand_over = driver.build_with_handoff(helper)
    with pytest.raises(ao.HookError, match="already been streamed"):
        await streamed(agent, model.script(Use(hand_over), Say(ANSWER)).prompt)
    crashes.clear()


async def test_a_refused_response_runs_no_tool(driver, model, tools, hooks, run):
    async def refuse(call):
        await asyncio.sleep(0.01)
        return False

    hooks.after(ao.ModelCall)(refuse)
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    with pytest.raises(ao.Reject):
        await run(agent, one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []
