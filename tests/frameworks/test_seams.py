"""Each seam is removed in turn. A private one takes only detail with it, and none takes a guard."""

import contextlib

import pytest

import agent_otel as ao
from agent_otel.kit.adapter import adapter_for
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload


def pytest_generate_tests(metafunc):
    choice = adapter_for(metafunc.config.driver_class.framework).choice
    in_use = {seam.path: seam.is_private for route in choice.routes for seam in route.seams}
    is_private = "private" in metafunc.function.__name__
    cases = [pytest.param({path}, id=path) for path in in_use if in_use[path] == is_private]
    if is_private:
        declared = (seam for f in choice.features for route in f.routes for seam in route.seams)
        everything = {seam.path for seam in declared if seam.is_private}
        cases.append(pytest.param(everything, id="all", marks=pytest.mark.short))
    metafunc.parametrize("paths", cases)


def forbidding(name):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, name, name="forbid")(lambda call: False)
    return hooks


async def test_without_a_private_seam_totals_are_exact_and_a_veto_works(
    driver, model, tools, exported, remove_seams, paths
):
    remove_seams(paths)
    script = workload(model)
    assert await driver.run(driver.instrument(driver.build(tools.all)), script.prompt) == ANSWER

    seen = exported()
    assert (len(seen.traces), [outcome(run) for run in seen.runs]) == (1, ["ok"])
    assert len(seen.model_calls) == len(driver.model_calls(script))
    for counted in (seen.span_tokens(), seen.metric_tokens()):
        used = driver.visible_tokens(script)
        assert (counted.input, counted.output) == (used.input, used.output)
    assert [outcome(seen.tool(name)) for name in ("add", "lookup")] == ["ok", "ok"]
    assert outcome(seen.tool("explode")) == "error"
    exported.forget()

    tools.ran.clear()
    guarded = driver.instrument(driver.build(tools.all), hooks=forbidding("add"))
    with contextlib.suppress(ao.Reject):  # Some public callbacks can refuse only by ending the run.
        await driver.run(guarded, one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == []
    assert outcome(exported().tool("add")) == "rejected"


async def test_without_a_public_seam_the_agent_runs_or_is_refused_and_no_guard_is_lost(
    driver, model, tools, crashes, remove_seams, paths
):
    try:
        remove_seams(paths)
    except ao.ConfigError as error:
        assert next(iter(paths)) in str(error)  # noqa: PT017
        return
    watched = driver.instrument(driver.build(tools.all))
    assert await driver.run(watched, one_call(model, "add", a=1, b=2).prompt) == ANSWER
    assert (tools.ran, crashes) == ([("add", 1, 2)], [])

    guarded = driver.instrument(driver.build(tools.all), hooks=forbidding("add"))
    with contextlib.suppress(ao.Reject, ao.HookError):
        await driver.run(guarded, one_call(model, "add", a=3, b=4).prompt)
    assert tools.ran == [("add", 1, 2)]
    assert all(isinstance(error, ao.HookError) for _, error in crashes)
    crashes.clear()
