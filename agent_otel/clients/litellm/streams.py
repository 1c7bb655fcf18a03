"""Follows LiteLLM's streams through the methods of their classes, so that they keep their types."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from inspect import isasyncgen, isgenerator
from typing import Any, Final, TypeAlias

from ...kit import Patches, Response, run_sync
from .. import LITELLM

# Takes the stream and its next chunk, or None at its end. Gives what the response should read.
Parts: TypeAlias = Callable[[Any, Any], Iterable[Any]]
Method: TypeAlias = Callable[..., Any]

_KEY: Final = "_agent_otel_source"


def follow(stream: Any, response: Response, parts: Parts, patches: Patches) -> Any:
    if isgenerator(stream) or isasyncgen(stream):
        generator = stream
        source = _Source(lambda: generator, response, parts)
        source.closes_stream = True
        relay = response.relay if isgenerator(stream) else response.arelay
        stream = relay(source, read=False)
    else:
        for name, wrap in _WRAPS.items():
            patches.patch_class_of(stream, name, wrap)
        # One function of LiteLLM's may return another's stream. The outer one's response stands.
        vars(stream)[_KEY] = _Source(weakref.ref(stream), response, parts)
    response.keep_open(stream)
    return stream


class _Source:
    """The stream's own chunks. While it is reading, the stream's methods are the original ones."""

    def __init__(self, stream: Callable[[], Any], response: Response, parts: Parts) -> None:
        self._stream, self._parts, self.response = stream, parts, response
        self.is_reading = self.closes_stream = False
        self.relay: Any = None

    def __iter__(self) -> _Source:
        return self

    def __aiter__(self) -> _Source:
        return self

    def __next__(self) -> Any:
        chunk, self.is_reading = None, True
        try:
            chunk = next(self._stream())
            return chunk
        finally:
            self._read(chunk)

    async def __anext__(self) -> Any:
        chunk, self.is_reading = None, True
        try:
            chunk = await anext(self._stream())
            return chunk
        finally:
            self._read(chunk)

    def close(self) -> None:
        if (stream := self._release()) is not None:
            stream.close()

    async def aclose(self) -> None:
        if (stream := self._release()) is not None:
            await stream.aclose()

    def _release(self) -> Any:
        """The relay is over. Returns a generator, which has no other owner to close it."""
        stream = self._stream()
        if self.closes_stream:
            return stream
        if stream is not None:
            vars(stream).pop(_KEY, None)
        return None

    def _read(self, chunk: Any) -> None:
        self.is_reading = False
        with LITELLM.contain:
            for part in self._parts(self._stream(), chunk):
                self.response.read(part)


def _source_of(stream: Any) -> _Source | None:
    source: _Source | None = vars(stream).get(_KEY)
    return None if source is None or source.is_reading else source


def _reading(read: Method) -> Method:
    def wrapper(stream: Any) -> Any:
        if (source := _source_of(stream)) is None:
            return read(stream)
        source.relay = source.relay or source.response.relay(source, read=False)
        return next(source.relay)

    return wrapper


def _reading_async(read: Method) -> Method:
    async def wrapper(stream: Any) -> Any:
        if (source := _source_of(stream)) is None:
            return await read(stream)
        source.relay = source.relay or source.response.arelay(source, read=False)
        return await anext(source.relay)

    return wrapper


def _closing(close: Method) -> Method:
    def wrapper(stream: Any, *args: Any, **kwargs: Any) -> Any:
        result = close(stream, *args, **kwargs)
        if (source := _source_of(stream)) is not None:
            run_sync(source.response.leave(False))
        return result

    return wrapper


def _closing_async(close: Method) -> Method:
    async def wrapper(stream: Any, *args: Any, **kwargs: Any) -> Any:
        result = await close(stream, *args, **kwargs)
        if (source := _source_of(stream)) is not None:
            await source.response.leave(True)
        return result

    return wrapper


_WRAPS: Final = {
    "__next__": _reading,
    "__anext__": _reading_async,
    "close": _closing,
    "aclose": _closing_async,
}
