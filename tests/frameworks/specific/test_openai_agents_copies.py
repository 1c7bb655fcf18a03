"""However an agent is copied, the copy keeps its guards."""

import copy
import dataclasses
import pickle
import threading

import cloudpickle
import pytest
from agents import Agent

import agent_otel as ao
from tests.frameworks.tools import one_call


def forbidding(judge=lambda call: False):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "add", name="forbid")(judge)
    return hooks


def as_in_a_new_process(agent, pickler):
    data = pickler.dumps(agent)
    ao.uninstrument(agent)
    return pickler.loads(data)


@dataclasses.dataclass
class Specialist(Agent):
    field: str = "sums"


@pytest.mark.parametrize("kind", [Agent, Specialist])
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        dataclasses.replace,
        lambda agent: as_in_a_new_process(agent, pickle),
        lambda agent: as_in_a_new_process(agent, cloudpickle),
    ],
    ids=["copy", "deepcopy", "replace", "pickle", "cloudpickle"],
)
async def test_a_copy_keeps_its_guards(driver, model, tools, exported, duplicate, kind):
    built = driver.build(tools.all)
    copied = duplicate(ao.instrument(kind("worker"), hooks=forbidding()))
    agent = dataclasses.replace(copied, instructions="Add.", model=built.model, tools=built.tools)
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    assert (tools.ran, len(exported().runs)) == ([], 1)

    await driver.run(built, one_call(model, "add", a=1, b=2).prompt)
    assert len(tools.ran) == 1


def allow(call):
    call.attributes["judged"] = call.attributes.get("judged", 0) + 1


async def test_hooks_given_again_after_pickling_judge_once(driver, model, tools, exported):
    built = driver.build(tools.all)
    loaded = pickle.loads(pickle.dumps(ao.instrument(Agent("worker"), hooks=forbidding(allow))))
    loaded.model, loaded.tools = built.model, built.tools
    agent = ao.instrument(loaded, hooks=forbidding(allow))
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    assert exported().tool("add").attributes["judged"] == 1


async def test_a_guard_that_cannot_be_pickled_fails_closed(driver, model, tools, crashes):
    built, lock = driver.build(tools.all), threading.Lock()
    hooks = forbidding(lambda call: lock.locked())
    loaded = pickle.loads(pickle.dumps(ao.instrument(Agent("worker"), hooks=hooks)))
    loaded.model, loaded.tools = built.model, built.tools
    with pytest.raises(ao.HookError, match="'forbid' could not be pickled"):
        await driver.run(loaded, one_call(model, "add", a=1, b=2).prompt)
    crashes.clear()

    await driver.run(ao.instrument(loaded, hooks=hooks), one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []
