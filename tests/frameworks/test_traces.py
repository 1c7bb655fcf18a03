"""One run is one trace, with one span for each run, model call and tool call."""

import asyncio

import pytest
from opentelemetry import trace

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import REQUEST_MODEL, Call, Say, Tokens, Use

tracer = trace.get_tracer("the.application")


@pytest.mark.short
def test_one_trace_has_one_span_per_operation(driver, model, tools, exported, run_agent):
    script = workload(model)
    agent = driver.instrument(driver.build(tools.all))
    assert run_agent(agent, script.prompt) == ANSWER

    seen = exported()
    run = seen.run()
    assert len(seen.traces) == 1
    assert seen.runs == [run]
    assert (run.name, outcome(run)) == ("invoke_agent worker", "ok")
    assert [outcome(span) for span in seen.model_calls] == ["ok"] * len(driver.model_calls(script))
    assert sorted((span.name, outcome(span)) for span in seen.tool_calls) == [
        ("execute_tool add", "ok"),
        ("execute_tool explode", "error"),
        ("execute_tool lookup", "ok"),
    ]
    assert all(seen.run_of(span) is run for span in seen.model_calls + seen.tool_calls)
    assert seen.count("agent_otel.runs") == 1
    assert seen.count("agent_otel.runs", gen_ai_agent_name="worker", outcome="ok") == 1
    assert seen.count("gen_ai.client.inference.duration") == len(seen.model_calls)
    assert seen.count("gen_ai.execute_tool.duration") == 3


async def test_we_make_no_span_for_plumbing(driver, model, tools, exported):
    await driver.run(driver.instrument(driver.build(tools.all)), workload(model).prompt)

    seen = exported()
    operations = seen.runs + seen.plans + seen.model_calls + seen.tool_calls
    assert operations
    assert [s.name for s in seen.spans if s.scope == "agent_otel" and s not in operations] == []


@pytest.mark.needs("reports_model_name")
async def test_model_spans_name_the_model(driver, model, exported):
    await driver.run(driver.instrument(driver.build()), model.script(Say(ANSWER)).prompt)

    [name] = {span.attributes["gen_ai.request.model"] for span in exported().model_calls}
    assert name.startswith(REQUEST_MODEL)


@pytest.mark.short
async def test_hooks_see_the_name_arguments_and_result_of_a_tool(driver, model, tools):
    hooks, calls, runs = ao.Hooks(), [], []
    hooks.on_end(ao.ToolCall)(lambda call: calls.append((call.name, call.args, call.text)))
    hooks.on_end(ao.Run)(lambda run: runs.append(run.text))
    agent = driver.instrument(driver.build(tools.all), hooks=hooks)
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    driver.settle()

    [(name, args, text)] = calls
    assert (name, args) == ("add", {"a": 1, "b": 2})
    assert "the sum is 3" in text
    assert runs == [ANSWER]


async def test_a_run_inside_a_request_is_its_child(driver, model, exported):
    agent = driver.instrument(driver.build())
    with tracer.start_as_current_span("request") as request:
        await driver.run(agent, model.script(Say(ANSWER)).prompt)
        assert trace.get_current_span() is request
    assert ao.current() is None

    seen = exported()
    assert seen.ancestors(seen.run())[-1].name == "request"


def test_a_span_made_in_a_tool_is_the_tools_child(driver, model, exported, run_agent):
    def plain() -> str:
        """Do some work."""
        with tracer.start_as_current_span("inside plain"):
            return "done"

    async def awaited() -> str:
        """Do some other work."""
        await asyncio.sleep(0)
        with tracer.start_as_current_span("inside awaited"):
            return "done"

    script = model.script(Use(Call("plain"), Call("awaited")), Say(ANSWER))
    run_agent(driver.instrument(driver.build([plain, awaited])), script.prompt)

    seen = exported()
    for name in ("plain", "awaited"):
        [inside] = seen.named(f"inside {name}")
        assert (inside.parent_id == seen.tool(name).span_id) == driver.can(Capability.TOOL_CONTEXT)


@pytest.mark.can(Capability.TOOL_CONTEXT)
async def test_a_plan_made_in_a_tool_gives_a_plan_span_and_a_rejection(driver, model, exported):
    def propose() -> str:
        """Make a plan."""
        with ao.Plan() as plan:
            plan.steps = ["delete everything"]
            plan.reject("too risky", by="reviewer")
        return "rejected"

    await driver.run(driver.instrument(driver.build([propose])), one_call(model, "propose").prompt)

    seen = exported()
    [plan] = [span for span in seen.plans if outcome(span) == "rejected"]
    assert plan.name == "plan worker"
    assert seen.run_of(plan) is seen.run()
    assert seen.count("agent_otel.plan.rejections", rejected_by="reviewer") == 1


@pytest.mark.short
def test_each_turn_is_a_step(driver, model, tools, run_agent):
    hooks, steps = ao.Hooks(), []
    hooks.on_end(ao.Step)(lambda step: steps.append((step.index, step.final, step.outcome)))
    run_agent(driver.instrument(driver.build(tools.all), hooks=hooks), workload(model).prompt)
    driver.settle()

    last = 2 if driver.calls_tools_together else 3
    turns = [(index, index == last, "ok") for index in range(last + 1)]
    assert steps == (turns if driver.can(Capability.STEPS) else [])


@pytest.mark.needs("uses_openai_client")
def test_a_client_instrumentor_adds_spans_and_no_tokens(driver, model, tools, exported, run_agent):
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    try:
        script = workload(model)
        run_agent(driver.instrument(driver.build(tools.all)), script.prompt)
    finally:
        OpenAIInstrumentor().uninstrument()

    seen = exported()
    theirs = [span for span in seen.model_calls if span.scope != "agent_otel"]
    assert len(theirs) == len(driver.model_calls(script))
    assert seen.span_tokens() == driver.visible_tokens(script)
    assert seen.span_tokens(theirs) == Tokens()
