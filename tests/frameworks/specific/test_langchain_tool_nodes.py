"""A tool node's calls count once each, and a guard's crash ends only what it should."""

from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, after_model, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, RetryPolicy

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call


@pytest.fixture
def expects_a_crash(crashes):
    yield
    assert len(crashes) == 1
    crashes.clear()


@pytest.fixture
def hooks(exported):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, name="lets_all_pass")(lambda call: None)
    return hooks


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    return pay


def asking(name, *ids):
    return AIMessage("", tool_calls=[{"name": name, "args": {}, "id": id} for id in ids])


def run_node(node, hooks, *messages, **options):
    graph = StateGraph(MessagesState).add_node("tools", node, **options).add_edge(START, "tools")
    return ao.instrument(graph.compile(), hooks=hooks).invoke({"messages": list(messages)})


def crash_once(hooks, kind=ao.ToolCall):
    errors = [ConnectionError("the policy server is down")]

    @hooks.before(kind)
    def ask_policy_server(op):
        if errors:
            raise errors.pop()


def test_parallel_calls_that_share_an_id_count_once_each(hooks, pay, exported, caplog):
    run_node(ToolNode([pay]), hooks, asking("pay", "", ""))

    assert len(exported().tool_calls) == 2
    assert caplog.messages == []


def test_a_hand_off_whose_history_holds_its_own_id_counts_once(hooks, exported, caplog):
    @tool
    def transfer(
        state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
    ) -> Command:
        """Hand over."""
        done = ToolMessage("done", tool_call_id=call_id)
        return Command(update={"messages": [*state["messages"], done]})

    earlier = asking("search", "call_0"), ToolMessage("found", tool_call_id="call_0")
    run_node(ToolNode([transfer]), hooks, *earlier, asking("transfer", "call_0"))

    assert len(exported().tool_calls) == 1
    assert caplog.messages == []


@pytest.mark.parametrize("wrap", [lambda fn: fn, ao.hookable], ids=["plain", "hookable"])
def test_a_tool_that_a_graphs_own_node_invokes_by_hand_counts_once(
    hooks, pay, exported, caplog, wrap
):
    @wrap
    def by_hand(request, handler):
        result = request.tool.invoke(request.tool_call["args"])
        return ToolMessage(result, tool_call_id=request.tool_call["id"])

    run_node(ToolNode([pay], wrap_tool_call=by_hand), hooks, asking("pay", "1", "2"))

    assert len(exported().tool_calls) == 2
    assert caplog.messages == []


def test_a_tool_that_middleware_runs_ahead_of_its_node_counts_once(
    driver, model, hooks, pay, exported
):
    answers = {}

    @after_model
    def run_ahead(state, runtime):
        answers.update({call["id"]: pay.invoke(call) for call in state["messages"][-1].tool_calls})

    collect = wrap_tool_call(lambda request, handler: answers[request.tool_call["id"]])
    agent = ao.instrument(driver.build([pay], middleware=[run_ahead, collect]), hooks=hooks)
    driver.run_sync(agent, one_call(model, "pay").prompt)

    assert len(exported().tool_calls) == 1


@pytest.mark.usefixtures("expects_a_crash")
def test_a_node_that_is_retried_after_a_guards_crash_runs_its_tool_once(hooks, pay, paid):
    crash_once(hooks)
    retry = RetryPolicy(initial_interval=0, jitter=False)
    state = run_node(ToolNode([pay]), hooks, asking("pay", "1"), retry_policy=retry)

    assert (state["messages"][-1].text, paid) == ("paid", [1])


@pytest.mark.usefixtures("expects_a_crash")
def test_a_call_that_guards_pass_on_a_retry_does_not_end_the_run(driver, model, hooks, pay, paid):
    crash_once(hooks)
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    agent = ao.instrument(driver.build([pay], middleware=[retry]), hooks=hooks)

    assert driver.run_sync(agent, one_call(model, "pay").prompt) == ANSWER
    assert paid == [1]


@pytest.mark.usefixtures("expects_a_crash")
def test_a_crash_inside_a_tool_is_that_tools_failure(driver, model, hooks, exported):
    childs = ao.Hooks()
    crash_once(childs, ao.ModelCall)
    child = ao.instrument(driver.build(name="helper"), hooks=childs)
    agent = ao.instrument(driver.build([driver.delegate(child)]), hooks=hooks)
    script = one_call(model, "delegate", input="help")

    assert driver.run_sync(agent, script.prompt) == ANSWER
    assert outcome(exported().tool("delegate")) == "error"


@pytest.mark.usefixtures("expects_a_crash")
def test_a_crash_that_a_tool_has_handled_does_not_end_the_run(driver, model, hooks, pay, paid):
    def checkout() -> str:
        """Try to pay."""
        with suppress(ZeroDivisionError):
            return pay.invoke({})
        return "pay later"

    hooks.before(ao.ToolCall, "pay")(lambda call: 1 / 0)
    agent = ao.instrument(driver.build([checkout]), hooks=hooks)

    assert driver.run_sync(agent, one_call(model, "checkout").prompt) == ANSWER
    assert paid == []


@pytest.mark.usefixtures("expects_a_crash")
def test_a_guards_crash_ends_the_run_when_middleware_invokes_by_hand(hooks, pay):
    def by_hand(request, handler):
        with suppress(ConnectionError):
            request.tool.invoke(request.tool_call["args"])
        return ToolMessage("handled", tool_call_id=request.tool_call["id"])

    crash_once(hooks)
    with pytest.raises(ConnectionError):
        run_node(ToolNode([pay], wrap_tool_call=by_hand), hooks, asking("pay", "1"))
