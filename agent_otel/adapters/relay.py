"""Runs an operation whose body is a stream of events, with every hook in force.

The body yields what passes straight on to the framework, and puts its result in `op.output`
instead of yielding it, so that hooks can retry, rewrite or refuse it first.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from time import perf_counter_ns
from typing import Any, TypeAlias

from ..core.internal import Operation, phases, streams
from .endings import ending_of

Events: TypeAlias = AsyncGenerator[Any, Any]


def relay(
    op: Operation, body: Callable[[], Events], is_done: Callable[[], bool] = lambda: False
) -> Events:
    """Open `op` and pass on its events. To close them early cancels it, unless `is_done()`."""
    op._open()
    if op._chain.around:
        return _in_own_task(op, body, is_done)

    async def opened() -> streams.Stream:
        await phases.begin(op, True)
        return _Passage(op, body(), is_done)

    return streams.async_generator_function(opened)()


async def relay_once_judged(op: Operation, body: Callable[[], Events]) -> Events:
    """As `relay`, for chunks of the output: an `after` hook would be too late once they are out."""
    held: list[Any] = []
    own_output = None

    async def noting_output() -> Events:
        nonlocal own_output
        held.clear()
        async with aclosing(body()) as chunks:
            async for chunk in chunks:
                yield chunk
        own_output = op.output

    async with aclosing(relay(op, noting_output)) as chunks:
        async for chunk in chunks:
            if op._chain.after:
                held.append(chunk)
            else:
                yield chunk
    if op.output is own_output:
        for chunk in held:
            yield chunk


class _Passage(streams.Stream):
    def __init__(self, op: Operation, source: Events, is_done: Callable[[], bool]) -> None:
        super().__init__(op, source)
        self._is_done = is_done

    def note(self, item: Any) -> None:
        self.op._touch(perf_counter_ns())

    async def end(self, wait: bool, error: BaseException | None, returned: Any = None) -> None:
        await phases.finish(self.op, wait, ending_of(self, error, self._is_done))


async def _in_own_task(
    op: Operation, body: Callable[[], Events], is_done: Callable[[], bool]
) -> Events:
    """An `around` hook awaits the whole body, so the events must leave by another way."""
    handed: asyncio.Queue[tuple[Any, asyncio.Future[bool]] | None] = asyncio.Queue()

    async def pump(op: Operation) -> None:
        async with aclosing(body()) as events:
            async for event in events:
                op._touch(perf_counter_ns())
                wants_more = asyncio.get_running_loop().create_future()
                handed.put_nowait((event, wants_more))
                if not await wants_more:
                    break

    def answer(wants_more: asyncio.Future[bool], verdict: bool) -> None:
        if not wants_more.done():  # A hook's time limit may have cancelled the wait.
            wants_more.set_result(verdict)

    task = asyncio.create_task(phases.perform(op, pump, True))
    task.add_done_callback(lambda _: handed.put_nowait(None))
    try:
        while (entry := await handed.get()) is not None:
            try:
                yield entry[0]
            except GeneratorExit:
                if is_done():
                    answer(entry[1], False)
                    await handed.get()
                raise
            answer(entry[1], True)
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
