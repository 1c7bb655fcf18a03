"""Ways of running that each route sees differently. This file also runs on older releases."""

import asyncio
import contextvars
import gc
import weakref
from collections import Counter
from contextlib import nullcontext
from importlib.util import find_spec

import anyio
import pytest
from pydantic_ai import Agent, FunctionToolset, RunContext, TextOutput
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.wrapper import WrapperModel

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Say, Use

CAPABILITY = "pydantic_ai.capabilities:AbstractCapability"


@pytest.fixture(autouse=True, params=["", "get_wrapper_model", "wrap_run"])
def route(request, remove_seams):
    remove_seams({f"{CAPABILITY}.{request.param}"})


@pytest.fixture
def hooks():
    return ao.Hooks()


async def test_an_overriding_model_is_counted_once(driver, model, tools, exported):
    class Mine(WrapperModel):
        async def request(self, *args, **kwargs):
            return await self.wrapped.request(*args, **kwargs)

    agent, script = ao.instrument(driver.build(tools.all)), workload(model)
    with agent.override(model=Mine(driver.chat_model())):
        await driver.run(agent, script.prompt)
    assert exported().metric_tokens() == script.total
    assert len(exported().model_calls) == 3


async def test_a_sub_agent_may_borrow_the_runs_model(driver, model, exported):
    inner = model.script(Say("from the helper"))

    async def delegate(ctx: RunContext) -> str:
        """Ask the helper."""
        return (await Agent(name="helper").run(inner.prompt, model=ctx.model)).output

    script = one_call(model, "delegate")
    await driver.run(ao.instrument(driver.build([delegate])), script.prompt)
    assert exported().metric_tokens().input == script.total.input + inner.total.input


async def test_a_guard_may_ask_a_model_itself(driver, model, hooks):
    verdicts = model.script(Say("fine"))

    @hooks.before(ao.ModelCall)
    async def ask(call):
        await model_request(driver.chat_model(), [ModelRequest.user_text_prompt(verdicts.prompt)])

    agent = ao.instrument(driver.build(), hooks=hooks)
    assert await driver.run(agent, model.script(Say(ANSWER)).prompt) == ANSWER
    assert len(verdicts.requests) == 1


def falling_back(driver, **options):
    def down(messages, info):
        raise ModelAPIError("first", "down")

    async def down_streamed(messages, info):
        yield down(messages, info)

    first = FunctionModel(down, stream_function=down_streamed)
    return Agent(FallbackModel(first, driver.chat_model(), **options), name="worker")


def test_each_model_of_a_fallback_is_a_call_in_one_step(driver, model, exported, run_agent):
    steps = []
    ao.hooks.on_end(ao.Step)(steps.append)
    script = model.script(Say(ANSWER))
    assert run_agent(ao.instrument(falling_back(driver)), script.prompt) == ANSWER

    assert sorted(map(outcome, exported().model_calls)) == ["error", "ok"]
    assert (exported().metric_tokens(), len(steps)) == (script.total, 1)


def test_each_model_of_a_fallback_gets_a_steps_rewritten_messages(driver, model, hooks, run_agent):
    script = model.script(Say(ANSWER))
    rewritten = [ModelRequest.user_text_prompt(script.prompt)]
    hooks.before(ao.Step)(lambda step: setattr(step, "messages", rewritten))
    agent = ao.instrument(falling_back(driver), hooks=hooks)
    assert run_agent(agent, f"{script.prompt} a secret") == ANSWER
    assert not script.told("a secret")


def test_a_rejected_step_is_no_reason_to_fall_back(driver, model, hooks, run_agent):
    script = model.script(Say(ANSWER))
    hooks.before(ao.Step)(lambda step: False)
    agent = ao.instrument(falling_back(driver, fallback_on=(Exception,)), hooks=hooks)
    with pytest.raises(ao.Reject):
        run_agent(agent, script.prompt)
    assert not script.requests


@pytest.mark.parametrize("signal", [ao.Reject, ao.Stop])
@pytest.mark.parametrize("phase", ["before", "after"])
def test_a_refused_model_call_is_no_reason_to_fall_back(
    driver, model, hooks, run_agent, phase, signal
):
    script, verdicts = model.script(Say("one"), Say("two")), [signal("no")]
    getattr(hooks, phase)(ao.ModelCall)(lambda call: verdicts.pop() if verdicts else None)
    chain = FallbackModel(driver.chat_model(), driver.chat_model(), fallback_on=(Exception,))
    with pytest.raises(signal):
        run_agent(ao.instrument(Agent(chain, name="worker"), hooks=hooks), script.prompt)
    assert len(script.requests) == (phase == "after")


def test_a_history_processor_may_ask_a_model_itself(
    driver, model, tools, hooks, exported, run_agent
):
    async def summarise(messages):
        prompt = model.script(Say("a summary")).prompt
        await model_request(driver.chat_model(), [ModelRequest.user_text_prompt(prompt)])
        return messages

    if find_spec("pydantic_ai.capabilities"):
        from pydantic_ai.capabilities import ProcessHistory

        agent = driver.build(tools.all, capabilities=[ProcessHistory(summarise)])
    else:
        agent = driver.build(tools.all, history_processors=[summarise])
    script, judged = one_call(model, "add", a=1, b=2), []
    hooks.before(ao.Step)(lambda step: judged.append(str(step.messages)))
    run_agent(ao.instrument(agent, hooks=hooks), script.prompt)

    assert sum(script.prompt in messages for messages in judged) == 2
    assert [outcome(span) for span in exported().tool_calls] == ["ok"]


async def test_the_app_may_call_a_toolset_with_no_context(driver):
    class Mine(FunctionToolset):
        async def call_tool(self, name, tool_args, ctx=None, tool=None):
            return name

    ao.instrument(driver.build())
    assert await Mine().call_tool("add", {}, None, None) == "add"
    assert await Mine().call_tool("add", {}) == "add"


async def test_a_worker_thread_keeps_nothing_of_the_run_that_started_it(
    driver, model, hooks, exported
):
    """A sync tool runs on one of anyio's threads, which then waits for later runs' tools."""
    guarded, runs = [], weakref.WeakSet()

    def look() -> str:
        """Call another tool."""
        return ao.ToolCall("inner").call(lambda call: "seen")

    ao.hooks.on_start(ao.Run)(runs.add)
    hooks.before(ao.ToolCall, "inner")(lambda call: guarded.append(call.run.name))
    for name, own in (("first", hooks), ("later", None)):
        agent = ao.instrument(driver.build([look], name=name), hooks=own)
        await driver.run(agent, one_call(model, "look").prompt)

    assert guarded == ["first"]
    assert sorted(Counter(span.trace_id for span in exported().tool_calls).values()) == [2, 2]
    await until(lambda: gc.collect() is not None and not runs, pause=0.2)
    assert await anyio.to_thread.run_sync(ao.current) is None


async def test_hooks_steer_a_run_that_is_iterated(driver, model, hooks):
    script = model.script(Say("a guess"), Say(ANSWER))
    hooks.before(ao.Run)(lambda run: setattr(run, "input", script.prompt))
    hooks.after(ao.Step)(lambda step: step.output == ANSWER)
    async with ao.instrument(driver.build(), hooks=hooks).iter("a secret") as run:
        async for _ in run:
            pass
    assert run.result.output == ANSWER
    assert not script.told("a secret")


async def test_leaving_an_iterated_run_cancels_it(driver, model, exported):
    async with ao.instrument(driver.build()).iter(model.script(Say(ANSWER)).prompt) as run:
        await anext(aiter(run))
    assert outcome(exported().run()) == "cancelled"


@pytest.mark.parametrize("is_text", [True, False])
async def test_a_guard_stops_an_output_function(driver, model, tools, exported, hooks, is_text):
    def refund(order: str) -> str:
        tools.ran.append(order)
        return "refunded"

    hooks.before(ao.ToolCall, "refund")(lambda call: call.args["order"] != "old")
    turns = [Say(o) if is_text else Use(Call("final_result", order=o)) for o in ("old", "new")]
    agent = driver.build(output_type=TextOutput(refund) if is_text else refund)
    await driver.run(ao.instrument(agent, hooks=hooks), model.script(*turns).prompt)

    assert tools.ran == ["new"]
    assert [outcome(span) for span in exported().tool_calls] == ["rejected", "ok"]


async def test_a_guard_holds_where_a_stream_is_read_in_another_context(driver, model, tools, hooks):
    def refund(order: str) -> str:
        tools.ran.append(order)
        return "refunded"

    hooks.before(ao.ToolCall)(lambda call: ao.Stop("enough"))
    agent = ao.instrument(driver.build(output_type=TextOutput(refund)), hooks=hooks)

    async def read():
        async with agent.run_stream(model.script(Say("old")).prompt) as result:
            await asyncio.create_task(result.get_output(), context=contextvars.Context())

    with pytest.raises(Exception, match=r"enough|retries|validation"):
        await read()
    assert tools.ran == []


async def test_its_own_spans_are_not_repeated(driver, model, tools, exported):
    script = one_call(model, "add", a=1, b=2)
    agent = Agent(InstrumentedModel(driver.chat_model()), name="worker", tools=[tools.add])
    await driver.run(ao.instrument(agent), script.prompt)

    seen = exported()
    assert {span.scope for span in seen.spans} == {"pydantic-ai"}
    assert seen.count("agent_otel.runs") == 1
    assert seen.metric_tokens() == script.total


def read_synchronously(agent, prompt):
    """A release that can close the stream would otherwise do so only when it is collected."""
    with asyncio.Runner():
        result = agent.run_stream_sync(prompt)
        with result if hasattr(result, "__enter__") else nullcontext():
            return result.get_output()


def test_a_stream_that_is_read_synchronously(driver, model, tools, exported):
    script = workload(model)
    assert read_synchronously(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER
    assert exported().metric_tokens() == script.total
    assert [outcome(span) for span in exported().runs + exported().model_calls] == ["ok"] * 4


def test_a_synchronous_stream_may_pause(driver, model, tools, exported):
    agent = ao.instrument(driver.build_with_approval([tools.add]))
    assert read_synchronously(agent, one_call(model, "add", a=1, b=2).prompt).approvals
    assert outcome(exported().run()) == "paused"
