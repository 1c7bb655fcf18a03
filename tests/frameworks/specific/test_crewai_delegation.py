"""CrewAI has no hand-off: an agent or a manager asks a coworker through a tool, and goes on."""

import asyncio

import pytest
from crewai import Crew, Process, Task

import agent_otel as ao
from tests.frameworks.drivers.crewai import crew_of
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call

DELEGATE, ASK = "delegate_work_to_coworker", "ask_question_to_coworker"


def managed(helper, **manager):
    task = Task(description="{prompt}", expected_output="Text.")
    return Crew(name="team", agents=[helper], tasks=[task], process=Process.hierarchical, **manager)


CREWS = {
    "worker": lambda driver, helper: crew_of(
        driver.build(allow_delegation=True), colleagues=[helper]
    ),
    "boss": lambda driver, helper: managed(helper, manager_agent=driver.build(name="boss")),
    "Crew Manager": lambda driver, helper: managed(helper, manager_llm=driver.llm),
}


@pytest.fixture(params=CREWS)
def leader(request):
    return request.param


@pytest.fixture
def crew(driver, tools, leader):
    return CREWS[leader](driver, driver.build(tools.all, name="helper", max_retry_limit=0))


def asking(model, inner, tool=DELEGATE, coworker="helper"):
    request = {"task" if tool == DELEGATE else "question": inner.prompt}
    return one_call(model, tool, **request, context="none", coworker=coworker)


@pytest.mark.parametrize("tool", [DELEGATE, ASK])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_coworker_nests_under_the_tool(crew, leader, model, exported, tool, is_async):
    inner = one_call(model, "add", a=1, b=2)
    outer = asking(model, inner, tool)
    crew, inputs = ao.instrument(crew), {"prompt": outer.prompt}
    result = asyncio.run(crew.akickoff(inputs)) if is_async else crew.kickoff(inputs)

    seen = exported()
    assert (result.raw, len(seen.traces)) == (ANSWER, 1)
    assert seen.ancestors(seen.run("helper")) == [
        seen.tool(tool),
        seen.run(leader),
        seen.run("team"),
    ]
    assert seen.run_of(seen.tool("add")) is seen.run("helper")
    assert {outcome(span) for span in seen.runs + seen.tool_calls} == {"ok"}
    assert seen.span_tokens() == seen.metric_tokens() == outer.total + inner.total


@pytest.mark.parametrize("guarded", ["crew", "coworker"])
def test_a_guard_holds_for_a_coworker(crew, model, tools, guarded):
    hooks, inner = ao.Hooks(), one_call(model, "add", a=1, b=2)
    hooks.before(ao.ToolCall, "add")(lambda call: ao.Reject("no sums"))
    ao.instrument(crew if guarded == "crew" else crew.agents[-1], hooks=hooks)
    crew.kickoff({"prompt": asking(model, inner).prompt})

    assert (tools.ran, inner.told("no sums")) == ([], True)


def test_a_budget_spent_by_a_coworker_stops_the_crew(crew, model, exported):
    inner = endless(model)
    outer = asking(model, inner)
    with pytest.raises(ao.Stop):
        ao.instrument(crew, hooks=ao.policies.budget(steps=3)).kickoff({"prompt": outer.prompt})

    seen = exported()
    assert (len(outer.requests), len(inner.requests)) == (1, 2)
    assert [outcome(span) for span in seen.runs] == ["stopped"] * 3
    assert outcome(seen.tool(DELEGATE)) == "stopped"


def test_a_coworker_who_fails_is_a_tool_failure(crew, leader, model, exported):
    outer = asking(model, model.script())  # With no turn to give, the model fails.
    assert ao.instrument(crew).kickoff({"prompt": outer.prompt}).raw == ANSWER

    seen = exported()
    assert outer.told("Error executing task with agent")
    assert (outcome(seen.run(leader)), outcome(seen.run("helper"))) == ("ok", "error")
    kinds = {
        span.attributes.get("error.type") for span in (seen.run("helper"), seen.tool(DELEGATE))
    }
    assert len(kinds) == seen.count("agent_otel.tool.failures", gen_ai_tool_name=DELEGATE) == 1


def test_an_invented_coworker_is_a_tool_failure(crew, model, exported):
    outer = asking(model, model.script(), coworker="nobody")
    assert ao.instrument(crew).kickoff({"prompt": outer.prompt}).raw == ANSWER

    assert outer.told("coworker mentioned not found")
    assert exported().count("agent_otel.tool.failures", error_type="InvalidArguments") == 1
