"""The path of an operation whose body is a stream of chunks."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import aclosing, closing
from time import perf_counter_ns
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Generic

from ..core import internal
from ..core.internal import Operation, phases, run_sync, streams
from .calls import Exchange, Send, throw
from .formats import C, StreamFormat, record
from .progress import RunProgress


class StreamExchange(Exchange[Iterable[C]], Generic[C]):
    form: StreamFormat[C]

    def __init__(self, progress: RunProgress, op: Operation, form: StreamFormat[C]) -> None:
        super().__init__(progress, op, form)
        self.held: list[C] = []
        self._holds_all = False

    def stream_sync(self, send: Send) -> Generator[C, None, None]:
        op, failure = self.op, None
        try:
            self._open()
            if self._is_wrapped():
                self._holds_all = True  # A sync hook cannot be left waiting while chunks go out.
                rest = self.answer(run_sync(phases.perform(op, self._reading_sync(send), False)))
            else:
                source = run_sync(phases.perform(op, self._creating(send, _as_generator), False))
                if isinstance(source, GeneratorType):
                    yield from self._deliver_sync(_relay_sync(_Relay(self, source)))
                    rest = self.answer(op.output)
                else:
                    rest = source or ()  # An `around` hook's, in the stream's place.
        except Exception as error:
            failure = error
        yield from rest if failure is None else self.recover(failure)

    async def stream(self, send: Send) -> AsyncGenerator[C, None]:
        op, failure = self.op, None
        ticks: AsyncGenerator[Any, Any] | None = None
        try:
            self._open()
            if not self._is_wrapped():
                source = await phases.perform(op, self._creating(send, _as_async_generator), True)
                if not isinstance(source, AsyncGeneratorType):  # An `around` hook's.
                    async for chunk in _as_async_generator(streams.follow(op, source) or ()):
                        yield chunk
                    return
                ticks = _relay(_Relay(self, source))
                del source  # Else a traceback keeps it, and it is finalised outside its context.
            elif self._holds_all:
                await phases.perform(op, self._reading(send, None), True)
            else:
                ticks = self._in_own_task(send)
            if ticks is not None:
                async with aclosing(ticks):
                    turn = streams.first_turn(ticks)  # type: ignore[arg-type]
                    while await _advance(turn):
                        try:
                            for chunk in self._release():
                                yield chunk
                        except BaseException as thrown:
                            if _is_leaving(thrown):
                                raise
                            self.pass_through(thrown)
                            turn = ticks.athrow(thrown)
                        else:
                            turn = anext(ticks)
            rest = self.answer(op.output)
        except Exception as error:
            failure = error
        for chunk in rest if failure is None else self.recover(failure):
            yield chunk

    def _deliver_sync(self, ticks: Generator[Any, Any, Any]) -> Generator[C, None, None]:
        with closing(ticks):
            is_open = next(ticks, self) is not self
            while is_open:
                try:
                    yield from self._release()
                except GeneratorExit:
                    raise
                except BaseException as thrown:
                    self.pass_through(thrown)
                    try:
                        ticks.throw(thrown)
                    except StopIteration:
                        return
                else:
                    is_open = next(ticks, self) is not self

    # Chunks

    def begin(self) -> None:
        super().begin()
        self.held = []
        with self.progress.contain:
            self.form.begin(self.op)

    def take(self, chunk: C) -> None:
        self.held.append(chunk)
        internal.note_activity(self.op, perf_counter_ns())
        with self.progress.contain:
            record(self.op, self.form.read_chunk(self.op, chunk))

    def _release(self) -> list[C]:
        count = 0  # If the format crashes, the reader gets them at the end.
        if not self._holds_all:
            with self.progress.contain:
                count = self.form.releasable(self.op, self.held)
        released = self.held[:count]
        del self.held[:count]
        return released

    # The body

    def _open(self) -> None:
        if (reason := self.form.output_limit) is not None:
            internal.add_limits(self.op, {"output": reason})
        self.progress.open(self.op)
        self._holds_all = self.form.holds_all(self.op)

    def _is_wrapped(self) -> bool:
        return self.form.output_limit is None and bool(internal.chain_of(self.op).around)

    def _creating(self, send: Send, as_generator: Callable[[Any], Any]) -> Send:
        """A body that only creates the stream."""

        def body(op: Operation) -> Any:
            try:
                self.begin()
                return as_generator(send(op))
            except BaseException as error:
                throw(run_sync(self.failed(error, False)))

        return body

    def _reading_sync(self, send: Send) -> Send:
        def body(op: Operation) -> Any:
            try:
                self.begin()
                with closing(_as_generator(send(op))) as source:
                    for chunk in source:
                        self.take(chunk)
            except BaseException as error:
                throw(run_sync(self.failed(error, False)))
            return run_sync(self.succeeded(self.held, False))

        return body

    def _reading(self, send: Send, deliver: Callable[[], Any] | None) -> Send:
        """A body that reads the whole stream. `deliver` returns whether the reader wants more."""

        async def body(op: Operation) -> Any:
            try:
                self.begin()
                async with aclosing(_as_async_generator(send(op))) as source:
                    async for chunk in source:
                        self.take(chunk)
                        if deliver is not None and not await deliver():
                            break
            except BaseException as error:
                throw(await self.failed(error, True))
            return await self.succeeded(self.held, True)

        return body

    async def _in_own_task(self, send: Send) -> AsyncGenerator[None, None]:
        """An `around` hook awaits the whole body, so chunks must reach the reader another way."""
        import asyncio  # Here, as `agent-otel run` imports the kit into every process.

        waiting: asyncio.Queue[asyncio.Future[bool] | None] = asyncio.Queue()

        def deliver() -> asyncio.Future[bool]:
            waiting.put_nowait(wants_more := asyncio.get_running_loop().create_future())
            return wants_more

        def resume(wants_more: asyncio.Future[bool], verdict: bool) -> None:
            if not wants_more.done():  # A hook's time limit may have cancelled the wait.
                wants_more.set_result(verdict)

        task = asyncio.create_task(phases.perform(self.op, self._reading(send, deliver), True))
        task.add_done_callback(lambda _: waiting.put_nowait(None))
        try:
            while (wants_more := await waiting.get()) is not None:
                try:
                    yield
                except GeneratorExit:
                    if self.form.is_done(self.op):
                        resume(wants_more, False)
                        await waiting.get()
                    raise
                resume(wants_more, True)
            task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


class _Relay(streams.Stream):
    """Makes the operation current while its source runs, and ends it when that ends."""

    def __init__(self, exchange: StreamExchange[Any], source: Any) -> None:
        super().__init__(exchange.op, source)
        self._exchange = exchange

    def note(self, item: Any) -> None:
        self._exchange.take(item)

    async def end(self, wait: bool, error: BaseException | None, returned: Any = None) -> None:
        exchange, ending = self._exchange, error
        # Leaving cancels the operation, whatever the framework's clean-up then raises.
        if is_left := self.is_left or isinstance(error, GeneratorExit):
            is_done = exchange.progress.contain(exchange.form.is_done)(self.op)
            ending = None if is_done else GeneratorExit()
            if isinstance(error, Exception):
                exchange.pass_through(error)
        try:
            with self:
                if ending is None:
                    await exchange.succeeded(exchange.held, wait)
                else:
                    ending = await exchange.failed(ending, wait)
        except BaseException as raised:
            ending = raised
        await phases.finish(self.op, wait, ending)
        if ending is not None and ending is not error and not is_left:
            throw(ending)


async def _itself(stream: _Relay) -> _Relay:
    return stream


_relay = streams.async_generator_function(_itself)
_relay_sync = streams.generator_function(lambda stream: stream)


def _is_leaving(thrown: BaseException) -> bool:
    """A loop that shuts down cancels the task that was to close a dropped stream.

    Forwarding that cancellation would start a clean-up in the source that nothing then awaits.
    """
    import asyncio  # Here, as `agent-otel run` imports the kit into every process.

    return isinstance(thrown, GeneratorExit | asyncio.CancelledError)


async def _advance(turn: Any) -> bool:
    try:
        await turn
    except StopAsyncIteration:
        return False
    return True


def _as_generator(source: Iterable[Any]) -> Generator[Any, Any, Any]:
    return source if isinstance(source, GeneratorType) else (chunk for chunk in source)


def _as_async_generator(source: Any) -> AsyncGenerator[Any, Any]:
    async def chunks() -> AsyncGenerator[Any, None]:
        if not isinstance(source, AsyncIterable):
            for chunk in source:
                yield chunk
            return
        try:
            async for chunk in source:
                yield chunk
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()

    return source if isinstance(source, AsyncGeneratorType) else chunks()
