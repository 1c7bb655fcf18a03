"""A call of a public method, which may make several requests and run functions between them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from inspect import isasyncgen, isgenerator
from typing import Any, Final

from ...kit import (
    ActiveRun,
    Attachment,
    Origin,
    Reading,
    StreamFormat,
    field,
    text_of,
)
from .requests import Answer, tools_in

RUN_NAME: Final = "google_genai"

# The SDK does not tell the code that runs functions which client it serves.
calling: Final[ContextVar[Attachment | None]] = ContextVar("agent_otel.gemini", default=None)

_END: Final[Any] = object()


def has_functions(config: Any) -> bool:
    """Whether the SDK may run functions, or an MCP session's tools, by itself."""
    if field(field(config, "automatic_function_calling", "automaticFunctionCalling"), "disable"):
        return False
    return any(callable(tool) or hasattr(tool, "call_tool") for tool in tools_in(config))


class _Loop(ActiveRun):
    """Automatic function calling outside any operation. As a run, it has one trace and budget."""


class _Chunks(StreamFormat[Any]):
    def begin(self, op: Any) -> None:
        self._texts: list[str] = []

    def read_chunk(self, op: Any, chunk: Any) -> None:
        self._texts.append(text_of(chunk) or "")

    def read(self, op: Any, result: Any) -> Reading:
        return Reading("".join(self._texts))


class Entry:
    def __init__(
        self,
        attachment: Attachment,
        method: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: str,
        is_loop: bool,
    ) -> None:
        """The prompt is the first of `args`, or else the keyword `key`."""
        self._attachment, self._origin = attachment, Origin()
        self._method, self._args, self._kwargs, self._key = method, args, kwargs, key
        self._loop: _Loop | None = None
        if is_loop and self._origin.op is None and (args or key in kwargs):
            run = attachment.run(RUN_NAME, args[0] if args else kwargs[key])
            self._loop = _Loop(attachment, run)

    def call_sync(self) -> Any:
        with self._scope():
            loop = self._loop
            return loop.call_sync(loop.run, self._send, Answer()) if loop else self._send()

    async def call(self) -> Any:
        with self._scope():
            loop = self._loop
            return await (loop.call(loop.run, self._send, Answer()) if loop else self._send())

    def stream_sync(self) -> Any:
        loop = self._loop
        chunks = loop.stream_sync(loop.run, self._send, _Chunks()) if loop else self._send()
        return self._scoped(chunks) if isgenerator(chunks) else chunks

    async def stream(self) -> Any:
        loop = self._loop
        chunks = loop.stream(loop.run, self._opened, _Chunks()) if loop else await self._send()
        return self._ascoped(chunks) if isasyncgen(chunks) else chunks

    def _send(self, run: Any = None) -> Any:
        if run is None:
            return self._method(*self._args, **self._kwargs)
        if self._args:
            return self._method(run.input, *self._args[1:], **self._kwargs)
        return self._method(**{**self._kwargs, self._key: run.input})

    async def _opened(self, run: Any) -> AsyncIterator[Any]:
        async with aclosing(await self._send(run)) as chunks:
            async for chunk in chunks:
                yield chunk

    def _scoped(self, chunks: Any) -> Iterator[Any]:
        with closing(chunks):
            while True:
                with self._scope():
                    chunk = next(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    async def _ascoped(self, chunks: Any) -> AsyncIterator[Any]:
        async with aclosing(chunks):
            while True:
                with self._scope():
                    chunk = await anext(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """A stream's requests are made as it is read, and belong to the run that asked for it."""
        outer = calling.get()
        calling.set(self._attachment)
        try:
            with self._origin.resumed():
                yield
        finally:
            calling.set(outer)  # Not by token: a task that is freed unwinds in another context.
