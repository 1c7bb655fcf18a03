"""SumoSpace's committee, plan mode and streamed runs."""

from contextlib import aclosing

import pytest
from sumospace.kernel import ExecutionTrace, SynthesisChunk

import agent_otel as ao
from tests.frameworks.drivers.sumospace import OWN_CALL
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Call, Fail, Say

OBJECTION = {"verdict": "reject", "reason": "too risky", "blockers": ["it deletes things"]}


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def kernel(driver, tools, hooks):
    driver.planned = [Call("add", a=1, b=2), Call("lookup", key="colour")]
    return ao.instrument(driver.build(tools.all, execution_mode="plan"), hooks=hooks)


@pytest.fixture(params=["run", "stream_run"])
def run_task(request, kernel):
    async def streamed(task):
        return [item async for item in kernel.stream_run(task)][-1]

    return kernel.run if request.param == "run" else streamed


async def test_an_approved_plan_is_a_span_around_the_committee(run_task, model, tools, exported):
    trace = await run_task(model.script(Say(ANSWER)).prompt)

    seen = exported()
    [plan] = seen.plans
    assert trace.final_answer == ANSWER
    assert (plan.name, outcome(plan), outcome(seen.run())) == ("plan worker", "ok", "ok")
    assert len([call for call in seen.model_calls if plan in seen.ancestors(call)]) == 2
    assert [span.name for span in seen.tool_calls] == ["execute_tool add", "execute_tool lookup"]
    assert (len(seen.traces), seen.count("agent_otel.plans")) == (1, 1)


async def test_a_streamed_call_without_usage_counts_none(run_task, model, exported):
    await run_task(model.script(Say(ANSWER)).prompt)

    seen = exported()
    assert "gen_ai.usage.input_tokens" not in seen.model_calls[-1].attributes
    assert seen.span_tokens() == OWN_CALL + OWN_CALL + OWN_CALL


@pytest.mark.parametrize("by", ["critic", "resolver"])
async def test_the_committees_no_is_a_plan_rejection(run_task, driver, model, tools, exported, by):
    driver.critique = OBJECTION | {"verdict": "reject" if by == "critic" else "revise"}
    driver.resolution = {"approved": False, "rejection_reason": "too risky"}
    trace = await run_task(model.script().prompt)

    seen = exported()
    assert (trace.success, tools.ran) == (False, [])
    assert [outcome(span) for span in (*seen.plans, seen.run())] == ["rejected", "rejected"]
    assert seen.count("agent_otel.plan.rejections", rejected_by=by) == 1
    assert b"too risky" not in seen.raw


@pytest.mark.parametrize("phase", ["before", "after"])
@pytest.mark.parametrize("is_cached", [False, True], ids=["new", "cached"])
async def test_a_gate_holds(run_task, driver, model, tools, hooks, exported, phase, is_cached):
    script = model.script(Say(ANSWER))
    if is_cached:
        await run_task(script.prompt)
        tools.ran.clear()
        exported.forget()

    @getattr(hooks, phase)(ao.Plan)
    def reviewer(plan):
        raise ao.Reject("not on a Friday")

    trace = await run_task(script.prompt)

    seen = exported()
    assert (trace.success, tools.ran) == (False, [])
    assert "not on a Friday" in trace.error
    assert seen.count("agent_otel.plan.rejections", rejected_by="reviewer") == 1
    assert len(seen.model_calls) == (3 if phase == "after" and not is_cached else 1)


async def test_a_hook_may_edit_the_plan(run_task, model, tools, hooks):
    @hooks.after(ao.Plan)
    def no_sums(plan):
        plan.steps = [step for step in plan.steps if step.tool != "add"]

    await run_task(model.script(Say(ANSWER)).prompt)
    assert tools.ran == [("lookup", "colour")]


async def test_the_model_hears_why_a_planned_call_was_rejected(run_task, model, tools, hooks):
    @hooks.before(ao.ToolCall, "add")
    def no_sums(call):
        raise ao.Reject("sums are forbidden")

    script = model.script(Say(ANSWER))
    await run_task(script.prompt)

    assert tools.ran == [("lookup", "colour")]
    assert script.told("sums are forbidden")


async def test_a_guard_sees_a_parameter_under_its_real_name(kernel, driver, model, tools, hooks):
    await kernel.boot()
    kernel.tools.get("lookup").param_aliases = {"word": "key"}
    driver.planned = [Call("lookup", word="password")]
    hooks.before(ao.ToolCall)(lambda call: call.args.get("key") != "password")
    await kernel.run(model.script(Say(ANSWER)).prompt)

    assert tools.ran == []


async def test_a_tool_that_the_planner_invented_is_a_failure(kernel, driver, model, exported):
    driver.planned = [Call("teleport")]
    await kernel.run(model.script(Say(ANSWER)).prompt)

    assert exported().tool("teleport").attributes["error.type"] == "UnknownTool"


async def test_each_planned_call_is_a_step_for_the_budget(run_task, model, tools, hooks, exported):
    hooks.add(ao.policies.budget(steps=1))
    with pytest.raises(ao.Stop):
        await run_task(model.script(Say(ANSWER)).prompt)

    assert tools.ran == [("add", 1, 2)]
    assert outcome(exported().run()) == "stopped"


async def test_a_made_up_answer_is_an_error(run_task, model, exported):
    trace = await run_task(model.script(Fail()).prompt)

    assert trace.success
    assert exported().run().attributes["error.type"] == "BadRequestError"


async def test_leaving_at_the_last_item_is_not_a_cancellation(kernel, model, exported):
    pieces = []
    async with aclosing(kernel.stream_run(model.script(Say(ANSWER)).prompt)) as items:
        async for item in items:
            if isinstance(item, SynthesisChunk):
                pieces.append(item.delta)
            elif isinstance(item, ExecutionTrace):
                break

    assert "".join(pieces) == ANSWER
    assert outcome(exported().run()) == "ok"


async def test_refusing_a_critical_step_rejects_the_run(run_task, driver, model, exported, hooks):
    driver.steps_are_critical = True
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    trace = await run_task(model.script(Say(ANSWER)).prompt)

    assert not trace.success
    assert outcome(exported().run()) == "rejected"


async def test_a_streamed_call_without_usage_makes_a_budget_say_so(
    model, kernel, hooks, exported, caplog
):
    hooks.add(ao.policies.budget(tokens=1_000_000))
    script = model.script(Say(ANSWER))
    await kernel.run(script.prompt)

    assert not script.told("stream_options")
    assert "gen_ai.usage.input_tokens" not in exported().model_calls[-1].attributes
    assert caplog.text.count("which report no tokens") == 1


async def test_a_streamed_call_without_usage_still_spends_a_budget(model, kernel):
    long_answer = model.script(Say("word " * 5000))
    with ao.Run("request", hooks=ao.policies.budget(tokens=1000)):
        await kernel.run(long_answer.prompt)
        with pytest.raises(ao.Stop):
            await kernel.run(model.script(Say(ANSWER)).prompt)
