"""Running an output function is a `ToolCall`. A plain structured output runs no code, and is none.

A capability sees neither the function's arguments by name nor which member of a union is to run,
so the two functions that call the user's code are wrapped.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final, NamedTuple

from pydantic_ai import exceptions

from ...kit import (
    Feature,
    Route,
    Seam,
    ToolCall,
    field,
    limit,
    outcomes,
)
from .run import PydanticRun, ToolResults, contain

_DEFAULT_TOOL_NAME: Final = "final_result"
_RETRIES: Final = (exceptions.ModelRetry, exceptions.ToolRetryError)


class _Output(NamedTuple):
    active: PydanticRun
    description: Any  # Pydantic AI's `OutputContext`.
    is_partial: bool


_under_way: Final[ContextVar[_Output | None]] = ContextVar("agent_otel.output", default=None)


class _OutputResults(ToolResults):
    def write_error(self, op: ToolCall, text: str) -> Any:
        raise exceptions.ModelRetry(text) from None  # A result would end the run.


@contextmanager
def processing(active: PydanticRun, description: Any, is_partial: bool) -> Iterator[None]:
    token = _under_way.set(_Output(active, description, is_partial))
    try:
        yield
    finally:
        _under_way.reset(token)


@contain
def report_invalid(active: PydanticRun, description: Any, args: Any, error: Exception) -> None:
    cause = error.__cause__ if isinstance(error, exceptions.ToolRetryError) else None
    active.report(_new_call(active, description, description.function_name, args), cause or error)


def _wrap_function(execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def watched(schema: Any, *, args: dict[str, Any], **options: Any) -> Any:
        return await _run(schema.function, args, lambda args: execute(schema, args=args, **options))

    return watched


def _wrap_choice(execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def watched(action: Any) -> Any:
        return await _run(action, None, lambda args: execute(action))

    return watched


async def _run(function: Any, args: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
    if (output := _under_way.get()) is None:
        return await execute(args)
    name = field(field(function, "func") or function, "__name__") or type(function).__name__
    call = _new_call(output.active, output.description, name, args)
    call.function = function
    if args is None:
        limit(call, "the action of a choice takes no arguments", "args")
    too_early: Exception | None = None

    async def send(call: ToolCall) -> Any:
        nonlocal too_early
        try:
            return await execute(call.args)
        except _RETRIES as retry:
            if not output.is_partial:
                raise
            # It only asks to be called again once more of the stream has come.
            too_early, call.outcome = retry, outcomes.CANCELLED

    result = await output.active.call(call, send, _OutputResults())
    if too_early is not None and call.outcome == outcomes.CANCELLED:
        raise too_early
    return result


def _new_call(active: PydanticRun, description: Any, name: str, args: Any) -> ToolCall:
    part = description.tool_call
    if part is not None and not part.tool_name.startswith(_DEFAULT_TOOL_NAME):
        name = part.tool_name
    # Whoever reads a stream runs the function, perhaps outside the run's context.
    parent = active.step or active.run
    return ToolCall(name, args, field(part, "tool_call_id"), parent=parent)


FUNCTIONS: Final = Feature(
    "calls of output functions",
    [
        Route(
            [
                Seam("pydantic_ai._output:execute_output_function", _wrap_function, ("args",)),
                Seam("pydantic_ai._output:execute_choice_action", _wrap_choice, ("action",)),
            ]
        )
    ],
    sees=(ToolCall,),
)
