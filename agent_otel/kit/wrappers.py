"""Builds the wrappers that turn a call of a framework's function into an operation."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ..core.internal import Operation
from .active_run import ActiveRun
from .calls import Send
from .formats import Format, StreamFormat
from .patching import Wrap


class Call(NamedTuple):
    """The arguments for `active.call`, or for `active.stream` if `form` is a `StreamFormat`."""

    active: ActiveRun
    op: Operation
    send: Send
    form: Format[Any] = Format()


# Takes the original function and its arguments. None leaves the call alone.
Translate: TypeAlias = Callable[..., Call | None]


def intercepting(translate: Translate, is_async: bool | None = None) -> Wrap:
    """`is_async` is for a plain function that returns a coroutine or an async iterator.

    Another library's wrapper can turn any async method into one.
    """

    def wrap(original: Any) -> Any:
        streams_async = (
            is_kind(inspect.isasyncgenfunction, original) if is_async is None else is_async
        )

        def function(*args: Any, **kwargs: Any) -> Any:
            if (call := translate(original, *args, **kwargs)) is None:
                return original(*args, **kwargs)
            active, op, send, form = call
            if not isinstance(form, StreamFormat):
                return (active.call if is_async else active.call_sync)(op, send, form)
            return (active.stream if streams_async else active.stream_sync)(op, send, form)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            if (call := translate(original, *args, **kwargs)) is None:
                return await original(*args, **kwargs)
            return await call.active.call(call.op, call.send, call.form)

        return coroutine if is_kind(inspect.iscoroutinefunction, original) else function

    return wrap


def during(run_class: type[ActiveRun], handler: Callable[..., Any]) -> Wrap:
    """In a run of this class, call `handler(active, original, *args, **kwargs)` instead."""

    def wrap(original: Any) -> Any:
        def function(*args: Any, **kwargs: Any) -> Any:
            if (active := run_class.current()) is None:
                return original(*args, **kwargs)
            return handler(active, original, *args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        return coroutine if is_kind(inspect.iscoroutinefunction, original) else function

    return wrap


def is_kind(test: Callable[[Any], bool], function: Any) -> bool:
    """Another library may have put a plain function around it."""
    return test(function) or test(inspect.unwrap(function))
