"""`@agent`, `@tool` and `@hookable`: each call of a function becomes an operation."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeAlias, TypeVar, overload

from ..hooks.chain import ActiveHooks
from ..hooks.collection import as_hooks
from ..lifecycle import phases, streams
from ..lifecycle.sync import run_sync
from ..propagation import services
from . import same_call
from .base import Run
from .deferred import DeferredFunction, take_origin, take_scope
from .kinds import Action, ToolCall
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


def _function_holders(fn: Any) -> list[str]:
    """If `fn` is a framework's tool object that stands in for a function, where it keeps that."""
    own = getattr(fn, "__dict__", {}) if "Tool" in type(fn).__name__ else {}
    holders = [key for key, value in own.items() if value is own.get("__wrapped__", fn)]
    return holders if len(holders) > 1 else []


def _wrap(fn: Any, name: str | None, opener: Opener) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(_wrap(fn.__func__, name, opener))
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"only a function or a method can be decorated, not {fn!r}")
    if holders := _function_holders(fn):
        # The framework knows its tool by its class, so the function inside is decorated instead.
        tool = copy.copy(fn)
        vars(tool).update(dict.fromkeys(holders, _wrap(fn.__wrapped__, name, opener)))
        return tool
    services.note_app(sys._getframe())
    label = name or getattr(fn, "__name__", type(fn).__name__)
    parameters = Parameters(fn)
    bound_to = fn.__self__ if inspect.ismethod(fn) else None

    def open_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
        """None if an adapter has opened this very call."""
        (origin, reader), scope = take_origin(kwargs), take_scope(kwargs)
        owner = parameters.receiver(args) if bound_to is None else bound_to
        op = opener(label, owner)
        op.instance, op.parent = owner, op._parent_under(origin)
        op._scope = scope or op._scope
        op.args = parameters.by_name(args, kwargs)
        if isinstance(op, Run):
            op.input = op.args.get(parameters.first or "")
            op.session_id, op.user_id = op.args.get("session_id"), op.args.get("user_id")
            if parameters.first is None:
                op._limits = {"input": f"{label} has no named parameter to pass it to"}
        else:
            op.function = wrapper  # Its attributes hold the marks of decorators on either side.
        if isinstance(op, ToolCall):
            op._is_decorated = True
        call = _Call(op, fn, parameters, args, kwargs)
        if isinstance(op, ToolCall) and reader is None:
            return call if same_call.open_decorated(op) else None
        op._open()
        if reader is not None and getattr(op, "_inherit", True):
            op._active_hooks = functools.reduce(
                ActiveHooks.joined, reader._active_hooks.sources, op._active_hooks
            )
            op._chain = op._active_hooks.chain(type(op))
        return call

    # These two call `fn` from their own frame where they can: each frame that a level of nesting
    # takes brings the recursion limit nearer.

    def function(*args: Any, **kwargs: Any) -> Any:
        if (call := open_call(args, kwargs)) is None:
            return fn(*args, **kwargs)
        op = call.op
        if op._chain.around:
            return streams.follow(op, run_sync(phases.perform(op, call.body, False)))
        run_sync(phases.begin(op, False, has_body=True))
        try:
            with phases.Attempt(op):
                args, kwargs = call.arguments()
                op._take_result(result := fn(*args, **kwargs))
        except BaseException as error:
            run_sync(phases.close(op, False, error))
            raise
        return streams.follow(op, run_sync(phases.returned(op, result, False)))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if (call := open_call(args, kwargs)) is None:
            return await fn(*args, **kwargs)
        op = call.op
        if op._chain.around:
            return streams.follow(op, await phases.perform(op, call.body, True))
        await phases.begin(op, True, has_body=True)
        try:
            with phases.Attempt(op):
                args, kwargs = call.arguments()
                op._take_result(result := await fn(*args, **kwargs))
        except BaseException as error:
            await phases.close(op, True, error)
            raise
        return streams.follow(op, await phases.returned(op, result, True))

    def open_stream(*args: Any, **kwargs: Any) -> Any:
        if (call := open_call(args, kwargs)) is None:
            return fn(*args, **kwargs)
        result = run_sync(phases.perform(call.op, call.body, False))
        if isinstance(result, GeneratorType):
            return streams.Stream(call.op, result)
        return streams.follow(call.op, result)

    async def open_async_stream(*args: Any, **kwargs: Any) -> Any:
        if (call := open_call(args, kwargs)) is None:
            return fn(*args, **kwargs)
        result = await phases.perform(call.op, call.body, True)
        if isinstance(result, AsyncGeneratorType):
            return streams.Stream(call.op, result)
        return streams.follow(call.op, result)

    wrapper: Callable[..., Any] = function
    if inspect.isasyncgenfunction(fn):
        wrapper = DeferredFunction(streams.async_generator_function(open_async_stream))
    elif inspect.isgeneratorfunction(fn):
        wrapper = DeferredFunction(streams.generator_function(open_stream))
    elif inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
        wrapper = DeferredFunction(coroutine)
    return functools.update_wrapper(wrapper, fn)


class _Call:
    """One call of a decorated function, whose arguments hooks may rewrite."""

    __slots__ = ("_as_made", "_fn", "_given", "_input", "_parameters", "op")

    def __init__(
        self,
        op: Decorated,
        fn: Callable[..., Any],
        parameters: Parameters,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.op, self._fn, self._parameters, self._as_made = op, fn, parameters, (args, kwargs)
        self._given, self._input = op.args, getattr(op, "input", None)

    def arguments(self) -> tuple[Any, dict[str, Any]]:
        op, named, first = self.op, self.op.args, self._parameters.first
        if isinstance(op, Run) and first and op.input is not self._input:
            named = {**named, first: op.input}
        if named is self._given:
            return self._as_made
        return self._parameters.as_call(named, self._as_made[0])

    def body(self, op: Decorated) -> Any:
        args, kwargs = self.arguments()
        return self._fn(*args, **kwargs)
