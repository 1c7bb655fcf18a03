"""Sub-agents, and whatever else Claude Code spends without sending a message about it."""

import dataclasses

import pytest
from claude_agent_sdk import ClaudeSDKClient

import agent_otel as ao
from tests.frameworks.drivers.claude_code import ScriptedClaudeCode
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import RESPONSE_MODEL, Call, Hang, Say, Tokens, Use

SMALL_MODEL = "claude-haiku-4-5"


class Early(ScriptedClaudeCode):
    """Messages carry the output count of their first chunk."""

    def usage_in_messages(self, usage):
        return {**usage, "output_tokens": 1}


class Compacting(ScriptedClaudeCode):
    """Each run makes one request that only the totals tell of."""

    async def _play(self):
        self.spend(SMALL_MODEL, {"input_tokens": 9000, "output_tokens": 500})
        await super()._play()


def asking_a_helper(scripted, inner, /, **args):
    return one_call(scripted, "Agent", subagent_type="helper", prompt=inner.prompt, **args)


def launching_a_helper(model, inner):
    """One turn launches it, and another takes up its result. It is given `inner` by a hook."""
    launch = Call("Agent", subagent_type="helper", prompt="", run_in_background=True)
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "Agent")(lambda call: call.args.update(prompt=inner.prompt))
    return model.script(Use(launch), Say("it is under way"), Say(ANSWER)), hooks


def remainders(seen):
    return {
        span.attributes["gen_ai.request.model"]: seen.span_tokens([span])
        for span in seen.model_calls
        if span.attributes.get("agent_otel.remainder")
    }


async def converse(driver, options, *prompts):
    async with ClaudeSDKClient(options, driver.transport(options)) as client:
        for prompt in prompts:
            await client.query(prompt)
            _ = [message async for message in client.receive_response()]


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize("uses_tools", [False, True])
async def test_a_sub_agents_last_call_is_its_own(
    driver, model, tools, exported, forwarded, uses_tools
):
    hooks, answers = ao.Hooks(), []
    hooks.on_end(ao.Run, "helper")(lambda run: answers.append(run.text))
    inner = workload(model) if uses_tools else model.script(Say(ANSWER))
    options = driver.build(tools.all, forward_subagent_text=forwarded)
    await driver.run(ao.instrument(options, hooks=hooks), asking_a_helper(model, inner).prompt)

    seen = exported()
    calls = [span for span in seen.model_calls if seen.run_of(span) is seen.run("helper")]
    assert len(calls) == len(inner.served)
    assert seen.span_tokens(calls) == driver.visible_tokens(inner)
    assert (answers, remainders(seen)) == ([ANSWER], {})


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize("listed_as", ["{}", "{}[1m]", "us.anthropic.{}-v1:0"])
async def test_a_sub_agents_output_is_made_up_from_the_totals(
    driver, model, tools, exported, forwarded, listed_as
):
    class Listing(Early):
        def name_in_totals(self, model):
            return listed_as.format(model)

    driver.transport_class, inner = Listing, workload(model)
    outer = asking_a_helper(model, inner, model=SMALL_MODEL)
    options = driver.build(tools.all, forward_subagent_text=forwarded)
    await driver.run(ao.instrument(options), outer.prompt)

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(outer, inner)
    missed = sum(tokens.output - 1 for tokens in inner.served[:-1])
    assert remainders(seen) == {SMALL_MODEL: Tokens(output=missed)}
    assert seen.count("gen_ai.client.inference.duration") == len(outer.served + inner.served)


async def test_a_model_under_another_name_in_the_totals_counts_once(driver, model, tools, exported):
    class Aliased(ScriptedClaudeCode):
        def name_in_totals(self, model):
            return "our-deployment"

    driver.transport_class, script = Aliased, workload(model)
    await driver.run(ao.instrument(driver.build(tools.all)), script.prompt)
    assert exported().metric_tokens() == driver.visible_tokens(script)


@pytest.mark.parametrize("between", [(), ("/clear",)], ids=["running on", "cleared"])
async def test_each_run_of_a_client_gets_its_share_of_the_totals(driver, model, exported, between):
    hooks, inputs = ao.Hooks(), []
    hooks.on_end(ao.Run)(lambda run: inputs.append(run.usage.input_tokens))
    driver.transport_class = Compacting
    first, second = (model.script(Say(ANSWER, tokens=Tokens(n, 1))) for n in (100, 200))
    options = ao.instrument(driver.build(), hooks=hooks)
    await converse(driver, options, first.prompt, *between, second.prompt)

    seen = exported()
    assert list(filter(None, inputs)) == [9100, 9200]
    assert seen.span_tokens() == seen.metric_tokens() == Tokens(18300, 1002)
    assert seen.count("agent_otel.cost.usd", gen_ai_request_model=SMALL_MODEL) > 0


async def test_a_resumed_session_is_not_charged_its_history(driver, model, exported):
    driver.transport_class, options = Compacting, ao.instrument(driver.build())
    first, second, third = (model.script(Say(ANSWER, tokens=Tokens(100, 1))) for _ in range(3))
    session = (await driver.messages(options, first.prompt))[-1].session_id
    exported.forget()
    resumed = dataclasses.replace(options, resume=session)
    await converse(driver, resumed, second.prompt, third.prompt)

    # The first totals after resuming cannot be told from that history.
    assert exported().metric_tokens() == Tokens(100, 1) + Tokens(9100, 501)


async def test_totals_zeroed_by_a_failure_do_not_bring_history_back(driver, model, exported):
    class Zeroed(ScriptedClaudeCode):
        def _send_result(self, **fields):
            zeroed = {RESPONSE_MODEL: {"inputTokens": 0, "outputTokens": 0}}
            super()._send_result(
                **fields, **({"modelUsage": zeroed} if not self.prompts[1:] else {})
            )

    options = driver.build()
    first, second, third = (model.script(Say(ANSWER, tokens=Tokens(100, 1))) for _ in range(3))
    options.resume = (await driver.messages(options, first.prompt))[-1].session_id
    driver.transport_class = Zeroed
    await converse(driver, ao.instrument(options), second.prompt, third.prompt)

    assert exported().metric_tokens() == Tokens(200, 2)


@pytest.mark.parametrize("forwarded", [False, True])
async def test_each_answer_of_a_sub_agent_is_judged(driver, model, exported, forwarded):
    hooks = ao.Hooks()
    hooks.after(ao.Step, agent="helper")(lambda step: step.text == ANSWER)
    inner = model.script(Say("a guess"), Say("another guess"), Say(ANSWER))
    outer = asking_a_helper(model, inner)
    options = ao.instrument(driver.build(forward_subagent_text=forwarded), hooks=hooks)
    await driver.run(options, outer.prompt)

    seen = exported()
    assert inner.finished
    assert [outcome(span) for span in seen.runs] == ["ok", "ok"]
    assert seen.metric_tokens() == driver.visible_tokens(outer, inner)


async def test_a_sub_agent_in_the_background_outlives_its_turn(driver, model, tools, exported):
    inner = workload(model)
    outer, hooks = launching_a_helper(model, inner)
    hooks.before(ao.ToolCall, "add", agent="helper")(lambda call: False)
    assert await driver.run(ao.instrument(driver.build(tools.all), hooks=hooks), outer.prompt)

    seen = exported()
    assert [name for name, *_ in tools.ran] == ["lookup", "explode"]
    assert [outcome(span) for span in seen.runs] == ["ok"] * 3
    assert seen.ancestors(seen.run("helper"))[0] is seen.tool("Agent")
    assert seen.run_of(seen.tool("lookup")) is seen.run("helper")
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(outer, inner)


async def test_a_budget_holds_in_the_background(driver, model, tools, exported):
    inner = endless(model)
    outer, hooks = launching_a_helper(model, inner)
    options = ao.instrument(driver.build(tools.all), hooks=[hooks, ao.policies.budget(steps=5)])
    assert await driver.run(options, outer.prompt) == ANSWER

    assert 0 < len(tools.ran) <= 3
    assert outcome(exported().run("helper")) == "stopped"


async def test_a_sub_agent_that_is_killed_without_a_notification(driver, model, exported):
    class Killing(ScriptedClaudeCode):
        def end_task(self, task, status):
            update = {"task_id": task["task_id"], "patch": {"status": "killed"}}
            self._send("system", subtype="task_updated", **update)

    driver.transport_class = Killing
    outer, hooks = launching_a_helper(model, model.script(Say(ANSWER)))
    await driver.run(ao.instrument(driver.build(), hooks=hooks), outer.prompt)

    assert outcome(exported().run("helper")) == "cancelled"


async def test_disconnecting_cancels_a_sub_agent_in_the_background(driver, model, exported):
    inner = model.script(Hang())
    outer, hooks = launching_a_helper(model, inner)
    options = ao.instrument(driver.build(), hooks=hooks)
    async with ClaudeSDKClient(options, driver.transport(options)) as client:
        await client.query(outer.prompt)
        _ = [message async for message in client.receive_response()]
        await until(inner.hanging.is_set)

    seen = exported()
    assert (outcome(seen.run()), outcome(seen.run("helper"))) == ("ok", "cancelled")


async def test_the_turn_limit_does_not_stop_a_sub_agent_in_the_background(
    driver, model, tools, exported
):
    inner = one_call(model, "lookup", key="colour")
    _, hooks = launching_a_helper(model, inner)
    launch = Call("Agent", subagent_type="helper", prompt="", run_in_background=True)
    outer = model.script(Use(launch), Use(Call("add", a=1, b=2)), Say(ANSWER))
    await driver.run(ao.instrument(driver.build(tools.all, max_turns=2), hooks=hooks), outer.prompt)

    seen = exported()
    assert ("lookup", "colour") in tools.ran
    assert [outcome(span) for span in seen.runs] == ["stopped", "ok", "ok"]
    assert seen.count("agent_otel.run.stops", stopped_by="step_limit") == 1
