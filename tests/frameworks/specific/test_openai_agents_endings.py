"""Endings that the SDK reports outside its loop, or after which its loop goes on."""

import asyncio

import agents
import pytest
from agents import GuardrailFunctionOutput

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Call, Say, Use


def test_the_caller_gets_a_slow_guards_refusal_of_the_output(driver, model, run_agent):
    hooks = ao.Hooks()

    @hooks.after(ao.Run)
    async def refuse_later(run):
        await asyncio.sleep(0.05)
        return False

    with pytest.raises(ao.Reject):
        run_agent(ao.instrument(driver.build(), hooks=hooks), model.script(Say(ANSWER)).prompt)


def test_an_output_tripwire_rejects_the_run(driver, model, exported, run_agent):
    never = agents.output_guardrail(lambda *_: GuardrailFunctionOutput(None, True))
    agent = ao.instrument(driver.build(output_guardrails=[never]))
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        run_agent(agent, model.script(Say(ANSWER)).prompt)

    run = exported().run()
    assert (outcome(run), run.attributes["agent_otel.rejected_by"]) == ("rejected", "guardrail")


async def test_a_turn_that_outlives_a_tripwire_keeps_its_guards(driver, model, tools):
    """Older releases do not cancel the turn that runs beside an input guardrail."""
    hooks, asked, refused = ao.Hooks(), asyncio.Event(), asyncio.Event()
    hooks.before(ao.ToolCall)(lambda call: False)

    @hooks.before(ao.ModelCall)
    async def outlive_the_run(call):
        asked.set()
        await refused.wait()

    @agents.input_guardrail
    async def never(context, agent, input):
        await asked.wait()
        return GuardrailFunctionOutput(None, True)

    agent = ao.instrument(driver.build(tools.all, input_guardrails=[never]), hooks=hooks)
    others, script = asyncio.all_tasks(), model.script(Use(Call("add", a=1, b=2)), Say(ANSWER))
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await driver.run(agent, script.prompt)
    refused.set()
    await asyncio.gather(*(asyncio.all_tasks() - others), return_exceptions=True)
    assert tools.ran == []
