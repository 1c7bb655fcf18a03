import contextlib
import gc
import logging
from types import AsyncGeneratorType

import pytest
from opentelemetry import trace
from pydantic import BaseModel
from strands import tool
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.hooks import BeforeInvocationEvent, BeforeToolCallEvent
from strands.multiagent import GraphBuilder, Swarm

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Fail, Hang, Say, Use

OWN_SCOPE = "strands.telemetry.tracer"


@pytest.fixture
def hooks():
    return ao.Hooks()


def suspended_generators():
    gc.collect()
    frames = (each.ag_frame for each in gc.get_objects() if type(each) is AsyncGeneratorType)
    return any(frame and frame.f_globals["__name__"].startswith("strands.") for frame in frames)


async def test_its_own_spans_are_silenced_only_while_attached(driver, model, tools, exported):
    agent = ao.instrument(driver.build(tools.all))
    await driver.run(agent, workload(model).prompt)
    assert {span.scope for span in exported().spans} == {"agent_otel"}

    ao.uninstrument(agent)
    for unwatched in (agent, driver.build(tools.all)):
        exported.forget()
        await driver.run(unwatched, workload(model).prompt)
        assert {span.scope for span in exported().spans} == {OWN_SCOPE}


async def test_spans_false_keeps_its_own_spans(driver, model, tools, exported, hooks):
    hooks.before(ao.ToolCall, "lookup")(lambda call: False)
    script = workload(model)
    await driver.run(
        ao.instrument(driver.build(tools.all), hooks=hooks, spans=False), script.prompt
    )

    seen = exported()
    assert {span.scope for span in seen.spans} == {OWN_SCOPE}
    assert (len(seen.traces), len(seen.runs), len(seen.model_calls)) == (1, 1, 3)
    assert seen.metric_tokens() == script.total
    assert seen.count("agent_otel.tool.rejections") == 1
    assert b"out of order" not in seen.raw


async def test_attributes_meant_for_its_spans_reach_ours(driver, model, exported):
    def tag() -> str:
        """Annotate the current span."""
        trace.get_current_span().set_attribute("shop.shelf", 7)
        return "done"

    agent = ao.instrument(driver.build([tag], trace_attributes={"shop.region": "north"}))
    await driver.run(agent, one_call(model, "tag").prompt)

    seen = exported()
    assert seen.tool("tag").attributes["shop.shelf"] == 7
    assert seen.run().attributes["shop.region"] == "north"


async def test_breaking_out_of_a_stream_cancels_the_run(
    driver, model, exported, operations, monkeypatch
):
    # Strands' generators complain of their context, with or without us. A handler that keeps those
    # records keeps the generators too, and our calls must end all the same.
    complaints = []
    monkeypatch.setattr(logging.getLogger("opentelemetry.context"), "handle", complaints.append)
    script = model.script(Hang("the first words of a long answer"))
    async for event in ao.instrument(driver.build()).stream_async(script.prompt):
        if event.get("data"):
            break
    assert ao.current() is None
    await operations.all_ended()

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["cancelled"] * 2
    await until(lambda: complaints.clear() or not suspended_generators())


async def test_a_rewritten_response_is_not_streamed_first(driver, model, hooks):
    @hooks.after(ao.ModelCall)
    def redact(call):
        if "secret" in call.text:
            call.output = "withheld"

    async def streamed(text):
        events = [event async for event in agent.stream_async(model.script(Say(text)).prompt)]
        return "".join(event.get("data", "") for event in events), str(events[-1]["result"]).strip()

    agent = ao.instrument(driver.build(), hooks=hooks)
    assert await streamed("a secret word") == ("", "withheld")
    assert await streamed("a plain word") == ("a plain word", "a plain word")


async def test_around_sees_a_tools_exception_and_its_stream_gets_out(driver, model, hooks):
    attempts = []

    @tool
    async def flaky():
        """Fail once."""
        attempts.append(None)
        yield f"attempt {len(attempts)}"
        if len(attempts) == 1:
            raise ConnectionError
        yield "it worked"

    @hooks.around(ao.ToolCall)
    async def retry(call, proceed):
        try:
            return await proceed()
        except ConnectionError:
            return await proceed()

    script = one_call(model, "flaky")
    events = ao.instrument(driver.build([flaky]), hooks=hooks).stream_async(script.prompt)
    progress = [e["tool_stream_event"]["data"] async for e in events if "tool_stream_event" in e]

    assert progress == ["attempt 1", "attempt 2", "it worked"]
    assert script.told("it worked")


async def test_a_stopped_agent_can_be_used_again(driver, model, tools, hooks):
    @hooks.before(ao.ToolCall)
    def enough(call):
        raise ao.Stop("enough")

    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    with pytest.raises(ao.Stop):
        await driver.run(agent, model.script(Use(Call("add", a=1, b=2))).prompt)

    assert "toolResult" in agent.messages[-1]["content"][0]
    assert await driver.run(agent, model.script(Say(ANSWER)).prompt) == ANSWER


async def test_a_call_that_its_own_hook_cancels_is_a_rejection(driver, model, tools, exported):
    agent = driver.build(tools.all)
    agent.hooks.add_callback(BeforeToolCallEvent, lambda event: setattr(event, "cancel_tool", "no"))
    await driver.run(ao.instrument(agent), one_call(model, "add", a=1, b=2).prompt)

    assert exported().count("agent_otel.tool.rejections", rejected_by="strands") == 1


async def test_a_tool_name_that_is_not_even_valid_is_a_failure(driver, model, tools, exported):
    await driver.run(ao.instrument(driver.build(tools.all)), one_call(model, "add up!").prompt)

    assert exported().count("agent_otel.tool.failures", error_type="UnknownTool") == 1


async def test_summarising_the_history_is_a_model_call(driver, model, exported):
    manager = SummarizingConversationManager(preserve_recent_messages=1, summary_ratio=0.5)
    agent = ao.instrument(driver.build(conversation_manager=manager))
    script = model.script(Say("one"), Say("two"), Say("a summary"), Say(ANSWER))
    await driver.run(agent, script.prompt)
    await driver.run(agent, script.prompt)
    agent.hooks.add_callback(BeforeInvocationEvent, lambda _: manager.reduce_context(agent))
    assert await driver.run(agent, script.prompt) == ANSWER

    assert exported().metric_tokens() == script.total


@pytest.mark.parametrize(("last_turn", "expected"), [(Say(ANSWER), "ok"), (Fail(), "error")])
async def test_a_graph_is_a_run_around_its_agents(driver, model, exported, last_turn, expected):
    builder = GraphBuilder()
    builder.add_node(driver.build(), "first")
    builder.add_node(driver.build(name="helper"), "second")
    builder.add_edge("first", "second")
    builder.set_graph_id("team")
    with contextlib.suppress(Exception):
        await ao.instrument(builder.build()).invoke_async(model.script(Say("a"), last_turn).prompt)

    seen = exported()
    assert seen.run_of(seen.run("worker")) is seen.run_of(seen.run("helper")) is seen.run("team")
    assert [outcome(span) for span in seen.runs] == [expected, "ok", expected]


async def test_structured_output_is_no_tool_call(driver, model, tools, exported, hooks):
    class Total(BaseModel):
        value: int

    hooks.before(ao.ToolCall)(lambda call: call.name == "add")
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    script = model.script(Use(Call("Total", value=3)), Fail())
    result = await agent.invoke_async(script.prompt, structured_output_model=Total)

    assert result.structured_output == Total(value=3)
    assert exported().tool_calls == []


def test_a_tool_called_directly_is_guarded(driver, tools, exported, hooks):
    hooks.before(ao.ToolCall, "add")(lambda call: call.args["a"] > 0)
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)

    assert agent.tool.add(a=-1, b=2)["status"] == "error"
    assert agent.tool.add(a=1, b=2)["content"] == [{"text": "the sum is 3"}]
    assert tools.ran == [("add", 1, 2)]
    seen = exported()
    assert [outcome(span) for span in seen.tool_calls] == ["rejected", "ok"]
    assert [outcome(span) for span in seen.runs] == ["ok", "ok"]


@pytest.mark.parametrize("kind", ["graph", "swarm"])
async def test_a_teams_limit_stops_its_run(driver, model, exported, kind):
    first, second = driver.build(), driver.build(name="helper")
    if kind == "swarm":
        team = Swarm([first, second], id="team", max_handoffs=1)
        handoff = Call("handoff_to_agent", agent_name="helper", message="Go on.")
        script = model.script(Use(handoff), Say(ANSWER))
    else:
        builder = GraphBuilder().set_graph_id("team").set_max_node_executions(1)
        builder.add_edge(builder.add_node(first, "first"), builder.add_node(second, "second"))
        team, script = builder.build(), model.script(Say(ANSWER))
    await ao.instrument(team).invoke_async(script.prompt)

    assert outcome(exported().run("team")) == "stopped"


async def test_an_agent_can_be_used_again_after_a_guard_crashed(
    driver, model, tools, hooks, crashes
):
    hooks.before(ao.ToolCall)(lambda call: call.args["path"])
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    with pytest.raises(KeyError):
        await driver.run(agent, model.script(Use(Call("add", a=1, b=2))).prompt)
    assert "toolResult" in agent.messages[-1]["content"][0]
    with pytest.raises(KeyError):
        agent.tool.add(a=1, b=2)

    assert await driver.run(agent, model.script(Say(ANSWER)).prompt) == ANSWER
    assert tools.ran == []
    crashes.clear()


def test_a_guards_crash_in_a_nested_direct_call_is_raised_there(
    driver, model, tools, hooks, crashes
):
    def outer() -> str:
        """Use another tool."""
        tools.ran.append(agent.tool.add(a=1, b=2, record_direct_tool_call=False))
        return "done"

    hooks.before(ao.ToolCall, "add")(lambda call: call.args["path"])
    agent = ao.instrument(driver.build([outer, tools.add]), hooks=hooks)
    with pytest.raises(KeyError):
        agent(one_call(model, "outer").prompt)

    assert tools.ran == []
    crashes.clear()


async def test_a_veto_that_a_limit_leaves_unanswered_is_raised(driver, model, hooks):
    hooks.after(ao.Step)(lambda step: False)
    agent = ao.instrument(driver.build_limited([], steps=1), hooks=hooks)
    with pytest.raises(ao.Reject):
        await driver.run(agent, model.script(Say("a draft")).prompt)
