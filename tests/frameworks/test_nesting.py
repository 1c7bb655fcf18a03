"""Sub-agents share their parent's trace, and concurrent runs share nothing."""

import asyncio

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Say, Tokens, Use

CONCURRENT_RUNS = 200


@pytest.mark.short
@pytest.mark.needs("delegate")
@pytest.mark.parametrize("child_instrumented", [True, False], ids=["both", "parent only"])
async def test_a_sub_agent_nests_under_its_tool(driver, model, tools, exported, child_instrumented):
    child = driver.build(tools.all, name="helper")
    if child_instrumented:
        child = driver.instrument(child)
    inner = one_call(model, "add", a=1, b=2)
    outer = one_call(model, "delegate", input=inner.prompt)
    await driver.run(driver.instrument(driver.build([driver.delegate(child)])), outer.prompt)

    seen = exported()
    assert len(seen.traces) == 1
    assert tools.ran == [("add", 1, 2)]
    if not (child_instrumented or driver.can(Capability.SUB_AGENTS)):
        assert seen.runs == [seen.run("worker")]
        return
    assert seen.tool("delegate") in seen.ancestors(seen.run("helper"))
    assert seen.run_of(seen.tool("add")) is seen.run("helper")
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(outer, inner)
    assert seen.count("agent_otel.runs", gen_ai_agent_name="helper", outcome="ok") == 1


@pytest.mark.short
@pytest.mark.needs("delegate")
@pytest.mark.can(Capability.REJECT_TOOL)
async def test_the_parents_guard_holds_in_a_sub_agent(driver, model, tools):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    child = driver.instrument(driver.build(tools.all, name="helper"))
    parent = driver.instrument(driver.build([driver.delegate(child)]), hooks=hooks)
    inner = one_call(model, "add", a=1, b=2)
    await driver.run(parent, one_call(model, "delegate", input=inner.prompt).prompt)

    assert inner.finished
    assert tools.ran == []


@pytest.mark.needs("build_with_handoff")
async def test_a_hand_off_stays_in_one_trace(driver, model, tools, exported):
    agent, hand_over = driver.build_with_handoff(driver.build(tools.all, name="helper"))
    script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))
    assert await driver.run(driver.instrument(agent), script.prompt) == ANSWER

    seen = exported()
    assert len(seen.traces) == 1
    assert seen.run_of(seen.model_calls[0]) is seen.run("worker")
    assert seen.run_of(seen.tool("add")) is seen.run("helper")
    assert {outcome(span) for span in seen.runs + seen.tool_calls} == {"ok"}
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(script)


async def test_concurrent_runs_do_not_mix(driver, model, tools, exported):
    hooks, keys_by_trace = ao.Hooks(), {}

    @hooks.on_end(ao.ToolCall)
    def note_key(call):
        keys_by_trace.setdefault(call.trace_id, []).append(call.args["key"])

    scripts = {
        str(n): model.script(
            Use(Call("lookup", key=str(n)), tokens=Tokens(input=1000 + n, output=1)),
            Say(f"answer {n}", tokens=Tokens(input=1, output=2000 + n)),
        )
        for n in range(CONCURRENT_RUNS)
    }

    def new_agent():
        return driver.instrument(driver.build([tools.lookup]), hooks=hooks)

    shared = new_agent()
    agents = [shared if driver.runs_concurrently else new_agent() for _ in scripts]
    answers = await asyncio.gather(*map(driver.run, agents, (s.prompt for s in scripts.values())))

    seen = exported()
    assert answers == [f"answer {key}" for key in scripts]
    assert len(seen.traces) == len(seen.runs) == CONCURRENT_RUNS
    assert seen.count("agent_otel.runs", outcome="ok") == CONCURRENT_RUNS
    for run in seen.runs:
        [key] = keys_by_trace[run.trace_id]
        calls = [span for span in seen.model_calls if span.trace_id == run.trace_id]
        assert len(calls) == len(driver.model_calls(scripts[key]))
        assert seen.span_tokens(calls) == driver.visible_tokens(scripts[key])
