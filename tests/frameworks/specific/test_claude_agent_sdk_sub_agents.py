"""Built-in sub-agents, and the turns that Claude Code takes when one of them has finished."""

import asyncio

import pytest
from claude_agent_sdk import ClaudeSDKClient, ResultMessage, TaskStartedMessage

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import answer, ask_helper, with_helper
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Fail, Hang, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


def asking(model, inner):
    return model.script(Use(ask_helper(inner)), Say(ANSWER))


def launching(model, inner, *follow_up):
    """One turn launches the helper, and another takes up its result."""
    launch = Use(ask_helper(inner, background=True))
    return model.script(launch, Say("it is under way"), *follow_up or [Say(ANSWER)])


@pytest.fixture
def after_the_turn(hooks):
    """Holds back the helper's tools until the first turn has ended."""
    ended = asyncio.Event()
    hooks.on_end(ao.Run, "worker")(lambda run: ended.set())

    @hooks.before(ao.ToolCall, agent="helper", priority=1)
    async def wait(call):
        await ended.wait()


async def test_a_sub_agent_nests_and_is_guarded(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall, "add", agent="helper")(lambda call: False)
    inner = one_call(model, "add", a=1, b=2)
    outer = asking(model, inner)
    assert await driver.run(
        ao.instrument(with_helper(driver, tools.all), hooks=hooks), outer.prompt
    )

    seen = exported()
    assert tools.ran == []
    assert seen.ancestors(seen.run("helper"))[0] is seen.tool("Agent")
    assert seen.run_of(seen.tool("add")) is seen.run("helper")
    assert [outcome(span) for span in seen.runs] == ["ok", "ok"]
    assert seen.span_tokens() == driver.visible_tokens(outer, inner)


@pytest.mark.parametrize("background", [False, True])
async def test_a_refused_sub_agent_never_asks_the_model(driver, model, hooks, background):
    hooks.before(ao.Run, "helper")(lambda run: False)
    inner = model.script(Say(ANSWER))
    outer = model.script(Use(ask_helper(inner, background)), Say(ANSWER), Say(ANSWER))
    with pytest.raises(ao.Reject):
        await driver.run(ao.instrument(with_helper(driver), hooks=hooks), outer.prompt)
    assert inner.requests == []


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize("limits", [[], [ao.policies.budget(steps=9)]], ids=["watched", "guarded"])
async def test_a_sub_agents_last_call_is_its_own(
    driver, model, tools, hooks, exported, forwarded, limits
):
    answers, inner = [], workload(model)
    hooks.on_end(ao.Run, "helper")(lambda run: answers.append(run.text))
    options, outer = (
        with_helper(driver, tools.all, forward_subagent_text=forwarded),
        asking(model, inner),
    )
    await driver.run(ao.instrument(options, hooks=[hooks, *limits]), outer.prompt)

    seen = exported()
    calls = [span for span in seen.model_calls if seen.run_of(span) is seen.run("helper")]
    assert [seen.span_tokens([span]).input for span in calls] == [t.input for t in inner.served]
    assert (seen.span_tokens(calls[-1:]), answers) == (inner.served[-1], [ANSWER])
    assert seen.metric_tokens() == driver.visible_tokens(outer, inner)


@pytest.mark.parametrize("forwarded", [False, True])
async def test_each_answer_of_a_sub_agent_is_judged(driver, model, hooks, exported, forwarded):
    hooks.after(ao.Step, agent="helper")(lambda step: step.text == ANSWER)
    inner = model.script(Say("a guess"), Say("another guess"), Say(ANSWER))
    options, outer = with_helper(driver, forward_subagent_text=forwarded), asking(model, inner)
    await driver.run(ao.instrument(options, hooks=hooks), outer.prompt)

    seen = exported()
    assert inner.finished
    assert [outcome(span) for span in seen.runs] == ["ok", "ok"]
    assert seen.metric_tokens() == driver.visible_tokens(outer, inner)


async def test_a_sub_agent_whose_request_fails_has_failed(driver, model, exported):
    outer = asking(model, model.script(Fail()))
    assert await driver.run(ao.instrument(with_helper(driver)), outer.prompt) == ANSWER

    seen = exported()
    assert [outcome(span) for span in seen.runs] == ["ok", "error"]
    assert seen.run("helper").attributes["error.type"] == "invalid_request_error"


@pytest.mark.usefixtures("after_the_turn")
async def test_the_background_and_its_follow_up_are_in_the_prompts_trace(
    driver, model, tools, hooks, exported
):
    hooks.before(ao.ToolCall, "add", agent="helper")(lambda call: False)
    inner = workload(model)
    outer = launching(model, inner)
    options = ao.instrument(with_helper(driver, tools.all), hooks=hooks)
    assert await driver.run(options, outer.prompt) == ANSWER

    seen = exported()
    assert [name for name, *_ in tools.ran] == ["lookup", "explode"]
    assert ([outcome(span) for span in seen.runs], len(seen.traces)) == (["ok"] * 3, 1)
    assert seen.ancestors(seen.run("helper"))[0] is seen.tool("Agent")
    assert seen.run_of(seen.tool("lookup")) is seen.run("helper")
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(outer, inner)


@pytest.mark.usefixtures("after_the_turn")
async def test_a_follow_up_has_what_is_left_of_the_budget(driver, model, tools, hooks):
    inner = one_call(model, "lookup", key="colour")
    outer = launching(model, inner, *[Use(Call("add", a=1, b=2))] * 9)
    options = with_helper(driver, tools.all)
    with pytest.raises(ao.Stop):
        await driver.run(
            ao.instrument(options, hooks=[hooks, ao.policies.budget(steps=6)]), outer.prompt
        )
    assert len(outer.requests + inner.requests) == 6


@pytest.mark.usefixtures("after_the_turn")
async def test_a_budget_used_up_in_the_background_allows_no_follow_up(
    driver, model, tools, hooks, exported
):
    inner = endless(model)
    outer, options = launching(model, inner), with_helper(driver, tools.all)
    with pytest.raises(ao.Stop):
        await driver.run(
            ao.instrument(options, hooks=[hooks, ao.policies.budget(steps=5)]), outer.prompt
        )

    seen = exported()
    assert (len(outer.requests), len(inner.requests)) == (2, 3)
    assert outcome(seen.run("helper")) == "stopped"
    assert seen.metric_tokens() == driver.visible_tokens(outer, inner)


async def test_a_follow_up_belongs_to_the_prompt_that_caused_it(driver, model, exported):
    inner = model.script(Hang())
    first, second = launching(model, inner), model.script(Say("two"))
    async with ClaudeSDKClient(ao.instrument(with_helper(driver))) as client:
        await answer(client, first.prompt)
        assert await answer(client, second.prompt) == "two"
        inner.release()
        assert await answer(client) == ANSWER

    one, _, two, follow_up = exported().runs
    assert follow_up.trace_id == one.trace_id != two.trace_id


async def test_a_sub_agent_that_the_user_stops_is_cancelled(driver, model, exported):
    inner = model.script(Hang())
    async with ClaudeSDKClient(ao.instrument(with_helper(driver))) as client:
        await client.query(launching(model, inner).prompt)
        messages = [message async for message in client.receive_response()]
        await until(inner.hanging.is_set)
        await client.stop_task(next(m.task_id for m in messages if type(m) is TaskStartedMessage))
        await until(lambda: len(exported().runs) > 1, pause=0.1)
        assert outcome(exported().run("helper")) == "cancelled"


async def test_disconnecting_cancels_a_sub_agent_in_the_background(driver, model, exported):
    inner = model.script(Hang())
    async with ClaudeSDKClient(ao.instrument(with_helper(driver))) as client:
        await answer(client, launching(model, inner).prompt)
        await until(inner.hanging.is_set)

    seen = exported()
    assert (outcome(seen.run()), outcome(seen.run("helper"))) == ("ok", "cancelled")


@pytest.mark.usefixtures("after_the_turn")
async def test_the_turn_limit_does_not_stop_a_sub_agent_in_the_background(
    driver, model, tools, hooks, exported
):
    inner = one_call(model, "lookup", key="colour")
    launch = Use(ask_helper(inner, background=True))
    outer = model.script(launch, Use(Call("add", a=1, b=2)), Say(ANSWER))
    options = ao.instrument(with_helper(driver, tools.all, max_turns=2), hooks=hooks)
    messages = await driver.messages(options, outer.prompt)

    seen = exported()
    assert next(m.subtype for m in messages if type(m) is ResultMessage) == "error_max_turns"
    assert ("lookup", "colour") in tools.ran
    assert [outcome(span) for span in seen.runs] == ["stopped", "ok", "ok"]
    assert seen.count("agent_otel.run.stops", stopped_by="step_limit") == 1
