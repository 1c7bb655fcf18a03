"""Waits in async code, under asyncio or Trio."""

from __future__ import annotations

import asyncio
import math
import sys
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from ..core.internal import loops

T = TypeVar("T")


def is_on_event_loop() -> bool:
    return loops.running() is not None or _trio() is not None


async def sleep(seconds: float) -> None:
    await (_trio() or asyncio).sleep(seconds)


async def result_of(future: Future[T]) -> T:
    if (trio := _trio()) is None:
        return await asyncio.wrap_future(future)
    done, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
    return future.result()


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """Raises `TimeoutError` if the block takes longer."""
    if (trio := _trio()) is None:
        async with asyncio.timeout(seconds):
            yield
        return
    with trio.move_on_after(math.inf if seconds is None else max(seconds, 0)) as scope:
        yield
    if scope.cancelled_caught:
        raise TimeoutError


def _trio() -> Any:
    """The module, if one of its tasks is running here, and no asyncio task inside that."""
    trio = sys.modules.get("trio")
    if trio is None or (asyncio._get_running_loop() and asyncio.current_task()):  # noqa: SLF001
        return None
    try:
        trio.lowlevel.current_task()
    except RuntimeError:
        return None
    return trio
