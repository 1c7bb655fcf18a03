"""Agents in Temporal workflows, on the real server, with no sandbox configuration."""

import asyncio
import collections
import importlib
import json
import os
import subprocess
import sys
import textwrap
import threading

import pytest

import agent_otel as ao
from tests.frameworks.durable import temporal
from tests.frameworks.exported import Snapshot
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Hang, Say, Use
from tests.support.otlp_receiver import OtlpReceiver

pytestmark = pytest.mark.needs("temporal_app")


@pytest.fixture(scope="module")
def address():
    with temporal.dev_server() as address:
        yield address


@pytest.fixture
def app(driver):
    app = importlib.import_module(driver.temporal_app)
    app.ran.clear()
    yield app
    for agent in (app.agent, *app.team.values()):
        ao.uninstrument(agent)


@pytest.fixture
def operations(pipeline):
    """Replaces the check that what starts has ended, which a worker's shutdown may prevent."""

    class Unchecked:
        async def all_ended(self):
            pass

    yield Unchecked()
    ao.hooks.clear()


@pytest.fixture
def execute(address, app, model):
    return lambda script, **options: temporal.execute(
        address, app, model.url, script.prompt, **options
    )


@pytest.fixture
def hooks():
    return ao.Hooks()


def two_calls(model):
    return model.script(Use(Call("add", a=1, b=2)), Use(Call("add", a=13, b=4)), Say(ANSWER))


def refuse_13(call):
    if call.args["a"] == 13:
        raise ao.Reject("unlucky")


async def failure_of(execution):
    from temporalio.client import WorkflowFailureError

    with pytest.raises(WorkflowFailureError) as raised:
        await execution
    return raised.value.cause


@pytest.mark.parametrize("cache", [0, 10])
@pytest.mark.parametrize("given_to", ["agent", "all agents", "process"])
async def test_a_guard_holds_and_each_call_counts_once(
    app, execute, model, exported, hooks, given_to, cache
):
    heard = collections.Counter()
    hooks.before(ao.ToolCall, "add")(refuse_13)
    hooks.on_start()(lambda op: heard.update([("start", op.id)]))
    hooks.on_end()(lambda op: heard.update([("end", op.id)]))
    if given_to == "process":
        ao.hooks.add(hooks)
    ao.instrument(
        app.agent if given_to == "agent" else None, hooks=None if given_to == "process" else hooks
    )
    script = two_calls(model)
    assert await execute(script, cache=cache) == ANSWER

    assert app.ran == [("add", 1, 2)]
    assert script.told("unlucky")
    ids = {id for _, id in heard}
    assert len(ids) == 1 + 3 + 3 + 2
    assert heard == {(moment, id): 1 for moment in ("start", "end") for id in ids}
    seen = exported()
    assert [len(seen.runs), len(seen.model_calls), len(seen.tool_calls)] == [1, 3, 2]
    assert all(seen.run_of(call) is seen.run() for call in seen.model_calls + seen.tool_calls)
    assert len(seen.traces) == 1
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert seen.count("agent_otel.runs") == seen.count("agent_otel.runs", outcome="ok") == 1
    assert seen.count("agent_otel.tool.rejections") == 1
    assert seen.gauge("agent_otel.runs.active") == 0
    logged = collections.Counter(record.event_name for record in seen.logs)
    assert logged["agent_otel.step"] == 3
    assert logged["agent_otel.run.start"] == 1


async def test_a_clients_own_guard_holds_in_an_activity_whose_call_counts_once(
    app, execute, model, exported, hooks
):
    by_client, by_process = [], []
    hooks.before(ao.ModelCall)(by_client.append)
    ao.hooks.before(ao.ModelCall)(by_process.append)
    ao.instrument(app.agent)
    ao.instrument(app.client, hooks=hooks)
    script = two_calls(model)
    try:
        await execute(script)
    finally:
        ao.uninstrument(app.client)

    seen = exported()
    assert len(by_client) == len({call.id for call in by_process}) == len(seen.model_calls) == 3
    assert seen.span_tokens() == seen.metric_tokens() == script.total


async def test_a_replay_repeats_no_event_or_hook_error(
    app, execute, model, exported, hooks, crashes
):
    events = []
    hooks.before(ao.ToolCall)(lambda call: ao.emit("judged"))
    hooks.before(ao.ToolCall, on_error="log")(lambda call: 1 / 0)
    hooks.on_event("judged")(events.append)
    ao.instrument(app.agent, hooks=hooks)
    await execute(one_call(model, "add", a=1, b=2))
    assert len(events) == exported().count("agent_otel.hook.errors") == 1
    crashes.clear()


async def test_an_agent_that_is_no_global_is_known_by_its_name(app, execute, model, hooks):
    hooks.before(ao.ToolCall)(refuse_13)
    ao.instrument(app.team["listed"], hooks=hooks)
    await execute(two_calls(model), workflow=app.AskListed)
    assert app.ran == [("add", 1, 2)]


@pytest.mark.needs("chat_model", reason="only Pydantic AI has these two ways")
@pytest.mark.parametrize("name", ["streamed", "wrapped"])
async def test_other_ways_of_running_are_guarded_and_counted(
    address, app, model, hooks, exported, name
):
    hooks.before(ao.ToolCall)(refuse_13)
    ao.instrument(app.team[name], hooks=hooks)
    ao.instrument()  # So that the activities' requests are seen too.
    script = two_calls(model)
    await temporal.execute(address, app, model.url, f"{name} {script.prompt}", workflow=app.AskAny)
    assert app.ran == [("add", 1, 2)]
    assert exported().metric_tokens() == script.total


@pytest.mark.needs("build_with_handoff")  # Only the OpenAI Agents SDK has `clone`.
async def test_a_clone_made_in_the_workflow_keeps_the_guards(app, execute, model, hooks):
    hooks.before(ao.ToolCall)(refuse_13)
    ao.instrument(app.agent, hooks=hooks)
    await execute(two_calls(model), workflow=app.AskClone)
    assert app.ran == [("add", 1, 2)]


async def test_another_agents_guards_do_not_apply(app, execute, model, hooks):
    hooks.before(ao.ToolCall)(refuse_13)
    namesake = ao.instrument(app.build("worker"), hooks=hooks)
    await execute(two_calls(model))
    ao.uninstrument(namesake)
    assert len(app.ran) == 2


async def test_a_guard_that_selects_the_agent_object_holds(app, execute, model):
    ao.hooks.before(ao.ToolCall, instance=app.agent)(refuse_13)
    ao.instrument()
    await execute(two_calls(model))
    assert app.ran == [("add", 1, 2)]


async def test_a_guard_holds_without_the_sandbox(app, execute, model, hooks, exported):
    from temporalio.worker import UnsandboxedWorkflowRunner

    hooks.before(ao.ToolCall)(refuse_13)
    ao.instrument(app.agent, hooks=hooks)
    script = two_calls(model)
    await execute(script, workflow_runner=UnsandboxedWorkflowRunner())
    assert app.ran == [("add", 1, 2)]
    assert exported().metric_tokens() == script.total


async def test_rewrites_hold_across_replays(app, execute, model, hooks):
    hooks.before(ao.ToolCall)(lambda call: call.args.update(b=100))
    hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", "withheld"))
    ao.instrument(app.agent, hooks=hooks)
    script = two_calls(model)
    await execute(script)
    assert app.ran == [("add", 1, 100), ("add", 13, 100)]
    assert script.told("withheld")
    assert not script.told("the sum is")


@pytest.mark.parametrize("limit", [{"tokens": 300}, {"cost": 0.00005}, {"steps": 2}], ids=str)
async def test_a_budget_adds_up_across_replays(app, execute, model, exported, limit):
    ao.instrument(app.agent, hooks=ao.policies.budget(**limit))
    script = endless(model)
    assert "over budget" in str(await failure_of(execute(script)))
    assert len(script.served) == 2
    assert exported().count("agent_otel.run.stops") == 1


async def test_time_is_the_workflows_own(app, execute, model, exported, hooks):
    # The first step opens in the run's own workflow task, so no time has passed by then.
    ao.instrument(app.agent, hooks=[hooks, ao.policies.budget(seconds=1)])
    script = model.script(Hang(), Say(ANSWER))
    hooks.after(ao.Step)(lambda step: False)  # So that it takes another step.
    execution = asyncio.ensure_future(failure_of(execute(script)))
    await until(lambda: script.hanging.is_set() or execution.done(), timeout=100)
    await asyncio.sleep(1.5)
    script.release()
    assert "over budget" in str(await execution)
    [call] = exported().model_calls
    assert call.end_ns - call.start_ns > 1.5e9


@pytest.mark.parametrize("kind", [ao.Run, ao.ModelCall, ao.ToolCall])
async def test_a_guards_crash_fails_the_workflow(app, execute, model, hooks, crashes, kind):
    hooks.before(kind)(lambda op: 1 / 0)
    ao.instrument(app.agent, hooks=hooks)
    assert "division by zero" in str(await failure_of(execute(two_calls(model))))
    assert app.ran == []
    crashes.clear()


async def test_policies_that_wait_fail_closed(app, execute, model, crashes):
    asked = []
    ao.instrument(app.agent, hooks=ao.policies.approval("add", ask=asked.append))
    script = one_call(model, "add", a=1, b=2)
    assert await execute(script) == ANSWER
    assert script.told("Temporal workflow")

    ao.instrument(app.team["listed"], hooks=ao.policies.rate_limit("add", 1))
    failure = await failure_of(execute(two_calls(model), workflow=app.AskListed))
    assert "Temporal workflow" in str(failure)
    assert app.ran == asked == []
    crashes.clear()


async def test_watchers_may_do_what_a_workflow_may_not(app, execute, model, hooks, tmp_path):
    slept = []

    @hooks.on_end(ao.ToolCall)
    async def sleep(call):
        await asyncio.sleep(0.01)
        slept.append(call.name)

    @hooks.on_end(ao.ToolCall)
    def write(call):
        with open(tmp_path / "log", "a") as file:
            file.write(call.name)

    ao.instrument(app.agent, hooks=hooks)
    await execute(one_call(model, "add", a=1, b=2))
    await until(lambda: slept)
    assert slept == [(tmp_path / "log").read_text()] == ["add"]


async def test_a_watcher_may_finish_while_the_workflow_is_busy(
    app, execute, model, hooks, pipeline
):
    began, finished = threading.Event(), threading.Event()

    @hooks.on_start(ao.Run)
    async def watch(run):
        began.wait(60)
        asyncio.get_running_loop().call_later(0.05, finished.set)

    @hooks.before(ao.Run)
    def wait(run):
        began.set()
        finished.wait(60)

    ao.instrument(app.agent, hooks=hooks)
    await execute(model.script(Say(ANSWER)))
    assert pipeline().run()  # It flushes, which waits for the watcher.


async def test_a_sub_agent_is_guarded(app, execute, model, hooks, driver):
    hooks.before(ao.ToolCall, "add")(refuse_13)
    ao.instrument(app.agent, hooks=hooks)
    if hasattr(driver, "build_with_handoff"):
        turns = two_calls(model).turns
        script = model.script(Use(Call("transfer_to_helper")), *turns)
    else:
        script = one_call(model, "delegate", input=two_calls(model).prompt)
    assert await execute(script) == ANSWER
    assert app.ran == [("add", 1, 2)]


PROGRAM = """
{imports}
import asyncio, json, sys
from temporalio import workflow
import {app} as app

heard = []

def guards():
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 13)
    hooks.add(ao.policies.budget(cost=1))
    return hooks

{on_import}

@workflow.defn
class Ask:
    __pydantic_ai_agents__ = [app.agent]

    @workflow.run
    async def run(self, prompt: str) -> str:
        return await app.ask({agent}, prompt)

if __name__ == "__main__":
    from tests.frameworks.durable.temporal import execute

    ao.setup()
    ao.hooks.on_end(ao.ToolCall)(lambda call: heard.append("main"))
    address, url, prompt = sys.argv[1:]
    answer = asyncio.run(execute(address, app, url, prompt, workflow=Ask))
    print(json.dumps([answer, app.ran, sorted(heard)]))
"""
PLAIN = "import agent_otel as ao"
PASSED = """
    from temporalio import workflow
    with workflow.unsafe.imports_passed_through():
        import agent_otel as ao
"""
ON_IMPORT = """
    ao.setup(redact=lambda text: text)
    ao.hooks.on_end(ao.ToolCall)(lambda call: print("process"))
    hooks = guards()
    hooks.on_end(ao.ToolCall)(lambda call: print("agent"))
    ao.instrument(app.agent, hooks=hooks)
"""
IN_WORKFLOW = "ao.instrument(app.agent, hooks=guards())"


@pytest.fixture
def receiver():
    with OtlpReceiver() as receiver:
        yield receiver


def run_program(source, address, driver, receiver, script):
    program = driver.folder / "program.py"
    program.write_text(source)
    done = subprocess.run(
        [sys.executable, program, address, driver.model.url, script.prompt],
        env={**os.environ, **receiver.variables, "PYTHONPATH": str(temporal.INSTALL[0].parents[1])},
        capture_output=True,
        text=True,
        timeout=250,
    )
    assert done.returncode == 0, done.stderr
    assert "agent-otel:" not in done.stderr
    return done


@pytest.mark.parametrize(
    ("imports", "on_import", "agent"),
    [(PLAIN, ON_IMPORT, "app.agent"), (PLAIN, "", IN_WORKFLOW), (PASSED, "", IN_WORKFLOW)],
    ids=["on import", "in the workflow", "in the workflow, passed through"],
)
def test_the_workflows_own_file_may_use_us(
    address, driver, model, receiver, imports, on_import, agent
):
    parts = {"imports": textwrap.dedent(imports), "on_import": textwrap.dedent(on_import)}
    source = PROGRAM.format(app=driver.temporal_app, agent=agent, **parts)
    script = two_calls(model)
    done = run_program(source, address, driver, receiver, script)
    *printed, result = done.stdout.splitlines()
    assert json.loads(result) == [ANSWER, [["add", 1, 2]], ["main", "main"]]
    assert printed == (["process", "agent"] * 2 if on_import else [])
    assert "setup() was called before" not in done.stderr
    seen = Snapshot(receiver, [])
    assert [len(seen.runs), len(seen.model_calls), len(seen.tool_calls)] == [1, 3, 2]
    assert seen.span_tokens() == script.total


OWN_LOOP = """
import agent_otel as ao
import asyncio, sys
from datetime import timedelta
from temporalio import activity, workflow

@activity.defn
async def ask(prompt: str) -> dict:
    import openai

    async with openai.AsyncOpenAI(base_url=sys.argv[2], api_key="unused") as client:
        messages = [{"role": "user", "content": prompt}]
        return (await client.chat.completions.create(model="m", messages=messages)).usage.to_dict()

ACTIVITIES, plugins = [ask], lambda url: []

@workflow.defn
class Ask:
    @workflow.run
    async def run(self, prompt: str) -> None:
        with workflow.unsafe.imports_passed_through():
            import openai  # Its first import is in the sandbox.

        options = {"start_to_close_timeout": timedelta(seconds=100)}
        async with ao.ModelCall("in the workflow") as call:
            call.record({"usage": await workflow.execute_activity(ask, prompt, **options)})
        await workflow.execute_activity(ask, prompt, **options)

if __name__ == "__main__":
    from tests.frameworks.durable.temporal import execute

    ao.setup()
    ao.instrument(skip=["pydantic_ai", "openai_agents"])
    assert "openai" not in sys.modules
    address, url, prompt = sys.argv[1:]
    asyncio.run(execute(address, sys.modules[__name__], url, prompt, cache=10))
"""


@pytest.mark.needs("chat_model", reason="it uses no framework, so one environment is enough")
def test_an_activitys_request_counts_unless_the_workflow_reports_it(
    address, driver, model, receiver
):
    script = model.script(Say("one"), Say("two"))
    run_program(OWN_LOOP, address, driver, receiver, script)

    seen = Snapshot(receiver, [])
    assert [span.name for span in seen.model_calls] == ["chat in the workflow", "chat m"]
    assert seen.span_tokens() == script.total
