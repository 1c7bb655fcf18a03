"""The SDK's `with trace():` groups runs, whether its own tracing is on or off."""

import asyncio
import subprocess
import sys

import agents
import pytest
from opentelemetry import trace

import agent_otel as ao
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Say


@pytest.fixture(autouse=True, params=["tracing on", "tracing off"])
def own_tracing(request, driver):
    agents.set_trace_processors([])  # The default one uploads.
    agents.set_tracing_disabled(request.param == "tracing off")
    yield
    agents.set_tracing_disabled(True)


def prompt(model):
    return model.script(Say(ANSWER)).prompt


@pytest.mark.parametrize("way", ["run", "run_sync", "stream"])
def test_four_runs_share_one_trace(driver, model, exported, way):
    def run_agent(agent, prompt):
        answer = getattr(driver, way)(agent, prompt)
        assert (answer if way == "run_sync" else asyncio.run(answer)) == ANSWER

    agent = driver.instrument(driver.build())
    with agents.trace("triage"):
        for _ in range(4):
            run_agent(agent, prompt(model))
    assert not trace.get_current_span().get_span_context().is_valid
    run_agent(agent, prompt(model))

    seen = exported()
    [group] = seen.named("triage")
    assert [run.parent_id for run in seen.runs] == [group.span_id] * 4 + [None]
    assert len(seen.traces) == 2
    assert seen.count("agent_otel.runs") == 5


async def test_concurrent_traces_stay_apart(driver, model, exported):
    agent = driver.instrument(driver.build())

    async def workflow(name):
        group = agents.trace(name)
        group.start(mark_as_current=True)
        await asyncio.gather(*(driver.run(agent, prompt(model)) for _ in range(2)))
        group.finish(reset_current=True)

    await asyncio.gather(workflow("first"), workflow("second"))

    seen = exported()
    above = sorted(span.name for run in seen.runs for span in seen.ancestors(run))
    assert above == ["first", "first", "second", "second"]


async def test_a_group_is_no_run_and_meets_no_guard(driver, model):
    judged = []
    ao.hooks.before()(lambda op: judged.append((type(op), op.parent)))
    agent = driver.instrument(driver.build())
    with agents.trace("triage"):
        await driver.run(agent, prompt(model))

    assert judged[0] == (ao.Run, None)


def test_without_our_spans_there_is_no_group():
    """In a process of its own, where no other agent is instrumented."""
    program = """if True:
        import agents, agent_otel as ao, agent_otel.testing
        agents.set_trace_processors([])
        agent = agents.Agent("worker")
        for spans in (False, True):
            ao.instrument(agent, spans=spans)
            with ao.testing.capture() as seen, agents.trace("triage"):
                pass
            assert len(seen.spans) == spans
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
