import asyncio
import json

import pytest
from crewai import BaseLLM, PlanningConfig
from crewai.tools import tool

import agent_otel as ao
from tests.frameworks.drivers.crewai import crew_of
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, workload
from tests.frameworks.waiting import until
from tests.support.model_script import RESPONSE_MODEL, Call, Fail, Hang, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


def acting(name, **args):
    """How a model without function calling asks for a tool."""
    return Say(f"Thought: I need a tool.\nAction: {name}\nAction Input: {json.dumps(args)}")


@pytest.fixture
def without_function_calling(driver, monkeypatch):
    monkeypatch.setattr(type(driver.llm), "supports_function_calling", lambda llm: False)


KICKOFFS = {
    "kickoff": lambda crew, inputs: crew.kickoff(inputs),
    "akickoff": lambda crew, inputs: asyncio.run(crew.akickoff(inputs)),
    "kickoff_async": lambda crew, inputs: asyncio.run(crew.kickoff_async(inputs)),
    "kickoff_for_each": lambda crew, inputs: crew.kickoff_for_each([inputs])[0],
}


@pytest.mark.parametrize("kickoff", KICKOFFS.values(), ids=KICKOFFS)
def test_a_crew_is_a_run_around_its_agents(driver, model, tools, exported, kickoff):
    crew = ao.instrument(crew_of(driver.build(tools.all), driver.build(name="helper")))
    script = model.script(Use(Call("add", a=1, b=2)), Say("a draft"), Say(ANSWER))
    assert kickoff(crew, {"prompt": script.prompt}).raw == ANSWER

    seen = exported()
    assert seen.run_of(seen.run("worker")) is seen.run_of(seen.run("helper")) is seen.run("team")
    assert seen.run_of(seen.tool("add")) is seen.run("worker")
    assert [outcome(span) for span in seen.runs] == ["ok"] * 3
    assert seen.span_tokens() == seen.metric_tokens() == script.total


def test_a_streamed_crew_counts_once(driver, model, tools, exported):
    crew, script = ao.instrument(crew_of(driver.build(tools.all), stream=True)), workload(model)
    assert ANSWER in "".join(chunk.content for chunk in crew.kickoff({"prompt": script.prompt}))

    seen = exported()
    assert [outcome(span) for span in seen.runs] == ["ok"] * 2
    assert seen.span_tokens() == script.total
    assert seen.model_calls[-1].attributes["gen_ai.request.stream"]


async def test_kickoff_inside_an_event_loop_counts_once(driver, model, exported):
    result = await ao.instrument(driver.build()).kickoff(model.script(Say(ANSWER)).prompt)

    assert (result.raw, outcome(exported().run())) == (ANSWER, "ok")


async def test_cancelling_a_crew_ends_everything(driver, model, exported):
    crew, script = ao.instrument(crew_of(driver.build())), model.script(Hang())
    task = asyncio.create_task(crew.akickoff({"prompt": script.prompt}))
    await until(script.hanging.is_set)
    task.cancel()
    await asyncio.wait([task])

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["cancelled"] * 3


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_request_that_outlives_its_cancelled_run_is_counted(
    driver, model, exported, streamed
):
    agent = driver.build(llm=driver.new_llm(stream=streamed))
    crew, script = ao.instrument(crew_of(agent)), model.script(Hang())
    task = asyncio.create_task(crew.akickoff({"prompt": script.prompt}))
    await until(script.hanging.is_set)
    task.cancel()
    await asyncio.wait([task])
    script.release()
    await driver.join_threads()

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert seen.count("agent_otel.cost.usd", gen_ai_agent_name="worker") > 0
    assert seen.count("gen_ai.client.inference.duration") == len(seen.traces) == 1
    assert [span.attributes.get("agent_otel.remainder") for span in seen.model_calls] == [
        None,
        True,
    ]


def test_a_crew_goes_on_after_its_blocking_stream_is_closed(driver, model, exported):
    crew, script = ao.instrument(crew_of(driver.build(), stream=True)), model.script(Hang(ANSWER))
    stream = crew.kickoff({"prompt": script.prompt})
    chunks = iter(stream)
    next(chunks)
    script.release()
    stream.close()

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["ok"] * 3
    assert seen.span_tokens() == script.total


async def test_leaving_a_crews_stream_cancels_it_and_its_agent(driver, model, exported):
    crew, script = ao.instrument(crew_of(driver.build(), stream=True)), model.script(Hang(ANSWER))
    async with await crew.akickoff({"prompt": script.prompt}) as stream:
        await anext(aiter(stream))

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["cancelled"] * 3


def test_retries_of_a_task_are_one_run(driver, model, exported):
    crew, script = ao.instrument(crew_of(driver.build(max_retry_limit=2))), model.script(Fail())
    with pytest.raises(Exception, match="scripted model failed"):
        crew.kickoff({"prompt": script.prompt})

    seen = exported()
    assert [outcome(span) for span in seen.runs] == ["error"] * 2
    assert len(seen.model_calls) == len(script.requests) == 3


def test_a_budget_stops_the_crew_without_a_retry(driver, model, tools, exported):
    agent, script = driver.build(tools.all), endless(model)
    crew = ao.instrument(crew_of(agent), hooks=ao.policies.budget(steps=2))
    with pytest.raises(ao.Stop):
        crew.kickoff({"prompt": script.prompt})

    assert len(script.requests) == 2
    assert [outcome(span) for span in exported().runs] == ["stopped"] * 2


def test_a_guard_that_crashes_does_not_repeat_a_paid_call(driver, model, hooks, crashes):
    hooks.after(ao.ModelCall)(lambda call: {}["missing"])
    script = model.script(Say("one"), Say("two"), Say("three"))
    with pytest.raises(KeyError):
        ao.instrument(crew_of(driver.build()), hooks=hooks).kickoff({"prompt": script.prompt})

    assert len(script.requests) == 1
    crashes.clear()


def test_inputs_filled_into_a_role_are_not_exported(driver, model, exported):
    crew = ao.instrument(crew_of(driver.build(name="{topic} expert")))
    crew.kickoff({"prompt": model.script(Say(ANSWER)).prompt, "topic": "canary7c1f"})

    seen = exported()
    assert seen.run("{topic} expert")
    assert b"canary7c1f" not in seen.raw


@pytest.mark.usefixtures("without_function_calling")
def test_tools_asked_for_in_text(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall, "add")(lambda call: call.args.update(b=40))
    hooks.before(ao.ToolCall, "lookup")(lambda call: ao.Reject("not that key"))
    script = model.script(
        acting("add", a=1, b=2),
        acting("lookup", key="colour"),
        acting("explode", reason="out of order"),
        acting("teleport"),
        Say(f"Final Answer: {ANSWER}"),
    )
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    assert driver.run_sync(agent, script.prompt) == ANSWER

    seen = exported()
    assert set(tools.ran) == {("add", 1, 40), ("explode", "out of order")}
    assert script.told("not that key")
    assert [outcome(span) for span in seen.tool_calls] == ["ok", "rejected", "error", "error"]
    assert seen.tool("explode").attributes["error.type"] == "ValueError"
    assert seen.tool("teleport").attributes["error.type"] == "UnknownTool"


@pytest.mark.parametrize("in_text", [False, True])
def test_a_refusal_is_not_taken_for_the_answer(driver, model, tools, hooks, in_text, request):
    if in_text:
        request.getfixturevalue("without_function_calling")
    hooks.before(ao.ToolCall)(lambda call: False)
    asking = acting("add", a=1, b=2) if in_text else Use(Call("add", a=1, b=2))
    script = model.script(asking, Say(f"Final Answer: {ANSWER}" if in_text else ANSWER))
    agent = driver.build([tool(result_as_answer=True)(tools.add)])

    assert driver.run_sync(ao.instrument(agent, hooks=hooks), script.prompt) == ANSWER


def test_a_guard_holds_for_the_steps_of_a_plan(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall)(lambda call: ao.Reject("sums are forbidden"))
    script = model.script(Say(""), Use(Call("add", a=1, b=2)), *[Say(ANSWER)] * 3)
    step = {"step_number": 1, "description": script.prompt, "tool_to_use": None, "depends_on": []}
    plan = Call("create_reasoning_plan", plan="Add them.", steps=[step], ready=True)
    script.turns[0] = model.script(Use(plan)).turns[0]
    agent = driver.build(tools.all, planning_config=PlanningConfig(reasoning_effort="low"))
    driver.run_sync(ao.instrument(agent, hooks=hooks), script.prompt)

    seen = exported()
    assert tools.ran == []
    assert script.told("sums are forbidden")
    assert [outcome(span) for span in seen.tool_calls] == ["rejected"]
    assert seen.span_tokens() == script.total


def test_an_instrumented_crew_is_saved_as_before(driver):
    crew = crew_of(driver.build())
    before = crew.model_dump_json()
    ao.instrument(crew.agents[0])

    assert ao.instrument(crew).model_dump_json() == before


def test_a_model_that_asks_others_counts_all_their_tokens(driver, model, exported):
    class Reviewing(BaseLLM):
        def call(self, messages, **options):
            driver.llm.call(messages)
            return driver.llm.call(messages)

    script = model.script(Say("a draft"), Say(ANSWER))
    agent = ao.instrument(driver.build(llm=Reviewing(model="reviewing")))
    assert driver.run_sync(agent, script.prompt) == ANSWER

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert seen.model_calls[0].attributes["gen_ai.response.model"] == RESPONSE_MODEL
