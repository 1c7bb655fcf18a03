"""Lets one hook chain, written as coroutines, serve sync callers too.

Every coroutine in the chain takes `wait`. When it is false none suspends, so `run_sync` can finish
it with no event loop. asyncio is imported only once an async hook needs it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from types import CoroutineType
from typing import Any, TypeVar

from ..errors import HookError

T = TypeVar("T")


class CarriedStopIteration(Exception):
    """Takes a body's StopIteration through our coroutines, which would make it a RuntimeError."""

    def __init__(self, original: StopIteration) -> None:
        self.original = original


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    except CarriedStopIteration as carried:
        original = carried.original
    else:
        raise AssertionError("the chain suspended for a sync caller")
    raise original


def discard(awaitable: Awaitable[Any]) -> None:
    if isinstance(awaitable, CoroutineType):
        awaitable.close()


def complete(name: str, hook: Callable[..., Any], inner: Callable[[], Any] | None = None) -> Any:
    """Run an async hook to its end for a sync caller.

    With `inner`, the hook gets an async `proceed`. The loop is paused while `inner` runs, so a
    sync body sees no running loop, just as it would without the hook.
    """
    import asyncio

    from ..runtime import loops

    if loops.running() is not None:
        raise HookError(
            f"the async hook {name!r} cannot be waited for by sync code inside a running event "
            "loop; make the hook sync or the caller async"
        )
    requests: asyncio.Queue[asyncio.Future[Any] | None] = asyncio.Queue()

    async def proceed() -> Any:
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        requests.put_nowait(reply)
        return await reply

    async def main() -> Any:
        try:
            return await (hook() if inner is None else hook(proceed))
        finally:
            requests.put_nowait(None)

    # A factory keeps the runner from replacing the thread's own event loop.
    with loops.kept_to_this_greenlet(), asyncio.Runner(loop_factory=loops.new) as runner:
        loop = runner.get_loop()
        task = loop.create_task(main())
        while (reply := loop.run_until_complete(requests.get())) is not None:
            if inner is not None and not reply.cancelled():
                try:
                    reply.set_result(inner())
                except Exception as error:
                    reply.set_exception(error)
        return loop.run_until_complete(task)
