"""Graphs built by hand with LangGraph."""

import asyncio
import gc

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import Command, interrupt

import agent_otel as ao
from agent_otel.telemetry.setup import running
from tests.frameworks.drivers.langchain import question
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.support.model_script import Call, Say, Use

THREAD = {"configurable": {"thread_id": 7}}


def chain_of(*nodes, name="worker", **options):
    graph = StateGraph(MessagesState)
    graph.add_sequence([(f"node{at}", node) for at, node in enumerate(nodes)])
    graph.add_edge(START, "node0")
    return graph.compile(name=name, **options)


@pytest.fixture
def ask(driver):
    chat = driver.chat_model()
    return lambda state: {"messages": [chat.invoke(state["messages"])]}


@pytest.fixture
def loop_with(ask):
    def build(tools, **options):
        graph = StateGraph(MessagesState)
        graph.add_node("ask", ask)
        graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
        graph.add_edge(START, "ask")
        graph.add_conditional_edges("ask", tools_condition)
        graph.add_edge("tools", "ask")
        return graph.compile(name="worker", **options)

    return build


def test_each_node_is_a_span_over_its_calls(model, tools, exported, loop_with, run_agent):
    calls = [Call("add", a=1, b=2), Call("explode", reason="no"), Call("teleport")]
    script = model.script(*map(Use, calls), Say(ANSWER))
    assert run_agent(ao.instrument(loop_with(tools.all)), script.prompt) == ANSWER

    seen = exported()
    assert len(seen.spans) == 1 + 2 * (4 + 3)
    for spans, node in ((seen.model_calls, "node ask"), (seen.tool_calls, "node tools")):
        assert [seen.ancestors(span) for span in spans] == [
            [above, seen.run()] for above in seen.named(node)
        ]
    errors = [span.attributes.get("error.type") for span in seen.tool_calls]
    assert errors == [None, "ValueError", "UnknownTool"]
    assert seen.span_tokens() == script.total


def test_a_step_budget_counts_model_calls(driver, model, tools, loop_with):
    script = endless(model)
    graph = ao.instrument(loop_with(tools.all), hooks=ao.policies.budget(steps=2))
    with pytest.raises(ao.Stop):
        driver.run_sync(graph, script.prompt)
    assert len(script.requests) == 2


def test_only_a_named_subgraph_is_a_sub_agent(driver, model, exported, ask):
    script = model.script(Say("one"), Say("two"))
    graph = chain_of(chain_of(ask, name=None), chain_of(ask, name="helper"))
    driver.run_sync(ao.instrument(graph), script.prompt)

    seen = exported()
    assert [seen.run_of(span) for span in seen.model_calls] == seen.runs
    assert seen.run_of(seen.run("helper")) is seen.run("worker")


def test_an_unnamed_subgraph_keeps_its_own_guards(driver, tools):
    hooks, add = ao.Hooks(), tool(tools.add)
    hooks.before(ao.ToolCall)(lambda call: False)
    inner = chain_of(lambda state: {"messages": [add.invoke({"a": 1, "b": 2})]}, name=None)
    said = driver.run_sync(ao.instrument(chain_of(ao.instrument(inner, hooks=hooks))), "go")

    assert "rejected" in said
    assert tools.ran == []


def test_a_tool_that_a_node_calls_itself_is_steered(driver, exported):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: call.args.update(input="rewritten"))

    @tool
    def echo(text: str) -> str:
        """Repeat the text."""
        return text

    graph = chain_of(lambda state: {"messages": [echo.run("original")]})
    assert driver.run_sync(ao.instrument(graph, hooks=hooks), "go") == "rewritten"
    assert outcome(exported().tool("echo")) == "ok"


@pytest.mark.parametrize("disable_streaming", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_node_that_streams_the_model(driver, model, exported, is_async, disable_streaming):
    chat, hooks, texts = driver.chat_model(disable_streaming=disable_streaming), ao.Hooks(), []
    hooks.on_end(ao.ModelCall)(lambda call: texts.append(call.text))

    def node(state):
        return {"messages": ["".join(chunk.text for chunk in chat.stream(state["messages"]))]}

    async def async_node(state):
        return {"messages": ["".join([c.text async for c in chat.astream(state["messages"])])]}

    script = model.script(Say(ANSWER))
    graph = ao.instrument(chain_of(async_node if is_async else node), hooks=hooks)
    assert await driver.run(graph, script.prompt) == ANSWER

    assert texts == [ANSWER]
    assert exported().span_tokens() == script.total


def test_hooks_do_not_see_nodes(driver, model, ask):
    hooks, seen = ao.Hooks(), []
    hooks.before()(lambda op: seen.append((type(op), type(op.parent))))
    hooks.on_end(ao.Action)(seen.append)
    driver.run_sync(ao.instrument(chain_of(ask), hooks=hooks), model.script(Say(ANSWER)).prompt)
    assert seen == [(ao.Run, type(None)), (ao.ModelCall, ao.Run)]


@pytest.mark.parametrize(
    ("raised", "expected"),
    [(ValueError, "error"), (ao.Reject, "rejected"), (ao.Stop, "stopped")],
)
def test_a_node_ends_as_its_run_does(exported, raised, expected):
    def node(state):
        raise raised("no")

    with pytest.raises(raised):
        ao.instrument(chain_of(node)).invoke(question("go"))
    assert [outcome(span) for span in exported().spans] == [expected] * 2


@pytest.mark.parametrize("stuck_in", ["node node0", "execute_tool wait"])
def test_a_stall_names_the_call_in_a_node_or_else_the_node(exported, monkeypatch, stuck_in):
    telemetry = running().telemetry_hooks

    def wait(_=None) -> None:
        """Be found stuck."""
        with monkeypatch.context() as patch:
            patch.setattr(telemetry.metrics.gauges.stalls, "seconds", 0)
            telemetry.report_stalls()

    node = wait if stuck_in == "node node0" else lambda state: tool(wait).invoke({})
    ao.instrument(chain_of(node)).invoke(question("go"))
    stall = exported().named("agent_otel.stalled")[0]
    assert stall.attributes["agent_otel.stalled.call"] == stuck_in


def test_a_command_to_the_parent_is_no_error(driver, exported):
    inner = chain_of(lambda state: Command(graph=Command.PARENT, goto="node1"), name="helper")
    ao.instrument(chain_of(inner, lambda state: {})).invoke(question("go"))

    seen = exported()
    assert [outcome(span) for span in seen.spans] == ["ok"] * 5
    assert seen.ancestors(seen.run("helper"))[0].name == "node node0"


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_prebuilt_agent_has_no_node_spans(driver, model, tools, exported):
    agent = create_react_agent(driver.chat_model(), tools.all)
    driver.run_sync(ao.instrument(chain_of(agent)), one_call(model, "add", a=1, b=2).prompt)
    assert [s.name for s in exported().spans if s.name.startswith("node")] == ["node node0"]


def test_models_outside_an_instrumented_graph_are_left_alone(driver, model, operations, ask):
    ao.instrument(chain_of(ask))
    assert driver.chat_model().invoke(model.script(Say(ANSWER)).prompt).text == ANSWER
    assert operations.started == {}


def test_an_interrupt_in_a_tool_pauses_it(driver, model, exported, loop_with):
    def confirm() -> str:
        """Ask a person."""
        return interrupt("sure?")

    graph = ao.instrument(loop_with([confirm], checkpointer=InMemorySaver()))
    graph.invoke(question(one_call(model, "confirm").prompt), THREAD)
    graph.invoke(Command(resume="yes"), THREAD)

    seen = exported()
    assert [outcome(s) for s in seen.runs] == [outcome(s) for s in seen.tool_calls]
    assert [outcome(s) for s in seen.runs] == ["paused", "ok"]
    assert seen.count("gen_ai.execute_tool.duration") == 1


def test_a_breakpoint_in_a_stream_is_a_pause(driver, model, tools, exported, loop_with):
    graph = loop_with(tools.all, checkpointer=InMemorySaver(), interrupt_before=["tools"])
    ao.instrument(graph)
    list(graph.stream(question(one_call(model, "add", a=1, b=2).prompt), THREAD))
    list(graph.stream(None, THREAD))

    paused, resumed = exported().runs
    assert (outcome(paused), outcome(resumed)) == ("paused", "ok")
    assert [link.span_id.hex() for link in resumed.proto.links] == [paused.span_id]


async def test_an_interrupt_in_a_sub_agent_pauses_both(driver, exported):
    helper = chain_of(lambda state: {"messages": [interrupt("sure?")]}, name="helper")
    graph = ao.instrument(chain_of(helper, checkpointer=InMemorySaver()))
    await graph.ainvoke(question("go"), THREAD)
    await graph.ainvoke(Command(resume="yes"), THREAD)

    assert [outcome(span) for span in exported().runs] == ["paused", "paused", "ok", "ok"]
    assert [outcome(span) for span in exported().named("node node0")] == ["paused"] * 2 + ["ok"] * 2


def test_a_sync_stream_left_early_is_cancelled(driver, model, tools, exported, loop_with):
    for _ in ao.instrument(loop_with(tools.all)).stream(question(endless(model).prompt)):
        break

    assert outcome(exported().run()) == "cancelled"


@pytest.mark.parametrize("keep", [False, True], ids=["dropped", "kept until the loop closes"])
def test_an_async_stream_that_is_never_closed(
    driver, model, tools, exported, loop_with, keep, caplog
):
    graph, kept = ao.instrument(loop_with(tools.all)), []

    async def main():
        kept.append(graph.astream(question(endless(model).prompt)))
        await anext(kept[0])
        if not keep:
            kept.clear()
            gc.collect()
            await asyncio.sleep(0)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(main())

    assert outcome(exported().run()) == "cancelled"
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


def test_the_functional_api(driver, model, exported):
    chat = driver.chat_model()

    @task
    def think(prompt):
        return chat.invoke(prompt).text

    @entrypoint()
    def workflow(prompt):
        return think(prompt).result()

    assert ao.instrument(workflow).invoke(model.script(Say(ANSWER)).prompt) == ANSWER

    seen = exported()
    assert [seen.run_of(span) for span in seen.model_calls] == seen.runs
    assert len(seen.spans) == 2


def test_a_planning_node_gives_a_plan_span_over_its_model_call(driver, model, exported, ask):
    def planner(state):
        with ao.Plan() as plan:
            update = ask(state)
            plan.reject("too vague", by="critic")
        return update

    driver.run_sync(ao.instrument(chain_of(planner)), model.script(Say("do things")).prompt)

    seen = exported()
    [node] = seen.named("node node0")
    assert seen.ancestors(seen.model_calls[0]) == [*seen.plans, node, seen.run()]
    assert seen.count("agent_otel.plan.rejections", rejected_by="critic") == 1
