"""However a run ends, every span ends, with the right outcome, and nothing is kept.

After each test, `conftest.py` also checks that whatever started ended exactly once.
"""

import asyncio
import contextlib
import gc
import threading

import pytest
from opentelemetry import trace

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import endless, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Hang


async def cancel(task):
    task.cancel()
    await asyncio.wait([task], timeout=60)
    assert task.done()


def assert_ended_as(seen, expected):
    assert outcome(seen.run()) == expected
    assert seen.count("agent_otel.runs") == seen.count("agent_otel.runs", outcome=expected) == 1
    assert seen.count("agent_otel.tool.failures") == 0
    assert [s.name for s in seen.spans if s.scope == "agent_otel" and s.status == "ERROR"] == []


@pytest.mark.needs("is_async")
async def test_cancelled_during_a_model_call(driver, model, tools, exported, operations):
    script = model.script(Hang())
    task = asyncio.create_task(
        driver.run(driver.instrument(driver.build(tools.all)), script.prompt)
    )
    await until(script.hanging.is_set)
    await cancel(task)
    await operations.all_ended()

    seen = exported()
    assert_ended_as(seen, "cancelled")
    assert outcome(seen.model_calls[-1]) == "cancelled"


@pytest.mark.needs("is_async")
async def test_cancelled_during_a_tool(driver, model, exported, operations):
    entered, released = threading.Event(), threading.Event()

    async def wait() -> str:
        """Take a long time."""
        entered.set()
        await until(released.is_set)
        return "at last"

    script = one_call(model, "wait")
    task = asyncio.create_task(driver.run(driver.instrument(driver.build([wait])), script.prompt))
    try:
        await until(entered.is_set)
        await cancel(task)
        await operations.all_ended()
    finally:
        released.set()

    seen = exported()
    assert_ended_as(seen, "cancelled")
    assert outcome(seen.tool("wait")) == "cancelled"
    assert seen.span_tokens() == driver.visible_tokens(script)


@pytest.mark.needs("build_limited")
async def test_the_frameworks_step_limit_is_a_stop(driver, model, tools, exported):
    script = endless(model)
    agent = driver.instrument(driver.build_limited(tools.all, steps=3))
    # Some frameworks raise at their limit, and some return.
    with contextlib.suppress(Exception):
        await driver.run(agent, script.prompt)

    assert tools.ran
    assert not script.finished
    seen = exported()
    assert_ended_as(seen, "stopped")
    assert seen.count("agent_otel.run.stops", stopped_by=driver.step_limit_name) == 1


@pytest.mark.needs("leave_stream")
async def test_a_stream_left_early_is_cancelled(driver, model, tools, exported, operations):
    script = model.script(Hang("the first words of a long answer"))
    await driver.leave_stream(driver.instrument(driver.build(tools.all)), script.prompt)
    assert ao.current() is None
    assert not trace.get_current_span().get_span_context().is_valid
    await operations.all_ended()

    seen = exported()
    assert_ended_as(seen, "cancelled")
    if script.released.is_set() and outcome(seen.model_calls[-1]) == "ok":
        assert seen.span_tokens() == driver.visible_tokens(script)
    else:
        assert outcome(seen.model_calls[-1]) == "cancelled"


async def test_ended_runs_are_not_kept_in_memory(driver, model, tools, operations):
    agent = driver.instrument(driver.build(tools.all))
    await driver.run(agent, workload(model).prompt)
    script = model.script(Hang())
    task = asyncio.create_task(driver.run(agent, script.prompt))
    await until(script.hanging.is_set)
    await cancel(task)
    script.release()
    del task
    await operations.all_ended()

    def kept():
        gc.collect()
        kinds = (ao.Run, ao.Step, ao.ModelCall, ao.ToolCall)
        return [op for op in gc.get_objects() if type(op) in kinds and op.id in operations.started]

    await until(lambda: not kept(), pause=0.2)
