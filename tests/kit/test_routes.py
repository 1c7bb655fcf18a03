"""Choosing routes by what a release has. The standard library stands in for the framework."""

import pytest

import agent_otel as ao
from agent_otel import kit
from agent_otel.kit import Capability, Feature, Route, Seam

FRAMEWORK = kit.Framework(name="toy", title="Toy", adapter=__name__, targets="", packages=("toy",))
PRESENT, MISSING = "json:loads", "json:_gone"


class Agent:
    pass


@pytest.fixture
def load(monkeypatch, capture):
    monkeypatch.setattr(kit.Adapter, "loaded", {})

    def load(*features):
        methods = {"accepts": lambda self, target: True, "features": lambda self: features}
        return type("Toy", (kit.Adapter,), methods)(FRAMEWORK, type("Run", (kit.ActiveRun,), {}))

    yield load
    capture.hook_errors.clear()


def use_tool(adapter, hooks):
    active = adapter.begin_run(adapter.instrument(Agent(), hooks, None), "toy")
    call = ao.ToolCall("add", {"a": 1})
    return active.call_sync(active.run, lambda run: active.call_sync(call, lambda op: op.args))


def rewriting():
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, name="rewrite")(lambda call: call.args.update(a=2))
    return hooks


def test_the_first_route_with_all_its_seams_and_parameters_is_chosen(load, caplog):
    routes = [
        Route([Seam(PRESENT), Seam(MISSING)]),
        Route([Seam(PRESENT, parameters=("gone",))]),
        Route([Seam(PRESENT, parameters=("s",))]),
        Route(),
    ]
    load(Feature("tool calls", routes))
    assert [route.is_chosen for route in routes] == [False, False, True, False]
    assert caplog.text == ""


@pytest.mark.parametrize(
    "feature",
    [
        Feature("rewrites", [Route([Seam(MISSING)])], gives=(Capability.REWRITE_ARGS,)),
        Feature("calls", [Route([Seam(MISSING)]), Route(lacks={Capability.REWRITE_ARGS: "no"})]),
    ],
    ids=["lost detail", "lesser route"],
)
def test_only_a_hook_that_needs_what_is_lost_fails(load, feature, caplog):
    adapter = load(feature)
    assert caplog.text.count(MISSING) == 1
    assert use_tool(adapter, None) == {"a": 1}
    with pytest.raises(ao.HookError, match="'rewrite' cannot rewrite args"):
        use_tool(adapter, rewriting())


def test_a_guard_of_calls_that_cannot_be_seen_refuses_the_run(load):
    adapter = load(Feature("tool calls", [Route([Seam(MISSING)])], sees=(ao.ToolCall,)))
    assert use_tool(adapter, None) == {"a": 1}
    with pytest.raises(ao.HookError, match=f"'rewrite' cannot judge tool calls .*{MISSING}"):
        use_tool(adapter, rewriting())


def test_a_release_whose_runs_cannot_be_seen_is_not_attached(load):
    with pytest.raises(ao.ConfigError, match=MISSING):
        load(Feature("runs", [Route([Seam(MISSING)])], sees=(ao.Run,)))


def test_a_feature_that_the_release_has_no_use_for_is_no_loss(load, caplog):
    adapter = load(Feature("voice", [Route([Seam(MISSING)])], sees=(ao.Run,), only_if="json:Voice"))
    assert use_tool(adapter, rewriting()) == {"a": 2}
    assert caplog.text == ""
