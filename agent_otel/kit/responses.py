"""Follows one response of a provider's SDK to its end, whichever call it belongs to."""

from __future__ import annotations

import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import nullcontext
from functools import partial
from time import perf_counter_ns
from typing import Any, Final, Generic, TypeAlias, TypeVar

from ..core import internal
from ..core.internal import ModelCall, Operation, ProviderCall, outcomes, phases, repeats, run_sync
from .active_run import inside
from .formats import DELIVERED, Format, R
from .recorders import UsageRecorder

T = TypeVar("T")
# Whether each chunk is `read`, or else a function that is given each in its place.
Reads: TypeAlias = bool | Callable[[Any], None]

_END: Final[Any] = object()


class Response:
    """A response to a request that has joined another layer's call. Only its usage is taken."""

    def __init__(self, call: ProviderCall, recorder: UsageRecorder) -> None:
        self._call, self._recorder = call, recorder
        self._is_reading = False

    def read(self, part: Any) -> None:
        """Take the whole response or its next chunk, in the provider's format."""
        self._recorder(part)

    def keep_open(self, stream: object) -> None:
        """More is to come. The call ends by `end` or `leave`, or when `stream` is freed."""

    async def end(self, wait: bool, error: BaseException | None = None) -> None:
        """The last chunk has been read, or the stream has failed. A guard's refusal is raised."""

    async def leave(self, wait: bool) -> None:
        """The reader has closed the stream."""

    def relay(self, chunks: Iterable[T], read: Reads = True) -> Generator[T, None, None]:
        """Pass on the chunks, `read` each, and `end`. Closing this closes `chunks`."""
        source, take = iter(chunks), self.read if read is True else read
        try:
            with self._sending():
                chunk = self._next(source)
            while chunk is not _END:
                if take:
                    take(chunk)
                yield chunk
                chunk = self._next(source)
        except GeneratorExit:
            self._drop()
            raise
        except BaseException as error:
            run_sync(self.end(False, error))
            raise
        finally:
            if hasattr(source, "close"):
                source.close()
        run_sync(self.end(False))

    async def arelay(self, chunks: AsyncIterable[T], read: Reads = True) -> AsyncGenerator[T, None]:
        source, take = aiter(chunks), self.read if read is True else read
        try:
            with self._sending():
                chunk = await self._anext(source)
            while chunk is not _END:
                if take:
                    take(chunk)
                yield chunk
                chunk = await self._anext(source)
        except GeneratorExit:
            self._drop()
            raise
        except BaseException as error:
            await self.end(True, error)
            raise
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()
        await self.end(True)

    def _sending(self) -> Any:
        """Some SDKs make the request only at the first read, which may be in another context."""
        return nullcontext() if internal.end_ns(self._call) else inside(self._call)

    def _next(self, source: Any) -> Any:
        self._is_reading = True
        try:
            return next(source, _END)
        finally:
            self._is_reading = False

    async def _anext(self, source: Any) -> Any:
        self._is_reading = True
        try:
            return await anext(source, _END)
        finally:
            self._is_reading = False

    def _drop(self) -> None:
        """As `leave`, where no guard's refusal could be raised to anyone."""


class OwnResponse(Response):
    """A response to a request that is a call of its own, which ends when the response does."""

    def __init__(self, call: ProviderCall, recorder: UsageRecorder) -> None:
        super().__init__(call, recorder)
        self.is_open = False
        self._holds_call = False  # Not while an `around` hook may still replace the stream.
        self._stream: weakref.ref[Any] | None = None
        self._read_at = 0
        self._is_noted = False
        internal.set_own_reader(call, recorder.reader, True)

    def read(self, part: Any) -> None:
        call, reader = self._call, self._recorder.reader
        if internal.end_ns(call):
            self._recorder(part)
            return
        if not self._holds_call:  # Attempts may overlap.
            internal.set_own_reader(call, reader, True)
        call.record(part)
        self._read_at = perf_counter_ns()
        if reader.id and not self._is_noted:
            self._is_noted = True
            repeats.note_id(reader.id, call.run is not None)

    def keep_open(self, stream: object) -> None:
        self.is_open, self._stream = True, weakref.ref(stream)

    def hold_call(self) -> None:
        """The body has returned this stream, so from now on the stream ends the call."""
        call = self._call
        self._holds_call, call.output = True, None
        internal.set_own_reader(call, self._recorder.reader, True)
        internal.limit(call, DELIVERED, "output")
        phases.leave_unattended(call)
        internal.outlive_parent(call)
        around = (op for op in internal.lineage(call) if not (op is call or internal.end_ns(op)))
        for streams in map(_open_streams, around):
            streams.add(self)
            internal.at_end(call, partial(_forget, streams, self))
        if self._stream is None or (stream := self._stream()) is None:
            self._drop()
            return
        finalizer = weakref.finalize(stream, self._drop)
        finalizer.atexit = False
        internal.at_end(call, lambda _: finalizer.detach())

    async def end(self, wait: bool, error: BaseException | None = None) -> None:
        was_open, self.is_open = self.is_open, False
        if was_open and self._holds_call and not internal.end_ns(self._call):
            self._keep_answer()
            await internal.end_operation(self._call, wait, error, None, None)

    async def leave(self, wait: bool) -> None:
        if self._is_reading:  # The SDK is cleaning up, and `relay` is about to learn why.
            return
        if self._recorder.reader.is_finished:
            await self.end(wait)
        else:
            self._close(outcomes.CANCELLED, 0)

    def drop_if_left(self, ended: Operation) -> None:
        """A `break` closes nothing, so a half-read stream ends with any operation around it.

        So does an unread one, if that has raised: the traceback would keep the stream for ever.
        """
        is_left = self._read_at or isinstance(ended.error, BaseException)
        if is_left and not (self._is_reading or internal.chain_of(self._call).after):
            self._drop()

    def _drop(self) -> None:
        call = self._call
        is_whole = self._recorder.reader.is_finished and not internal.chain_of(call).after
        idle_ns = perf_counter_ns() - self._read_at if self._read_at else 0
        self._close(
            outcomes.OK if is_whole else outcomes.CANCELLED, internal.now_ns(call) - idle_ns
        )

    def _close(self, outcome: str, at_ns: int) -> None:
        was_open, self.is_open = self.is_open, False
        if was_open and self._holds_call and not internal.end_ns(self._call):
            self._keep_answer()
            run_sync(phases.close(self._call, False, None, outcome, at_ns))

    def _keep_answer(self) -> None:
        call, requests = self._call, self._recorder.reader.tool_requests
        if isinstance(call, ModelCall) and call.output is None:
            call.output = requests.beside(call.text) if requests else call.text or None


def _open_streams(op: Operation) -> set[OwnResponse]:
    streams: set[OwnResponse] = set()
    if (known := op.state.setdefault(internal.streams.OPEN_STREAMS, streams)) is streams:
        internal.at_end(op, lambda op: [each.drop_if_left(op) for each in list(streams)])
    return known  # type: ignore[no-any-return]


def _forget(streams: set[OwnResponse], response: OwnResponse, call: Operation) -> None:
    streams.discard(response)


class ResponseFormat(Format[R], Generic[R]):
    """Translates what an SDK's method returns. `read` gives the output that hooks see."""

    # Whether the SDK gets its answers through other clients, whose figures then outrank its own.
    is_gateway = False

    def follow(self, result: R, response: Response) -> R:
        """Give `response` what the provider sends, now or later. Returns the caller's result."""
        response.read(result)
        return result

    def follow_error(self, response: Response) -> None:
        """The SDK has raised. Give `response` what was billed, as for an answer it cannot parse."""
