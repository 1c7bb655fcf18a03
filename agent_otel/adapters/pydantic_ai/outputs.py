"""Running an output function is a `ToolCall`. A plain structured output runs no code, and is none.

A capability sees neither the function's arguments by name nor which member of a union is to run,
so the private functions that call the user's code are wrapped.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final, get_args, get_origin

from pydantic_ai import exceptions, output

from ...kit import Feature, Route, Seam, ToolCall, field, limit, outcomes, refuse_unseen
from .run import PydanticRun, ToolResults, contain

_DEFAULT_TOOL_NAME: Final = "final_result"
_MARKERS: Final = (output.ToolOutput, output.NativeOutput, output.PromptedOutput, output.TextOutput)
_CALL: Final = Seam("pydantic_ai._function_schema:FunctionSchema.call")

# The `RunContext` of the output being processed, which the action of a choice is not given.
_processing: Final[ContextVar[Any]] = ContextVar("agent_otel.output", default=None)


class _OutputResults(ToolResults):
    def write_error(self, op: ToolCall, text: str) -> Any:
        raise exceptions.ModelRetry(text) from None  # A result would end the run.


class _WatchedSchema:
    """Stands in for a `FunctionSchema`, so that Pydantic AI handles a refusal as a retry."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema

    def __getattr__(self, name: str) -> Any:
        return getattr(self._schema, name)

    async def call(self, args: Any, ctx: Any) -> Any:
        return await _run(
            ctx, self._schema.function, args, lambda args: self._schema.call(args, ctx)
        )


def refuse_unseen_functions(output_type: Any) -> None:
    """If a seam is lost, tool guards fail closed, but only for agents that depend on it."""
    for member in () if FUNCTIONS.is_present and CHOICES.is_present else _members(output_type):
        if not FUNCTIONS.is_present and _is_function(member):
            refuse_unseen(FUNCTIONS.name, ToolCall)
        if not CHOICES.is_present and _is_choices(member):
            refuse_unseen(CHOICES.name, ToolCall)


def _is_function(member: Any) -> bool:
    return callable(member) and not isinstance(member, type) and get_origin(member) is None


def _is_choices(member: Any) -> bool:
    """`Choices` returns a class that it defines. So does `StructuredDict`, but that is a dict."""
    is_defined_there = isinstance(member, type) and member.__module__ == output.__name__
    return is_defined_there and not issubclass(member, dict) and hasattr(output, "Choices")


def _members(spec: Any) -> list[Any]:
    if isinstance(spec, _MARKERS):
        return _members(field(spec, "output", "outputs", "output_function"))
    parts = spec if isinstance(spec, Sequence) and not isinstance(spec, str) else get_args(spec)
    return [member for part in parts for member in _members(part)] or [spec]


@contextmanager
def processing(ctx: Any) -> Iterator[None]:
    token = _processing.set(ctx)
    try:
        yield
    finally:
        _processing.reset(token)


@contain
def report_invalid(active: PydanticRun, ctx: Any, name: str, args: Any, error: Exception) -> None:
    cause = error.__cause__ if isinstance(error, exceptions.ToolRetryError) else None
    active.report(_new_call(ctx, name, args), cause or error)


def _wrap_function(execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def wrapper(function_schema: Any, *args: Any, **kwargs: Any) -> Any:
        return await execute(_WatchedSchema(function_schema), *args, **kwargs)

    return wrapper


def _wrap_choice(execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def wrapper(action: Any) -> Any:
        return await _run(_processing.get(), action, None, lambda args: execute(action))

    return wrapper


async def _run(ctx: Any, function: Any, args: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
    if ctx is None or (active := PydanticRun.find(ctx)) is None:
        return await execute(args)
    name = field(field(function, "func") or function, "__name__") or type(function).__name__
    call = _new_call(ctx, name, args)
    call.function = function
    if args is None:
        limit(call, "the action of a choice takes no arguments", "args")
    too_early: Exception | None = None

    async def send(call: ToolCall) -> Any:
        nonlocal too_early
        try:
            return await execute(call.args)
        except exceptions.ModelRetry as retry:
            if not ctx.partial_output:
                raise
            # It only asks to be called again once more of the stream has come.
            too_early, call.outcome = retry, outcomes.CANCELLED

    result = await active.call(call, send, _OutputResults())
    if too_early is not None and call.outcome == outcomes.CANCELLED:
        raise too_early
    return result


def _new_call(ctx: Any, name: str, args: Any) -> ToolCall:
    if ctx.tool_name and not ctx.tool_name.startswith(_DEFAULT_TOOL_NAME):
        name = ctx.tool_name
    return ToolCall(name, args, ctx.tool_call_id)


FUNCTIONS: Final = Feature(
    "calls of output functions",
    [
        Route([Seam(f"pydantic_ai._output:{name}", _wrap_function, ("function_schema",)), _CALL])
        for name in ("execute_output_function", "execute_traced_output_function")
    ],
)
CHOICES: Final = Feature(
    "calls of the actions of choices",
    [
        Route(
            [
                Seam("pydantic_ai._output:execute_choice_action", _wrap_choice, ("action",)),
                Seam("pydantic_ai.capabilities:AbstractCapability.wrap_output_process"),
            ]
        )
    ],
    only_if="pydantic_ai.output:Choices",
)
