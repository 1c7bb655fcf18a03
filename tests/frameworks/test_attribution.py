"""For whom a run is, and where its tool failed or is stuck."""

import asyncio
import threading

import pytest

import agent_otel as ao
from agent_otel.telemetry.setup import running
from agent_otel.testing import capture
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Say, Use

INPUT_TOKENS = "gen_ai_client_inference_usage_input_tokens_total"


@pytest.mark.short
async def test_using_reaches_every_span_and_the_counters(driver, model, tools):
    script = model.script(Use(Call("add", a=1, b=2)), Say("3"))
    agent = driver.instrument(driver.build(tools.all))
    with capture(labels=["tenant"]) as seen, ao.using(tenant="acme", session_id="s1") as scope:
        await driver.run(agent, script.prompt)
        driver.settle()

    found = {(s.attributes["tenant"], s.attributes["gen_ai.conversation.id"]) for s in seen.spans}
    assert found == {("acme", "s1")}
    assert seen.metric(INPUT_TOKENS, tenant="acme") == seen.metric(INPUT_TOKENS) > 0
    assert scope.trace_id == seen.operation(ao.Run).trace_id


@pytest.mark.short
@pytest.mark.needs("run_with_metadata")
async def test_labels_are_read_from_the_frameworks_metadata_and_nothing_else_is(driver, model):
    agent, metadata = driver.instrument(driver.build()), {"tenant": "acme", "email": "CANARY"}
    with capture(labels=["tenant"]) as seen:
        await driver.run_with_metadata(agent, model.script(Say("hi")).prompt, metadata)

    assert seen.metric(INPUT_TOKENS, tenant="acme") == seen.metric(INPUT_TOKENS) > 0
    assert not any("CANARY" in span.to_json() for span in seen.spans)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stall_names_the_tools_own_function(is_async, driver, model, exported, monkeypatch):
    entered, released = threading.Event(), threading.Event()

    def blocks() -> str:
        """Look it up."""
        entered.set()
        return str(released.wait(60))

    async def awaits() -> str:
        """Look it up."""
        entered.set()
        while not released.is_set():
            await asyncio.sleep(0.01)
        return "found"

    def look():  # From a thread, since some frameworks run a sync tool on their loop.
        try:
            assert entered.wait(60)
            monkeypatch.setattr(telemetry.metrics.gauges.stalls, "seconds", 0)
            telemetry.report_stalls()
        finally:
            monkeypatch.undo()
            released.set()

    tool, telemetry = awaits if is_async else blocks, running().telemetry_hooks
    script = model.script(Use(Call(tool.__name__)), Say("done"))
    looking = threading.Thread(target=look)
    looking.start()
    await driver.run(driver.instrument(driver.build([tool])), script.prompt)
    await until(lambda: not looking.is_alive())

    stall = exported().named("agent_otel.stalled")[0].attributes
    assert (stall["gen_ai.tool.name"], stall["code.function.name"]) == (tool.__name__,) * 2
