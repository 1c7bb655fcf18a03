"""Tokens, budgets, retries and failures of requests that another process makes."""

import dataclasses

import pytest
from claude_agent_sdk import ClaudeSDKClient, ResultError

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import (
    HAIKU,
    SONNET,
    answer,
    ask_helper,
    remainders,
    with_helper,
)
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import Call, Fail, Say, Tokens, Use

LONG = Tokens(input=1000, output=4000)  # $0.063 on Sonnet, so the eighth passes $0.50.
BUDGETS = {"cost": {"cost": 0.5}, "tokens": {"tokens": 39_000}}


def long_answers(model, turns=40):
    calls = (Use(Call("add", a=turn, b=1), tokens=LONG) for turn in range(turns))
    return model.script(*calls, Say(ANSWER, tokens=LONG))


async def test_each_call_has_its_own_tokens(driver, model, tools, exported):
    script = workload(model)
    await driver.run(ao.instrument(driver.build(tools.all)), script.prompt)

    seen = exported()
    assert [seen.span_tokens([span]) for span in seen.model_calls] == script.served


@pytest.mark.parametrize("limit", BUDGETS.values(), ids=BUDGETS)
async def test_a_budget_stops_within_one_call(driver, model, tools, exported, limit):
    script = long_answers(model)
    options = ao.instrument(
        driver.build(tools.all, model=SONNET), hooks=ao.policies.budget(**limit)
    )
    with pytest.raises(ao.Stop):
        await driver.run(options, script.prompt)

    assert len(script.requests) == 8
    assert exported().count("agent_otel.cost.usd") == pytest.approx(8 * 0.063)


@pytest.mark.parametrize("limit", BUDGETS.values(), ids=BUDGETS)
async def test_a_budget_stops_a_sub_agent_within_one_call(driver, model, tools, exported, limit):
    inner = long_answers(model)
    outer = model.script(Use(ask_helper(inner), tokens=LONG), Say(ANSWER))
    options = with_helper(driver, tools.all, model=SONNET)
    with pytest.raises(ao.Stop):
        await driver.run(ao.instrument(options, hooks=ao.policies.budget(**limit)), outer.prompt)

    assert (len(outer.requests), len(inner.requests)) == (1, 7)
    assert exported().metric_tokens() == driver.visible_tokens(outer, inner)


async def test_a_budget_stops_a_workflows_agent_within_one_call(driver, model, tools, exported):
    inner = long_answers(model)
    code = f"export const meta = {{name: 'w', description: 'd'}}\nawait agent('{inner.prompt}')"
    nothing = Tokens(1, 1)
    outer = model.script(Use(Call("Workflow", script=code), tokens=LONG), Say("so", tokens=nothing))
    options = driver.build(tools.all, built_in=["Workflow"], model=SONNET)
    with pytest.raises(ao.Stop):
        await driver.run(ao.instrument(options, hooks=ao.policies.budget(cost=0.5)), outer.prompt)

    seen = exported()
    assert len(inner.requests) == 7
    assert len(seen.traces) == 1
    assert seen.metric_tokens() == driver.visible_tokens(outer, inner)


async def test_a_budget_counts_nothing_twice_and_no_history(driver, model, tools, exported):
    options = with_helper(driver, tools.all, model=SONNET)
    options.resume = (await driver.messages(options, long_answers(model, 3).prompt))[-1].session_id
    inner = long_answers(model, 2)
    calls = ask_helper(inner), Call("add", a=1, b=2)
    outer = model.script(*(Use(call, tokens=LONG) for call in calls), Say(ANSWER, tokens=Tokens(1)))
    budget = ao.policies.budget(tokens=5 * 5000 + 10)
    assert await driver.run(ao.instrument(options, hooks=budget), outer.prompt) == ANSWER


async def test_a_resumed_session_is_charged_its_sub_agent_and_not_its_history(
    driver, model, tools, exported
):
    options = ao.instrument(with_helper(driver, tools.all))
    session = (await driver.messages(options, workload(model).prompt))[-1].session_id
    exported.forget()
    inner = workload(model)
    outer = model.script(Use(ask_helper(inner)), Say(ANSWER))
    await driver.run(dataclasses.replace(options, resume=session), outer.prompt)

    assert exported().metric_tokens() == driver.visible_tokens(outer, inner)


@pytest.mark.parametrize("listed_as", [HAIKU, f"{SONNET}[1m]"])
async def test_a_sub_agents_output_is_made_up_from_the_totals(
    driver, model, tools, exported, listed_as
):
    inner = workload(model)
    outer = model.script(Use(ask_helper(inner)), Say(ANSWER))
    options = with_helper(driver, tools.all, helpers_model=listed_as, model="claude-opus-4-6")
    await driver.run(ao.instrument(options), outer.prompt)

    seen, early = exported(), sum(inner.served[:-1], Tokens())
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(outer, inner)
    missed = Tokens(output=early.output - 2, reasoning=early.reasoning)
    assert remainders(seen) == {listed_as.removesuffix("[1m]"): missed}
    assert seen.count("gen_ai.client.inference.duration") == len(outer.served + inner.served)


@pytest.mark.parametrize("between", ["/compact", "/clear"])
async def test_each_run_of_a_client_gets_its_share_of_the_totals(driver, model, exported, between):
    hooks, inputs = ao.Hooks(), []
    hooks.on_end(ao.Run)(lambda run: inputs.append(run.usage.input_tokens))
    first = model.script(Say(ANSWER, tokens=Tokens(100, 1)), Say("in short", tokens=Tokens(900, 5)))
    second = model.script(Say(ANSWER, tokens=Tokens(200, 1)))
    options = ao.instrument(driver.build(), hooks=[hooks, ao.policies.budget(tokens=950)])
    async with ClaudeSDKClient(options) as client:
        for prompt in (first.prompt, between, second.prompt):
            await answer(client, prompt)

    seen = exported()
    assert inputs == [100, 900 if between == "/compact" else None, 200]
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(first, second)
    assert {outcome(span) for span in seen.model_calls} == {"ok"}


@pytest.mark.parametrize("refused", ["worker", "helper"])
@pytest.mark.parametrize("number", [1, 2])
async def test_a_guard_keeps_a_request_from_being_sent(driver, model, tools, refused, number):
    hooks, asked = ao.Hooks(), []
    hooks.before(ao.ModelCall, agent=refused)(lambda call: asked.append(1) or len(asked) < number)
    inner = one_call(model, "add", a=1, b=2)
    outer = model.script(Use(ask_helper(inner)), Say(ANSWER))
    with pytest.raises(ao.Reject):
        await driver.run(ao.instrument(with_helper(driver, tools.all), hooks=hooks), outer.prompt)

    assert len({"worker": outer, "helper": inner}[refused].requests) == number - 1


async def test_a_guarded_sub_agents_calls_name_their_model(driver, model, tools, exported):
    outer = model.script(Use(ask_helper(workload(model))), Say(ANSWER))
    options = with_helper(driver, tools.all, model=SONNET, helpers_model=HAIKU)
    await driver.run(ao.instrument(options, hooks=ao.policies.budget(cost=9)), outer.prompt)

    seen = exported()
    calls = [span for span in seen.model_calls if seen.run_of(span) is seen.run("helper")]
    assert [span.name for span in calls] == [f"chat {HAIKU}"] * 3
    assert seen.count("gen_ai.client.inference.duration", gen_ai_request_model=HAIKU) == 3


async def test_a_guard_on_a_model_that_is_named_late_still_ends_the_run(driver, model, tools):
    hooks = ao.Hooks()
    hooks.before(ao.ModelCall, "claude-haiku*")(lambda call: False)
    inner = workload(model)
    outer = model.script(Use(ask_helper(inner)), Say(ANSWER))
    options = with_helper(driver, tools.all, model=SONNET, helpers_model=HAIKU)
    with pytest.raises(ao.Reject):
        await driver.run(ao.instrument(options, hooks=hooks), outer.prompt)
    assert (len(inner.requests), tools.ran) == (1, [])


@pytest.mark.parametrize("hooks", [None, ao.policies.budget(steps=9)], ids=["watched", "guarded"])
async def test_a_retried_request_is_a_failed_call_in_a_good_run(driver, model, exported, hooks):
    driver.server.failures += [Fail(529), Fail(429)]
    script = model.script(Say(ANSWER))
    assert await driver.run(ao.instrument(driver.build(), hooks=hooks), script.prompt) == ANSWER

    seen = exported()
    kinds = sorted(span.attributes.get("error.type", "") for span in seen.model_calls)
    assert kinds == ["", "overloaded_error", "rate_limit_error"]
    assert seen.count("gen_ai.client.inference.duration", error_type="rate_limit_error") == 1
    assert (outcome(seen.run()), seen.span_tokens()) == ("ok", script.total)


async def test_a_sub_agents_retry_is_its_own(driver, model, exported):
    hooks = ao.Hooks()
    hooks.on_start(ao.Run, "helper")(lambda run: driver.server.failures.append(Fail(529)))
    outer = model.script(Use(ask_helper(model.script(Say(ANSWER)))), Say(ANSWER))
    await driver.run(ao.instrument(with_helper(driver), hooks=hooks), outer.prompt)

    seen = exported()
    [failed] = [span for span in seen.model_calls if outcome(span) != "ok"]
    assert failed.attributes["error.type"] == "overloaded_error"
    assert seen.run_of(failed) is seen.run("helper")


@pytest.mark.parametrize("hooks", [None, ao.policies.budget(steps=9)], ids=["watched", "guarded"])
async def test_a_failed_request_has_the_apis_error_type(driver, model, exported, hooks):
    with pytest.raises(ResultError):
        await driver.run(ao.instrument(driver.build(), hooks=hooks), model.script(Fail()).prompt)

    seen = exported()
    kinds = [span.attributes["error.type"] for span in seen.runs + seen.model_calls]
    assert kinds == ["invalid_request_error"] * 2
