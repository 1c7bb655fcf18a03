"""Attaching is idempotent, can be undone, and changes nothing that the agent does."""

import re
from importlib import metadata

import pytest

import agent_otel as ao
from agent_otel.kit import Adapter, Capability
from tests.frameworks.tools import ANSWER, one_call, workload


async def assert_counted_once(driver, model, exported, agent):
    script = workload(model)
    assert await driver.run(agent, script.prompt) == ANSWER

    seen = exported()
    assert len(seen.traces) == len(seen.runs) == seen.count("agent_otel.runs") == 1
    assert len(seen.model_calls) == len(driver.model_calls(script))
    assert len(seen.tool_calls) == 3
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(script)


async def assert_not_watched(driver, model, operations, agent):
    before = len(operations.started)
    assert await driver.run(agent, workload(model).prompt) == ANSWER
    driver.settle()
    assert len(operations.started) == before


async def test_instrumenting_twice_counts_once(driver, model, tools, exported):
    hooks, ended = ao.Hooks(), []
    hooks.on_end(ao.Run)(lambda run: ended.append(run.name))
    agent = driver.instrument(driver.instrument(driver.build(tools.all), hooks=hooks), hooks=hooks)

    await assert_counted_once(driver, model, exported, agent)
    assert ended == ["worker"]


async def test_uninstrument_undoes_it(driver, model, tools, exported, operations):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: False)
    agent = driver.uninstrument(driver.instrument(driver.build(tools.all), hooks=hooks))
    await assert_not_watched(driver, model, operations, agent)
    assert len(tools.ran) == 3

    exported.forget()
    await assert_counted_once(driver, model, exported, driver.instrument(agent))
    assert len(tools.ran) == 6


async def test_other_agents_are_left_alone(driver, model, tools, operations):
    watched = driver.instrument(driver.build(tools.all))
    await driver.run(watched, workload(model).prompt)
    driver.settle()
    await assert_not_watched(driver, model, operations, driver.build(tools.all))


def test_the_model_is_asked_the_same_with_and_without_us(driver, model, tools, run_agent):
    def requests(agent):
        script = one_call(model, "add", a=1, b=2)
        assert run_agent(agent, script.prompt) == ANSWER
        # Only what differs between any two runs: the script's number, and random ids.
        varying = r"(?<=script-)\d+|(?<=call_)\d+|(?<=reply_)\d+|[0-9a-f-]{32,}"
        return [re.sub(varying, "", request) for request in script.requests]

    assert requests(driver.build(tools.all)) == requests(driver.instrument(driver.build(tools.all)))
    assert tools.ran == [("add", 1, 2)] * 2


async def test_process_wide_covers_agents_built_afterwards(driver, model, tools, exported):
    ao.instrument()
    ao.instrument()
    await assert_counted_once(driver, model, exported, driver.build(tools.all))


async def test_process_wide_and_per_agent_count_once(driver, model, tools, exported):
    ao.instrument()
    await assert_counted_once(driver, model, exported, driver.instrument(driver.build(tools.all)))


@pytest.mark.short
@pytest.mark.can(Capability.REJECT_TOOL)
async def test_a_process_wide_guard_holds(driver, model, tools):
    ao.instrument()
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    assert await driver.run(driver.build(tools.all), one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []


async def test_process_wide_can_be_undone(driver, model, tools, operations):
    ao.instrument()
    earlier = driver.build(tools.all)
    ao.uninstrument()

    await assert_not_watched(driver, model, operations, earlier)
    await assert_not_watched(driver, model, operations, driver.build(tools.all))


@pytest.mark.needs("is_published")
def test_a_version_below_the_floor_gets_a_clear_message(driver, monkeypatch):
    framework, agent, installed = driver.framework, driver.build(), metadata.version
    assert framework.version() == installed(framework.distribution)
    monkeypatch.setattr(Adapter, "loaded", {})
    monkeypatch.setattr(
        metadata,
        "version",
        lambda name: "0.0.1" if name == framework.distribution else installed(name),
    )

    message = f"{framework.distribution} 0.0.1 .* {framework.floor} or later"
    with pytest.raises(ao.ConfigError, match=message):
        driver.instrument(agent)
