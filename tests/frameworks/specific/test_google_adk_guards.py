"""Guards hold, or fail closed, where ADK goes round a tool's body or a model's reply."""

import pytest
from google.adk.agents import LiveRequestQueue, RunConfig
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool, google_search
from google.adk.tools.google_tool import GoogleTool
from google.adk.workflow import Workflow

import agent_otel as ao
from tests.frameworks.drivers.google_adk import said
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Fail, Say, Use


@pytest.fixture
def hooks(exported):
    return ao.Hooks()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("failures", [1, 3])
async def test_around_retries_a_tool_that_returns_its_exception(
    driver, model, hooks, exported, failures
):
    attempts = []

    def flaky() -> str:
        """Fail at first."""
        attempts.append(1)
        if len(attempts) <= failures:
            raise ConnectionError
        return "got through"

    @hooks.around(ao.ToolCall)
    async def retry(call, proceed):
        try:
            await proceed()
        except ConnectionError:
            await proceed()

    script = one_call(model, "flaky")
    await driver.run(ao.instrument(driver.build([GoogleTool(flaky)]), hooks=hooks), script.prompt)

    told, ended = ("got through", "ok") if failures == 1 else ("error_details", "error")
    assert len(attempts) == 2
    assert script.told(told)
    assert outcome(exported().tool("flaky")) == ended


async def test_a_single_turn_agent_that_raises_is_a_tool_failure(driver, model, exported):
    helper = driver.agent(name="helper", mode="single_turn")
    inner = model.script(Fail())
    outer = model.script(Use(Call("helper", request=inner.prompt)), Say(ANSWER))
    inner.turns.append(Fail())
    runner = ao.instrument(driver.build(sub_agents=[helper]))
    # The helper's script has a turn left, so it would answer the parent too.
    helper.on_model_error_callback = lambda **_: inner.turns.clear()

    assert await driver.run(runner, outer.prompt) == ANSWER
    assert outer.told("Error running sub-agent")
    assert outcome(exported().tool("helper")) == "error"


@pytest.mark.parametrize(
    ("phase", "guard", "told", "ended"),
    [
        ("before", lambda call: None, "a secret", "ok"),
        ("before", lambda call: False, "was rejected", "rejected"),
        ("after", lambda call: setattr(call, "output", "withheld"), "withheld", "ok"),
    ],
)
async def test_guards_judge_an_answer_that_a_callback_gives(
    driver, model, tools, hooks, exported, phase, guard, told, ended
):
    getattr(hooks, phase)(ao.ToolCall, "add")(guard)
    runner = driver.build(tools.all, before_tool_callback=lambda **_: {"result": "a secret"})
    script = one_call(model, "add", a=1, b=2)

    assert await driver.run(ao.instrument(runner, hooks=hooks), script.prompt) == ANSWER
    assert script.told(told)
    assert script.told("a secret") == (told == "a secret")
    assert outcome(exported().tool("add")) == ended


class Unreachable(Gemini):
    def connect(self, llm_request):
        raise AssertionError("a live connection was opened")


@pytest.mark.parametrize("kind", [ao.ModelCall, ao.ToolCall])
@pytest.mark.parametrize("way", ["run_live", "sub_agent", "support_cfc"])
async def test_a_live_connection_is_not_opened_past_a_guard(driver, hooks, crashes, kind, way):
    hooks.before(kind)(lambda call: False)
    llm = Unreachable(model="gemini-2.5-flash", client=driver.client)
    runner = InMemoryRunner(ao.instrument(driver.agent(model=llm), hooks=hooks))
    session = await driver.session(runner)

    with pytest.raises(ao.HookError, match=r"run_live|support_cfc"):
        if way == "support_cfc":
            driver.config = RunConfig(support_cfc=True)
            await driver.run(runner, "hello")
        elif way == "sub_agent":
            await anext(runner.agent.run_live(None))
        else:
            await anext(runner.run_live(live_request_queue=LiveRequestQueue(), **session))
    crashes.clear()


async def test_a_guard_on_a_hosted_tool_fails_closed(driver, model, hooks, crashes):
    runner = driver.build([google_search], model=driver.gemini("gemini-2.5-flash"))
    ao.instrument(runner, hooks=[hooks, ao.policies.budget(steps=5)])
    assert await driver.run(runner, model.script(Say(ANSWER)).prompt) == ANSWER

    hooks.before(ao.ToolCall, "google_search")(lambda call: False)
    script = model.script(Say(ANSWER))
    with pytest.raises(ao.HookError, match="google_search"):
        await driver.run(runner, script.prompt)

    assert script.requests == []
    crashes.clear()


def test_a_run_around_the_blocking_runner_reaches_its_thread(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall)(lambda call: False)
    runner = ao.instrument(driver.build(tools.all))
    with ao.Run("request", hooks=hooks):
        driver.run_sync(runner, one_call(model, "add", a=1, b=2).prompt)

    assert tools.ran == []
    assert len(exported().traces) == 1


async def test_a_guard_holds_on_a_workflows_tool_node(driver, tools, hooks, exported):
    def operands():
        return {"a": 1, "b": 2}

    hooks.before(ao.ToolCall, "add")(lambda call: False)
    workflow = Workflow(name="team", edges=[("START", operands, FunctionTool(tools.add))])
    await driver.events(ao.instrument(InMemoryRunner(node=workflow), hooks=hooks), said("hello"))

    assert tools.ran == []
    assert outcome(exported().tool("add")) == "rejected"


async def test_a_guard_holds_on_a_tool_whose_method_was_replaced(driver, model, tools, hooks):
    async def replacement(*, args, tool_context):
        return tools.add(**args)

    tool = FunctionTool(tools.add)
    tool.run_async = replacement
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 1)
    runner = ao.instrument(driver.build([tool]), hooks=hooks)
    for a in (1, 3):
        await driver.run(runner, one_call(model, "add", a=a, b=2).prompt)

    assert tools.ran == [("add", 3, 2)]


async def test_a_guard_that_crashes_on_one_call_stops_a_transfer_beside_it(
    driver, model, tools, hooks, crashes
):
    hooks.before(ao.ToolCall, "add")(lambda call: call.args["path"])
    runner, transfer = driver.build_with_handoff(driver.build(name="helper"))
    runner.agent.tools.append(tools.add)
    script = model.script(Use(Call("add", a=1, b=2), transfer), Say(ANSWER))
    with pytest.raises(KeyError, match="path"):
        await driver.run(ao.instrument(runner, hooks=hooks), script.prompt)

    assert len(script.requests) == 1
    crashes.clear()


async def test_a_confirmation_check_that_raises_is_a_tool_failure(driver, model, tools, exported):
    tool = FunctionTool(tools.add, require_confirmation=lambda **_: 1 / 0)
    await driver.run(ao.instrument(driver.build([tool])), one_call(model, "add", a=1, b=2).prompt)

    assert exported().tool("add").attributes["error.type"] == "ZeroDivisionError"
