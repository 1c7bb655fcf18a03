"""With content off, as it is by default, no prompt, argument, result or message is exported."""

import contextlib

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.support.model_script import Call, Fail, Say, Use

CANARY = "canary7c1f"


@pytest.mark.short
def test_a_canary_is_in_no_exported_byte(driver, model, tools, exported, run_agent):
    calls = Use(Call("lookup", key=CANARY), Call("explode", reason=CANARY))
    answered, failed = model.script(calls, Say(CANARY)), model.script(Fail(message=CANARY))
    agent = driver.instrument(driver.build(tools.all))

    assert run_agent(agent, f"{answered.prompt} {CANARY}") == CANARY
    with contextlib.suppress(Exception):
        run_agent(agent, f"{failed.prompt} {CANARY}")

    seen = exported()
    assert sorted(tools.ran) == [("explode", CANARY), ("lookup", CANARY)]
    assert len(seen.runs) == 2
    assert seen.logs
    assert [item for item in seen.spans + seen.logs if CANARY in str(item.proto)] == []
    assert CANARY.encode() not in seen.raw


@pytest.mark.can(Capability.REJECT_TOOL)
async def test_a_rejections_reason_is_in_no_exported_byte(driver, model, tools, exported):
    hooks = ao.Hooks()

    @hooks.before(ao.ToolCall)
    def refuse(call):
        raise ao.Reject(CANARY)

    script = model.script(Use(Call("add", a=1, b=2)), Say("very well"))
    await driver.run(driver.instrument(driver.build(tools.all), hooks=hooks), script.prompt)

    seen = exported()
    assert seen.count("agent_otel.tool.rejections") == 1
    assert CANARY.encode() not in seen.raw
