"""Keeps an operation open until the generator or coroutine that its body returned is done.

The operation is current only while that generator's own code runs, never between its items.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator
from contextlib import aclosing
from time import perf_counter_ns
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Final

from .. import context, diagnostics, outcomes
from ..propagation import places
from . import phases, sync
from .hooked_node import HookedNode

_MAX_TEXT_PIECES: Final = 100_000
# In an operation's state: the providers' streams that were opened beneath it and have not ended.
OPEN_STREAMS: Final = "agent_otel.open_streams"


class Stream:
    """One operation's generator. As a context manager, it is one turn of that generator."""

    def __init__(self, op: HookedNode, source: Any) -> None:
        self.op, self.source = op, source
        self._pieces: list[str] = []
        self._last: Any = None
        self.is_left = False  # By its reader, before its end.
        op.output, op._yielded_at = None, perf_counter_ns()
        frame = context.enter(op)
        self._inside = self._outside = context.snapshot()
        context.leave(frame)

    def __enter__(self) -> None:
        self.op._read_by, self.op._yielded_at = places.here(), 0
        self._outside = context.snapshot()
        context.swap_in(self._inside)

    def __exit__(self, *exception: object) -> None:
        self._inside = context.snapshot()
        context.swap_in(self._outside)
        self.op._yielded_at = perf_counter_ns()

    def note(self, item: Any) -> None:
        self.op._take_item(item)
        if not isinstance(item, str):
            self._last = item
        elif len(self._pieces) < _MAX_TEXT_PIECES:
            self._pieces.append(item)
            if len(self._pieces) == _MAX_TEXT_PIECES:
                message = f"a stream's output keeps only its first {_MAX_TEXT_PIECES} pieces"
                diagnostics.report_limit("stream_pieces", message, self.op)

    async def end(self, wait: bool, error: BaseException | None, returned: Any = None) -> Any:
        op = self.op
        if returned is not None:
            op.output = returned
        else:
            if op.output is None:
                op.output = "".join(self._pieces) or op.text or self._last
            op._limits = {**op._limits, "output": "its items have already been delivered"}
        await phases.finish(op, wait, error)
        return None if returned is None else op.output


def follow(op: HookedNode, result: Any) -> Any:
    """What to hand the caller for the result of `phases.perform`."""
    if op._end_ns or type(result) not in phases.LAZY_RESULTS:
        return _handed_over(op, result)
    follower: Any
    if isinstance(result, GeneratorType):
        follower = generator_function(Stream, yields_first=True)(op, result)
        next(follower)  # Started, so that it sees the caller's first action: send, throw or close.
        return follower
    if isinstance(result, CoroutineType):
        follower = _follow_coroutine(op, result)
    else:
        stream = Stream(op, result)

        async def opened() -> Stream:
            return stream

        follower = async_generator_function(opened)()
    # One that is dropped before it starts never runs its own clean-up.
    unstarted = weakref.finalize(follower, _cancel_if_unstarted, op)
    unstarted.atexit = False
    op._at_end(lambda _: unstarted.detach())
    return follower


def _handed_over(op: HookedNode, result: Any) -> Any:
    """A stream's open call keeps `op`, so a stream in `op`'s output could never be freed."""
    if op.state.get(OPEN_STREAMS) and type(result) is not str:
        op.output = None
    return result


def _cancel_if_unstarted(op: HookedNode) -> None:
    if not op._ending:
        sync.run_sync(phases.close(op, False, None, outcomes.CANCELLED))


async def _follow_coroutine(op: HookedNode, source: Awaitable[Any]) -> Any:
    op._ending, op.output = True, None
    frame = context.enter(op)
    try:
        try:
            op._take_result(await source)
        finally:
            context.leave(frame)
    except BaseException as error:
        await phases.close(op, True, error)
        raise
    await phases.succeed(op, True)
    return _handed_over(op, op.output)


def generator_function(
    open_stream: Callable[..., Any], yields_first: bool = False
) -> Callable[..., Generator[Any, Any, Any]]:
    """A generator function that relays the `Stream` that `open_stream` gives.

    An `around` hook may have put any iterable in the stream's place.
    """

    def relay(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        stream = open_stream(*args, **kwargs)
        if not isinstance(stream, Stream):
            return None if stream is None else (yield from stream)
        source, item, has_item = stream.source, None, yields_first
        try:
            while True:
                try:
                    resume, value = source.send, ((yield item) if has_item else None)
                except GeneratorExit:
                    stream.is_left = True
                    with stream:
                        source.close()
                    raise
                except BaseException as thrown:
                    resume, value = source.throw, thrown
                stream.op._ending = has_item = True
                try:
                    with stream:
                        item = resume(value)
                except StopIteration as done:
                    returned = done.value
                    break
                stream.note(item)
        except BaseException as error:
            sync.run_sync(stream.end(False, error))
            raise
        return sync.run_sync(stream.end(False, None, returned))

    return relay


def async_generator_function(
    open_stream: Callable[..., Awaitable[Any]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    """An async generator function that relays the `Stream` that `open_stream` gives.

    An `around` hook may have put any iterable in the stream's place.
    """

    async def relay(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream = await open_stream(*args, **kwargs)
        if not isinstance(stream, Stream):
            if isinstance(stream, AsyncGeneratorType):
                async with aclosing(stream):
                    async for item in stream:
                        yield item
            elif isinstance(stream, AsyncIterable):
                async for item in stream:
                    yield item
            else:
                for item in stream or ():
                    yield item
            return
        stream.op._ending = True
        source = stream.source
        turn = first_turn(source)
        try:
            while True:
                try:
                    with stream:
                        item = await turn
                except StopAsyncIteration:
                    break
                stream.note(item)
                try:
                    turn = source.asend((yield item))
                except GeneratorExit:
                    stream.is_left = True
                    with stream:
                        await source.aclose()
                    raise
                except BaseException as thrown:
                    turn = source.athrow(thrown)
        except BaseException as error:
            await stream.end(True, error)
            raise
        await stream.end(True, None)

    return relay


def first_turn(source: AsyncGeneratorType[Any, Any]) -> Awaitable[Any]:
    # We close the source. If the event loop knew of it too, both would close it at once.
    loop_hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda generator: None)
    try:
        return source.asend(None)
    finally:
        sys.set_asyncgen_hooks(*loop_hooks)
