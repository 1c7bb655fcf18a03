"""`@agent`, `@tool` and `@hookable`: each call of a function becomes an operation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from types import AsyncGeneratorType
from typing import Any, TypeAlias, TypeVar, overload

from . import lifecycle, streams
from .hooks import as_hooks
from .operations import Action, Run, ToolCall
from .parameters import Parameters

F = TypeVar("F", bound=Callable[..., Any])

Decorated: TypeAlias = Run | ToolCall | Action
# Makes the operation from the function's name and the `self` it was called on.
Opener: TypeAlias = Callable[[str, Any], Decorated]


@overload
def agent(fn: F, /, *, name: str | None = ..., hooks: object = ..., inherit: bool = ...) -> F: ...
@overload
def agent(
    name: str | None = ..., *, hooks: object = ..., inherit: bool = ...
) -> Callable[[F], F]: ...
def agent(
    target: Any = None, /, *, name: str | None = None, hooks: object = None, inherit: bool = True
) -> Any:
    """Make each call a `Run`.

    The first argument is its `input`. Arguments called `session_id` and `user_id` are taken as
    the run's.
    """
    own_hooks = as_hooks(hooks)
    return _decorator(
        target,
        name,
        lambda label, owner: Run(label, instance=owner, hooks=own_hooks, inherit=inherit),
    )


@overload
def tool(fn: F, /, *, name: str | None = ...) -> F: ...
@overload
def tool(name: str | None = ...) -> Callable[[F], F]: ...
def tool(target: Any = None, /, *, name: str | None = None) -> Any:
    """Make each call a `ToolCall`."""
    return _decorator(target, name, lambda label, owner: ToolCall(label))


@overload
def hookable(fn: F, /, *, name: str | None = ...) -> F: ...
@overload
def hookable(name: str | None = ...) -> Callable[[F], F]: ...
def hookable(target: Any = None, /, *, name: str | None = None) -> Any:
    """Make each call an `Action`. A method is named `RuntimeClass.method`."""
    is_named = name is not None or isinstance(target, str)

    def open_action(label: str, owner: Any) -> Action:
        if owner is None or is_named:
            return Action(label)
        return Action(f"{(owner if isinstance(owner, type) else type(owner)).__name__}.{label}")

    return _decorator(target, name, open_action)


def _decorator(target: Any, name: str | None, opener: Opener) -> Any:
    if target is None or isinstance(target, str):
        return lambda fn: _wrap(fn, name or target, opener)
    return _wrap(target, name, opener)


def _wrap(fn: Any, name: str | None, opener: Opener) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(_wrap(fn.__func__, name, opener))
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"only a function or a method can be decorated, not {fn!r}")
    label = name or getattr(fn, "__name__", type(fn).__name__)
    parameters = Parameters(fn)
    bound_to = fn.__self__ if inspect.ismethod(fn) else None

    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Decorated, Any]:
        owner = parameters.receiver(args) if bound_to is None else bound_to
        op = opener(label, owner)
        op.instance = owner
        given = op.args = parameters.by_name(args, kwargs)
        first = given.get(parameters.first or "")
        if isinstance(op, Run):
            op.input = first
            op.session_id, op.user_id = given.get("session_id"), given.get("user_id")
            if parameters.first is None:
                op._cannot = {"input": f"{label} has no named parameter to pass it to"}
        else:
            op.function = wrapper  # Its attributes hold the marks of decorators on either side.

        def body(op: Decorated) -> Any:
            named = op.args
            if isinstance(op, Run) and parameters.first and op.input is not first:
                named = {**named, parameters.first: op.input}
            if named is given:
                return fn(*args, **kwargs)
            new_args, new_kwargs = parameters.as_call(named, args)
            return fn(*new_args, **new_kwargs)

        return op, body

    def function(*args: Any, **kwargs: Any) -> Any:
        op, body = prepare(args, kwargs)
        return op.call(body)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        op, body = prepare(args, kwargs)
        return await op.acall(body)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        items = function(*args, **kwargs)
        return None if items is None else (yield from items)

    async def open_stream(*args: Any, **kwargs: Any) -> Any:
        op, body = prepare(args, kwargs)
        op._open()
        result = await lifecycle.perform(op, body, True)
        if isinstance(result, AsyncGeneratorType):
            return streams.Stream(op, result)
        return streams.follow(op, result)

    wrapper: Callable[..., Any] = function
    if inspect.isasyncgenfunction(fn):
        wrapper = streams.async_generator_function(open_stream)
    elif inspect.isgeneratorfunction(fn):
        wrapper = generator
    elif inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
        wrapper = coroutine
    return functools.update_wrapper(wrapper, fn)
