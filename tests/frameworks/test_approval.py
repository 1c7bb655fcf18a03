"""The framework's own way of asking a person."""

import pytest

from agent_otel.kit import Capability
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call

pytestmark = pytest.mark.needs("build_with_approval")


@pytest.fixture
def agent(driver, tools):
    return driver.instrument(driver.build_with_approval([tools.add]))


@pytest.fixture
def script(model):
    return one_call(model, "add", a=1, b=2)


@pytest.mark.can(Capability.PAUSE)
async def test_a_pause_is_not_an_error_or_an_execution(driver, agent, script, tools, exported):
    await driver.pause(agent, script.prompt)

    seen = exported()
    assert tools.ran == []
    assert outcome(seen.run()) == "paused"
    assert {outcome(span) for span in seen.tool_calls} <= {"paused"}
    assert [span.name for span in seen.spans if span.status == "ERROR"] == []
    assert seen.count("agent_otel.runs", outcome="paused") == 1
    assert seen.count("agent_otel.tool.failures") == 0
    assert seen.count("agent_otel.tool.rejections") == 0
    assert seen.count("gen_ai.execute_tool.duration") == 0


@pytest.mark.can(Capability.PAUSE)
async def test_an_approved_tool_counts_once(driver, agent, script, tools, exported):
    paused = await driver.pause(agent, script.prompt)
    assert await driver.resume(agent, paused, approve=True) == ANSWER

    seen = exported()
    assert tools.ran == [("add", 1, 2)]
    assert [outcome(span) for span in seen.runs] == ["paused", "ok"]
    assert [outcome(span) for span in seen.tool_calls if outcome(span) != "paused"] == ["ok"]
    assert seen.count("gen_ai.execute_tool.duration") == 1
    assert seen.span_tokens() == driver.visible_tokens(script)


async def test_a_refusal_is_a_rejection(driver, agent, script, tools, exported):
    paused = await driver.pause(agent, script.prompt)
    await driver.resume(agent, paused, approve=False)

    seen = exported()
    assert tools.ran == []
    assert [outcome(span) for span in seen.tool_calls if outcome(span) != "paused"] == ["rejected"]
    labels = {"gen_ai_tool_name": "add", "rejected_by": "human"}
    assert seen.count("agent_otel.tool.rejections", **labels) == 1
    assert seen.count("agent_otel.tool.failures") == 0
    assert seen.count("gen_ai.execute_tool.duration") == 0


@pytest.mark.can(Capability.PAUSE)
async def test_the_resumed_run_links_to_the_paused_one(driver, agent, script, exported):
    await driver.resume(agent, await driver.pause(agent, script.prompt), approve=True)

    paused, resumed = exported().runs
    links = [(link.trace_id.hex(), link.span_id.hex()) for link in resumed.proto.links]
    assert links == [(paused.trace_id, paused.span_id)]


@pytest.mark.cannot(Capability.PAUSE)
async def test_a_pause_that_cannot_be_seen_is_not_an_error(driver, agent, script, tools, exported):
    await driver.resume(agent, await driver.pause(agent, script.prompt), approve=True)

    seen = exported()
    assert tools.ran == [("add", 1, 2)]
    assert {outcome(span) for span in seen.runs + seen.tool_calls} == {"ok"}
