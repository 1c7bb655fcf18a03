"""Random trees of operations, under random hooks, failures and cancellations."""

import asyncio
import itertools
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

import agent_otel as ao
from agent_otel.core import registry

KINDS = {
    "run": lambda: ao.Run("run"),
    "step": ao.Step,
    "plan": ao.Plan,
    "model": lambda: ao.ModelCall("model"),
    "tool": lambda: ao.ToolCall("tool"),
    "action": lambda: ao.Action("action"),
}
RAISES = {
    "crash": ValueError,
    "reject": ao.Reject,
    "stop": ao.Stop,
    "cancel": asyncio.CancelledError,
}


@dataclass
class Node:
    kind: str
    way: str
    ending: str
    swallows: bool
    children: list


def nodes(children):
    return st.builds(
        Node,
        st.sampled_from(list(KINDS)),
        st.sampled_from(["with", "call", "callback", "never ended"]),
        st.sampled_from(["return"] * 5 + ["fail", *RAISES]),
        st.booleans(),
        children,
    )


TREES = st.recursive(
    nodes(st.just([])), lambda trees: nodes(st.lists(trees, max_size=3)), max_leaves=8
)
HOOKS = st.lists(
    st.tuples(
        st.sampled_from(["on_start", "before", "around", "after", "on_end"]),
        st.sampled_from(list(KINDS)),
        st.sampled_from(["pass", "pass", "twice", "crash", "reject", "stop"]),
        st.sampled_from(["log", "ignore", "raise", "reject"]),
        st.integers(-1, 1),
    ),
    max_size=5,
)


class Play:
    """One tree under one set of hooks, with a log of all that happened."""

    def __init__(self, specs, is_async):
        self.log, self.numbers = [], itertools.count()
        self.hooks = ao.Hooks()
        self.hooks.on_start(priority=9)(lambda op: self.note("start", op))
        self.hooks.on_end(priority=-9)(lambda op: self.note("end", op, op.outcome))
        for label, (phase, kind, act, mode, priority) in enumerate(specs):
            if phase.startswith("on_") and mode in ("raise", "reject"):
                mode = "log"
            register = getattr(self.hooks, phase)(kind, on_error=mode, priority=priority)
            register(self.hook(label, phase, act, is_async))

    def note(self, what, op, detail=None):
        self.log.append((what, op.state.setdefault("number", next(self.numbers)), detail))

    def hook(self, label, phase, act, is_async):
        def enter(op):
            self.note(f"{phase} {act}", op, label)
            if act in RAISES:
                raise RAISES[act]()
            return range((1 + (act == "twice")) * (phase == "around"))

        def sync_hook(op, proceed=None):
            for _ in enter(op):
                proceed()

        async def async_hook(op, proceed=None):
            await asyncio.sleep(0)
            for _ in enter(op):
                await proceed()

        # What a parent closes is announced without waiting, so only sync watchers keep their order.
        return async_hook if is_async and phase != "on_end" else sync_hook

    def finish(self, node, op):
        if node.ending == "fail":
            op.fail("failed")
        elif node.ending in RAISES:
            raise RAISES[node.ending]()

    def run(self, node, parent):
        def body(op):
            self.note("body", op)
            for child in node.children:
                with suppress(*[Exception] * node.swallows):
                    self.run(child, op)
            self.finish(node, op)

        op = KINDS[node.kind]()
        op.parent = parent
        if node.way == "call":
            op.call(body)
        elif node.way == "with":
            with op:
                body(op)
        else:
            body(op.start())
            if node.way == "callback":
                op.end()

    async def arun(self, node, parent):
        async def body(op):
            self.note("body", op)
            await asyncio.sleep(0)
            for child in node.children:
                with suppress(*[Exception] * node.swallows):
                    await self.arun(child, op)
            self.finish(node, op)

        op = KINDS[node.kind]()
        op.parent = parent
        if node.way == "call":
            await op.acall(body)
        elif node.way == "with":
            async with op:
                await body(op)
        else:
            await body(await op.astart())
            if node.way == "callback":
                await op.aend()

    def play(self, tree):
        with suppress(Exception, asyncio.CancelledError), ao.Run("root", hooks=self.hooks) as root:
            self.run(tree, root)

    async def aplay(self, tree):
        with suppress(Exception, asyncio.CancelledError):
            async with ao.Run("root", hooks=self.hooks) as root:
                await self.arun(tree, root)

    def check(self):
        starts, ends = (
            Counter(number for what, number, _ in self.log if what == edge)
            for edge in ("start", "end")
        )
        assert starts == ends == Counter({number for _, number, _ in self.log})
        refused = {n for what, n, _ in self.log if what in ("before reject", "before stop")}
        assert not refused & {n for what, n, _ in self.log if what == "body"}
        assert not registry.open_operations
        assert ao.current() is None


SEEDED = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@SEEDED
@given(TREES, HOOKS)
def test_everything_ends_once_and_sync_and_async_agree(tree, specs):
    sync, concurrent = Play(specs, is_async=False), Play(specs, is_async=True)
    sync.play(tree)
    sync.check()
    asyncio.run(concurrent.aplay(tree))
    concurrent.check()
    assert sync.log == concurrent.log


@SEEDED
@given(TREES, HOOKS, st.integers(1, 12))
def test_everything_ends_once_wherever_the_task_is_cancelled(tree, specs, turns):
    play = Play(specs, is_async=True)

    async def cancel_midway():
        task = asyncio.create_task(play.aplay(tree))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await task

    asyncio.run(cancel_midway())
    play.check()
