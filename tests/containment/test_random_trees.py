"""Random trees of tasks, threads, pools and generators, several at once on one shared pool."""

import asyncio
import contextvars
import queue
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

import agent_otel as ao
from agent_otel.testing import capture

WAYS = ["inline", "task", "thread", "pool", "executor", "generator", "async generator"]


@dataclass
class Node:
    way: str
    is_late: bool  # It runs only after its parent has ended.
    is_agent: bool
    children: list


def nodes(children):
    return st.builds(Node, st.sampled_from(WAYS), st.booleans(), st.booleans(), children)


TREES = st.recursive(
    nodes(st.just([])), lambda trees: nodes(st.lists(trees, max_size=3)), max_leaves=8
)


def size(node):
    return 1 + sum(map(size, node.children))


class Customer:
    """One tree, under a guard that forbids this customer's deletes."""

    def __init__(self, name, pool):
        self.name, self.shared = name, pool
        self.judged, self.ran, self.late = [], [], queue.SimpleQueue()

    @ao.hook_method("before", ao.ToolCall)
    def guard(self, call):
        self.judged.append(call.args["owner"])
        return False

    def serve(self, tree):
        with ao.Run(self.name, hooks=self):
            self.start(tree)
        while not self.late.empty():
            self.late.get()()

    def start(self, node):
        finish = getattr(self, node.way.replace(" ", "_"))(lambda: self.work(node))
        self.late.put(finish) if node.is_late and node.way != "inline" else finish()

    def work(self, node):
        def body(_=None):
            try:
                ao.ToolCall("delete", {"owner": self.name}).call(self.ran.append)
            except ao.Reject:
                for child in node.children:
                    self.start(child)

        ao.Run(self.name).call(body) if node.is_agent else body()

    # Each of these creates the work, and returns what makes it run to its end.

    def inline(self, work):
        return work

    def thread(self, work):
        go = threading.Event()
        thread = threading.Thread(target=lambda: go.wait() and work(), daemon=True)
        thread.start()
        return lambda: (go.set(), thread.join())

    def pool(self, work):
        go = threading.Event()
        future = self.shared.submit(lambda: go.wait() and work())
        return lambda: (go.set(), future.result())

    def task(self, work):
        async def call():
            work()

        return self.on_new_loop(lambda loop: loop.create_task(call()))

    def executor(self, work):
        go = threading.Event()
        finish = self.on_new_loop(
            lambda loop: loop.run_in_executor(self.shared, lambda: go.wait() and work())
        )
        return lambda: (go.set(), finish())

    def generator(self, work):
        @ao.hookable
        def items():
            yield work()

        made = items()
        return lambda: contextvars.Context().run(list, made)

    def async_generator(self, work):
        @ao.hookable
        async def items():
            yield work()

        async def read(made):
            return [item async for item in made]

        made = items()
        return self.on_new_loop(
            lambda loop: loop.create_task(read(made), context=contextvars.Context())
        )

    def on_new_loop(self, create):
        loop = asyncio.new_event_loop()
        pending = create(loop)

        def finish():  # On a thread that is in no run, and has no loop running.
            contextvars.Context().run(self.shared.submit, loop.run_until_complete, pending).result()
            loop.close()

        return finish


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(TREES, min_size=2, max_size=3))
def test_each_tree_is_one_guarded_trace_that_sees_only_its_own_hooks(trees):
    with capture() as seen, ThreadPoolExecutor(200) as pool:
        customers = [Customer(f"customer {n}", pool) for n in range(len(trees))]
        list(pool.map(Customer.serve, customers, trees))

    traces = defaultdict(set)
    for span in seen.spans:
        traces[span.context.trace_id].add(span.attributes.get("gen_ai.agent.name"))
    assert sorted(map(sorted, traces.values())) == [[customer.name] for customer in customers]
    for customer, tree in zip(customers, trees, strict=True):
        assert customer.ran == []
        assert customer.judged == [customer.name] * size(tree)
