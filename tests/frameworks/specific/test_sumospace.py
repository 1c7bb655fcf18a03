"""SumoSpace's committee, plan mode and streamed runs."""

import pytest

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Call, Say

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


@pytest.mark.parametrize("is_budgeted", [True, False])
async def test_a_streamed_call_is_asked_for_its_usage_only_under_a_budget(
    model, kernel, hooks, exported, is_budgeted
):
    if is_budgeted:
        hooks.add(ao.policies.budget(tokens=1_000_000))
    script = model.script(Say(ANSWER))

    assert (await kernel.run(script.prompt)).final_answer == ANSWER
    assert script.told("stream_options") == is_budgeted
    counted = exported().model_calls[-1].attributes.get("gen_ai.usage.input_tokens")
    assert counted == (script.total.input if is_budgeted else None)
