"""Work that is made in one place and read in another keeps the guards of where it was made."""

import asyncio
import contextlib
import contextvars
import copy
import inspect
import os
import pickle
import subprocess
import sys
import typing
from unittest import mock

import pytest

import agent_otel as ao
from tests.containment import agents
from tests.containment.agents import traces, try_delete


async def read(work):
    if inspect.iscoroutine(work):
        return await work
    [item] = [item async for item in work] if inspect.isasyncgen(work) else work
    return item


every_kind = pytest.mark.parametrize(
    "make", [agents.streaming_helper, agents.async_streaming_helper, agents.async_helper]
)


@every_kind
async def test_work_first_read_outside_its_run_is_still_in_it(make, seen, guard):
    with ao.Run("lead", hooks=guard):
        work, for_another = make(), make()
    assert await read(work) == "refused"
    assert traces(seen) == 1
    with ao.Run("another"):
        assert await read(for_another) == "refused"


@every_kind
async def test_work_read_by_a_sub_agent_or_a_later_run_gets_its_guards(make, guard):
    early = make()
    with ao.Run("lead"):
        with ao.Step():
            work = make()
        with ao.Run("reader", hooks=guard):
            assert [await read(work), await read(early)] == ["refused"] * 2


@every_kind
@pytest.mark.parametrize("makers_hooks", [None, ao.policies.budget(steps=1)])
async def test_work_that_another_run_reads_is_under_its_guards_too(make, makers_hooks, guard):
    with ao.Run("planner", hooks=makers_hooks):
        work = make()
    with ao.Run("executor", hooks=guard):
        assert await read(work) == "refused"


@every_kind
def test_a_decorated_function_still_passes_for_the_function(make):
    original = make.__wrapped__
    for kind in ("function", "coroutinefunction", "generatorfunction", "asyncgenfunction"):
        assert getattr(inspect, f"is{kind}")(make) == getattr(inspect, f"is{kind}")(original)
    assert inspect.signature(make) == inspect.signature(original)
    assert typing.get_type_hints(make) == typing.get_type_hints(original)
    assert (make.__name__, make.__module__) == (original.__name__, original.__module__)
    assert pickle.loads(pickle.dumps(make)) is copy.deepcopy(make) is copy.copy(make) is make
    mock.create_autospec(make).assert_not_called()


@contextlib.contextmanager
def run_of_our_own(guard):
    with ao.Run("lead", hooks=guard):
        yield


@pytest.mark.parametrize("block", [lambda guard: ao.Run("lead", hooks=guard), run_of_our_own])
def test_a_block_in_a_generator_holds_when_each_item_is_read_in_a_new_context(block, seen, guard):
    def respond():
        with block(guard):
            yield try_delete()
            with ao.Step():
                yield try_delete()
                yield agents.helper()
            yield try_delete()
        yield ao.current()

    items = respond()  # As a web server reads a streamed response.
    assert [contextvars.Context().run(next, items) for _ in range(5)] == [*["refused"] * 4, None]
    assert traces(seen) == 1


async def test_a_block_in_a_generator_holds_when_an_outer_run_reads_it_elsewhere(guard):
    def respond():
        with ao.Run("inner", hooks=guard):
            while True:
                yield try_delete()

    async def respond_async():
        with ao.Run("inner", hooks=guard):
            while True:
                yield await asyncio.gather(agents.async_helper(), asyncio.to_thread(try_delete))
                yield [await asyncio.to_thread(try_delete)] * 2

    items, async_items, loop = respond(), respond_async(), asyncio.get_running_loop()
    with ao.Run("outer"):
        for _ in range(3):
            assert await loop.run_in_executor(None, next, items) == "refused"
            assert await asyncio.ensure_future(anext(async_items)) == ["refused"] * 2
    items.close()
    await async_items.aclose()


async def test_the_reader_of_a_dropped_generator_is_no_leftover_work(seen, guard):
    async def respond():
        with ao.Run("lead", hooks=guard), ao.Step():
            yield

    items = respond()
    await anext(items)
    await asyncio.create_task(items.aclose())  # As the event loop finalises one.
    assert (agents.helper(), traces(seen)) == ("deleted", 2)


DROPS_STREAMS = """
import gc
import agent_otel as ao

ao.hooks.on_start(ao.Run)(lambda run: None)

@ao.agent
def answer():
    yield "thinking"

for threshold in range(10, 60):
    gc.set_threshold(threshold)
    for _ in range(100):
        cycle = [answer()]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
"""


def test_streams_that_the_garbage_collector_closes_do_not_crash_python():
    checking = os.environ | {"PYTHONMALLOC": "debug"}
    subprocess.run([sys.executable, "-c", DROPS_STREAMS], env=checking, check=True)
