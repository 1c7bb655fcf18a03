"""Runs one call of a LangChain method as an operation, whichever kind of function it is."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType
from typing import Any, TypeAlias

from ...core.internal import Operation, Reject, phases, streams

Method: TypeAlias = Callable[..., Any]


class Call:
    """One call of a wrapped method, and how it translates to and from its operation."""

    op: Operation

    def perform(self, body: Method) -> Any:
        return self.op.call(body)

    def aperform(self, body: Method) -> Awaitable[Any]:
        return self.op.acall(body)

    def send(self, method: Method) -> Any:
        """Call the method with the operation's input, which hooks may have rewritten."""
        raise NotImplementedError

    def read(self, result: Any) -> Any:
        """The operation's output, given what the method returned."""
        return result

    def reply(self, output: Any) -> Any:
        """What the caller gets, given the output, which hooks may have rewritten."""
        return output

    def failed(self, error: Exception) -> None:
        """The method has raised, and the operation is still open."""

    def ended_with(self, error: Exception) -> None:
        """The operation has ended, and the caller is about to get `error`."""

    def drained(self) -> None:
        """The method's stream, and so the operation, has ended without an error."""

    def refused(self, rejection: Reject) -> Any:
        raise rejection


# Takes the method's own arguments. None means that this call is no business of ours.
Translate: TypeAlias = Callable[..., Call | None]


def as_function(translate: Translate) -> Callable[[Method], Method]:
    def wrap(method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (call := translate(*args, **kwargs)) is None:
                return method(*args, **kwargs)

            def body(op: Operation) -> Any:
                with _noting_failure(call):
                    return call.read(call.send(method))

            try:
                return call.reply(call.perform(body))
            except Reject as rejection:
                return call.refused(rejection)
            except Exception as error:
                call.ended_with(error)
                raise

        return wrapper

    return wrap


def as_coroutine(translate: Translate) -> Callable[[Method], Method]:
    def wrap(method: Method) -> Method:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (call := translate(*args, **kwargs)) is None:
                return await method(*args, **kwargs)

            async def body(op: Operation) -> Any:
                with _noting_failure(call):
                    return call.read(await call.send(method))

            try:
                return call.reply(await call.aperform(body))
            except Reject as rejection:
                return call.refused(rejection)
            except Exception as error:
                call.ended_with(error)
                raise

        return wrapper

    return wrap


def as_generator(translate: Translate) -> Callable[[Method], Method]:
    def wrap(method: Method) -> Method:
        def relay(call: Call) -> Any:
            yield from call.op.call(lambda _: call.send(method)) or ()
            call.drained()

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = translate(*args, **kwargs)
            return method(*args, **kwargs) if call is None else relay(call)

        return wrapper

    return wrap


def as_async_generator(translate: Translate) -> Callable[[Method], Method]:
    def wrap(method: Method) -> Method:
        async def open_stream(call: Call) -> Any:
            call.op._open()
            result = await phases.perform(call.op, lambda _: call.send(method), True)
            is_open = isinstance(result, AsyncGeneratorType)
            return _CallStream(call, result) if is_open else streams.follow(call.op, result)

        relay = streams.async_generator_function(open_stream)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = translate(*args, **kwargs)
            return method(*args, **kwargs) if call is None else relay(call)

        return wrapper

    return wrap


@contextmanager
def _noting_failure(call: Call) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        call.failed(error)
        raise


class _CallStream(streams.Stream):
    def __init__(self, call: Call, source: Any) -> None:
        super().__init__(call.op, source)
        self._call = call

    async def end(self, wait: bool, error: BaseException | None, returned: Any = None) -> None:
        await super().end(wait, error, returned)
        if error is None:
            self._call.drained()
