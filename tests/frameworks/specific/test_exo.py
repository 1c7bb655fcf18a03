"""Exo's swarms and retries. Tests of what the stand-in lacks exist only beside the real thing."""

import os
import subprocess
import sys

import pytest

import agent_otel as ao
from tests.frameworks.drivers.exo import PACKAGE, exo
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support import model_formats
from tests.support.model_script import Call, Fail, Say, Use

IS_REAL = not hasattr(exo, "IS_STAND_IN")


def test_the_unrelated_package_called_exo_is_not_even_imported(tmp_path):
    (tmp_path / "exo.py").write_text("raise SystemExit('imported')")
    (tmp_path / "orbiter").mkdir()
    (tmp_path / "orbiter" / "__init__.py").write_text("raise SystemExit('imported')")
    check = (
        "import sys; from agent_otel.adapters.frameworks import EXO; import agent_otel\n"
        "sys.path[:] = [sys.argv[1], *(p for p in sys.path if not p.endswith('/src'))]\n"
        "agent_otel.instrument(); assert not EXO.is_installed()\n"
        "open(sys.argv[1] + '/orbiter/swarm.py', 'w').close()\n"
        "import importlib; importlib.invalidate_caches()\n"
        "assert EXO.marked_packages() == ['orbiter']"
    )
    subprocess.run([sys.executable, "-c", check, tmp_path], check=True, env=os.environ)


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_a_swarm_is_one_trace(driver, model, tools, exported, how):
    second = one_call(model, "add", a=1, b=2)
    first = model.script(Say(second.prompt))
    swarm = exo.Swarm(agents=[driver.build(), driver.build(tools.all, name="helper")])
    swarm.name = "team"
    hooks, answers = ao.Hooks(), []
    hooks.on_end(ao.Run, "team")(lambda run: answers.append(run.text))
    await getattr(driver, how)(ao.instrument(swarm, hooks=hooks), first.prompt)

    seen = exported()
    assert answers == [ANSWER]
    assert len(seen.runs) == 3
    assert seen.run_of(seen.run("worker")) is seen.run_of(seen.run("helper")) is seen.run("team")
    assert {outcome(span) for span in seen.runs} == {"ok"}
    assert seen.span_tokens() == first.total + second.total


async def test_a_hooks_refusal_does_not_repeat_a_paid_call(driver, model):
    hooks, script = ao.Hooks(), model.script(Say(ANSWER), Say(ANSWER))
    hooks.after(ao.ModelCall)(lambda call: False)
    agent = ao.instrument(driver.build(), hooks=hooks)
    with pytest.raises(ao.Reject):
        await exo.run(agent, script.prompt, provider=driver.provider, max_retries=3)

    assert len(script.requests) == 1


async def test_each_retry_is_a_model_call_in_the_same_step(driver, model, exported):
    hooks, steps = ao.Hooks(), []
    hooks.on_end(ao.Step)(steps.append)
    agent = ao.instrument(driver.build(), hooks=hooks)
    with pytest.raises(Exception, match="failed"):
        await agent.run(model.script(Fail()).prompt, provider=driver.provider, max_retries=2)

    assert [outcome(span) for span in exported().model_calls] == ["error", "error"]
    assert [step.outcome for step in steps] == ["error"]


async def test_arguments_that_are_not_json_are_a_failure(
    driver, model, tools, exported, monkeypatch
):
    def garbled(wire, call):
        return {"id": call.id, "type": "function", "function": {"name": "add", "arguments": "{a"}}

    monkeypatch.setattr(model_formats.ChatCompletions, "_call", garbled)
    script = one_call(model, "add")
    try:
        await driver.run(ao.instrument(driver.build(tools.all)), script.prompt)
    except Exception:
        assert PACKAGE == "orbiter"  # It ends the run over them.

    assert exported().tool("add").attributes["error.type"] == "InvalidArguments"


async def test_around_can_replace_a_streamed_response(driver, model, tools):
    hooks = ao.Hooks()

    @hooks.around(ao.ModelCall)
    async def redirect(call, proceed):
        await proceed()
        return driver.replace_text(call.output, "colour", "shape")

    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    assert await driver.stream(agent, one_call(model, "lookup", key="colour").prompt) == ANSWER
    assert tools.ran == [("lookup", "shape")]


async def test_a_stream_given_no_provider_is_counted(driver, model, exported, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", driver.client_options()["base_url"])
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    script = model.script(Say(ANSWER))
    events = [event async for event in exo.run.stream(ao.instrument(driver.build()), script.prompt)]

    assert "".join(event.text for event in events if event.type == "text") == ANSWER
    assert exported().span_tokens() == script.total


async def test_rewriting_a_steps_output_fails_closed(driver, model, crashes):
    hooks = ao.Hooks()

    @hooks.after(ao.Step)
    def rewrite(step):
        step.output = "another answer"

    agent = ao.instrument(driver.build(), hooks=hooks)
    with pytest.raises(ao.HookError, match="rewrite the model call's output instead"):
        await driver.run(agent, model.script(Say(ANSWER)).prompt)
    crashes.clear()


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_planning_is_a_plan_that_a_gate_can_reject(driver, model, exported, how):
    hooks, script = ao.Hooks(), model.script(Say("first, think"), Say(ANSWER))
    hooks.after(ao.Plan)(lambda plan: "think" not in plan.text)
    agent = ao.instrument(driver.build(planning_enabled=True), hooks=hooks)
    with pytest.raises(ao.Reject):
        await getattr(driver, how)(agent, script.prompt)

    seen = exported()
    assert [outcome(span) for span in (*seen.plans, seen.run())] == ["rejected", "rejected"]
    assert seen.plans[0] in seen.ancestors(seen.run("worker_planner"))
    assert seen.span_tokens() == script.total


RUNNER = f"{PACKAGE}.runner:call_runner"
PLANNER = f"{PACKAGE}.runner:prepare_planned_execution"


@pytest.fixture
def planning(driver, model, tools):
    """An agent whose planner asks for a forbidden tool, and its script."""

    def build():
        hooks = ao.Hooks()
        hooks.before(ao.ToolCall, "add")(lambda call: False)
        script = model.script(Use(Call("add", a=1, b=2)), Say("first, think"), Say(ANSWER))
        return ao.instrument(driver.build(tools.all, planning_enabled=True), hooks=hooks), script

    return build


async def test_a_planner_outside_its_agents_run_is_guarded(
    driver, tools, exported, remove_seams, planning
):
    remove_seams({RUNNER})
    agent, script = planning()

    assert (await driver.run(agent, script.prompt), tools.ran) == (ANSWER, [])
    seen = exported()
    assert (len(seen.plans), seen.metric_tokens()) == (1, script.total)


async def test_a_planner_that_cannot_be_guarded_does_not_start(
    driver, tools, remove_seams, planning, crashes
):
    remove_seams({RUNNER, PLANNER})
    agent, script = planning()
    with pytest.raises(Exception, match="planner") as raised:
        await driver.run(agent, script.prompt)

    assert isinstance(raised.value.__cause__, ao.HookError)
    assert (script.requests, tools.ran) == ([], [])
    crashes.clear()


if IS_REAL:

    async def test_the_planner_of_a_groups_member_is_guarded(driver, tools, exported, planning):
        agent, script = planning()
        group = exo.SerialGroup(name="group", agents=[agent])
        result = await group.run(script.prompt, provider=driver.provider)

        assert (result.output, tools.ran) == (ANSWER, [])
        seen = exported()
        assert seen.run() in seen.ancestors(seen.plans[0])


if IS_REAL and PACKAGE == "exo":

    async def test_spawned_children_share_one_name(driver, model, tools, exported):
        children = [model.script(Say("one")), model.script(Say("two"))]
        script = one_call(model, "spawn_self", tasks=[child.prompt for child in children])
        await driver.run(ao.instrument(driver.build(allow_self_spawn=True)), script.prompt)

        assert exported().count("agent_otel.runs", gen_ai_agent_name="worker_spawn") == 2

    async def test_a_guard_holds_in_code_that_the_model_wrote(driver, model, tools, exported):
        from exo.ptc import PTC_TOOL_NAME

        hooks = ao.Hooks()
        hooks.before(ao.ToolCall, "add")(lambda call: False)
        code = "await default_api.lookup(key='colour')\nawait default_api.add(a=1, b=2)"
        script = one_call(model, PTC_TOOL_NAME, code=code)
        await driver.run(
            ao.instrument(driver.build(tools.all, ptc=True), hooks=hooks), script.prompt
        )

        seen = exported()
        assert tools.ran == [("lookup", "colour")]
        assert (outcome(seen.tool("lookup")), outcome(seen.tool("add"))) == ("ok", "rejected")

    async def test_a_rail_ends_the_run_as_it_does_without_us(driver, model, tools, exported):
        from exo.hooks import HookPoint
        from exo.rail import RailAbortError

        async def veto(**details):
            raise RailAbortError("rail")

        async def causes(agent):
            agent.hook_manager.add(HookPoint.PRE_TOOL_CALL, veto)
            with pytest.raises(Exception, match="Call runner failed") as raised:
                await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
            return repr(raised.value.__cause__)

        assert await causes(ao.instrument(driver.build(tools.all))) == await causes(
            driver.build(tools.all)
        )
        assert outcome(exported().tool("add")) == "rejected"
