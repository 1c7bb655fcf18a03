"""A graph's run follows the work that its nodes send elsewhere."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

import agent_otel as ao
from tests.frameworks.drivers.langchain import question
from tests.frameworks.exported import outcome
from tests.frameworks.tools import one_call

COUNT = 20


@pytest.fixture
def graph_of(driver):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "delete", "add", "web_search")(lambda call: False)

    def build(node):
        graph = StateGraph(MessagesState).add_node("node", node).add_edge(START, "node")
        return ao.instrument(graph.compile(name="team"), hooks=hooks)

    return build


def on_a_pool(work):
    def node(state):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(COUNT)))

    return node


def in_the_loops_executor(work):
    async def node(state):
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(loop.run_in_executor(None, work, n) for n in range(COUNT)))

    return node


def on_threads(work):
    def node(state):
        threads = [threading.Thread(target=work, args=(n,)) for n in range(COUNT)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return node


@pytest.mark.parametrize("fan_out", [on_a_pool, in_the_loops_executor, on_threads])
async def test_sub_agents_that_a_node_starts_are_guarded(graph_of, exported, fan_out):
    deleted = []

    @ao.tool
    def delete(number):
        deleted.append(number)

    @ao.agent
    def helper(number):
        with pytest.raises(ao.Reject):
            delete(number)

    await graph_of(fan_out(helper)).ainvoke(question("go"))

    seen = exported()
    assert deleted == []
    assert [outcome(span) for span in seen.tool_calls] == ["rejected"] * COUNT
    assert (len(seen.traces), len(seen.runs)) == (1, COUNT + 1)


async def test_an_agent_that_a_leftover_task_runs_is_a_sub_agent(
    driver, model, tools, graph_of, exported
):
    helper, ended, tasks = driver.build(tools.all, name="helper"), asyncio.Event(), []

    async def later():
        await ended.wait()
        await driver.run(helper, one_call(model, "add", a=1, b=2).prompt)

    async def node(state):
        tasks.append(asyncio.create_task(later()))

    await graph_of(node).ainvoke(question("go"))
    ended.set()
    await tasks[0]

    seen = exported()
    assert tools.ran == []
    assert seen.run_of(seen.run("helper")) is seen.run("team")


@pytest.fixture
def on_worker():
    """Runs a job on a thread that is older than any run."""
    jobs, results = queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        for job in iter(jobs.get, None):
            try:
                results.put(job())
            except Exception as error:
                results.put(error)

    threading.Thread(target=serve).start()
    yield lambda job: jobs.put(job) or results.get()
    jobs.put(None)


def test_a_config_carries_the_run_to_a_queues_worker(
    driver, model, tools, graph_of, exported, on_worker, crashes
):
    chat, add, refusals = driver.chat_model(), tool(tools.add), []
    searching = chat.bind_tools([{"type": "web_search"}])

    def node(state, config):
        refusals.append(on_worker(lambda: searching.invoke("anything", config)))
        asked = on_worker(lambda: chat.invoke(state["messages"], config))
        return {"messages": [on_worker(lambda: add.invoke(asked.tool_calls[0], config))]}

    state = graph_of(node).invoke(question(one_call(model, "add", a=1, b=2).prompt))

    seen = exported()
    assert "was rejected" in state["messages"][-1].text
    assert (tools.ran, type(refusals[0])) == ([], ao.HookError)
    assert (len(seen.traces), len(seen.spans)) == (1, 4)
    crashes.clear()
