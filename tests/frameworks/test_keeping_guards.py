"""A guard holds however the agent is copied, called or decorated, and judges a call once."""

import sys
from importlib import metadata

import pytest

import agent_otel as ao
from agent_otel.kit import seams
from agent_otel.kit.adapter import Adapter, adapter_for
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call


def forbidding(name):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, name, name="forbid")(lambda call: False)
    return hooks


async def test_a_run_around_one_call_gives_hooks_to_that_call_alone(driver, model, tools, exported):
    agent = driver.instrument(driver.build(tools.all))
    async with ao.Run("request", hooks=forbidding("add")):
        await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    await driver.run(agent, one_call(model, "add", a=3, b=4).prompt)

    assert tools.ran == [("add", 3, 4)]
    assert len(exported().traces) == 2


async def test_hooks_that_pile_up_are_named(driver, model, tools, caplog):
    agent, shared = driver.instrument(driver.build(tools.all)), forbidding("explode")
    for hooks in (None, shared, shared, forbidding("lookup")):
        assert "piling up" not in caplog.text
        agent = driver.instrument(agent, hooks=hooks)
        await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    assert "piling up: instrument() added 'forbid'" in caplog.text


@pytest.mark.parametrize(("name", "args"), [("add", {"a": 1, "b": 2}), ("lookup", {"key": "k"})])
async def test_a_decorated_function_given_to_the_framework_is_one_call(
    driver, model, tools, exported, name, args
):
    hooks, judged = ao.Hooks(), []
    hooks.before(ao.ToolCall)(lambda call: judged.append(call.name))
    agent = driver.instrument(driver.build([ao.tool(getattr(tools, name))]), hooks=hooks)
    assert await driver.run(agent, one_call(model, name, **args).prompt) == ANSWER

    assert (judged, len(tools.ran)) == ([name], 1)
    assert [outcome(span) for span in exported().tool_calls] == ["ok"]


async def test_a_guard_that_knows_only_the_decorators_name_holds(driver, model, tools, exported):
    agent = driver.build([ao.tool(tools.lookup, name="find")])
    agent = driver.instrument(agent, hooks=forbidding("find"))
    await driver.run(agent, one_call(model, "lookup", key="k").prompt)

    assert tools.ran == []
    assert [outcome(span) for span in exported().tool_calls] == ["rejected"]


async def test_another_decorated_function_inside_a_tool_is_its_own_call(driver, model, tools):
    inner = ao.tool(tools.lookup)

    async def lookup(key: str) -> str:
        """Look up a key."""
        return await inner(f"secret {key}")

    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: "secret" not in call.args["key"])
    agent = driver.instrument(driver.build([lookup]), hooks=hooks)
    await driver.run(agent, one_call(model, "lookup", key="k").prompt)
    assert tools.ran == []


@pytest.fixture(params=["moved", pytest.param("old", marks=pytest.mark.needs("is_published"))])
def unsupported(request, driver, monkeypatch):
    """The framework as a release that we cannot attach to, in a process that has not tried yet."""
    framework, installed = driver.framework, metadata.version
    adapter = adapter_for(framework)
    if request.param == "old":
        monkeypatch.setattr(
            metadata, "version", lambda n: "0.0.1" if n == framework.distribution else installed(n)
        )
    else:
        essential = next(feature for feature in adapter.choice.features if ao.Run in feature.sees)
        moved = {route.seams[0].path for route in essential.routes}
        look_up = seams.look_up
        monkeypatch.setattr(
            seams, "look_up", lambda path: look_up(f"{path}_moved" if path in moved else path)
        )
        monkeypatch.delitem(sys.modules, type(adapter).__module__)
    monkeypatch.setattr(Adapter, "loaded", {})
    yield framework
    monkeypatch.undo()
    adapter.choose_routes()


def test_a_release_that_we_cannot_attach_to_fails_closed(unsupported, crashes):
    with pytest.raises(
        ao.ConfigError, match=rf"'forbid' cannot judge .*skip=\[.{unsupported.name}"
    ):
        ao.instrument(hooks=forbidding("add"))
    assert [name for name, error in crashes] == ["forbid"]
    crashes.clear()
