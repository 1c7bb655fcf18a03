"""Endings that frameworks hide: failures turned into text, and a `Stop` inside their own errors."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from ..core import outcomes
from ..core.errors import Reject, Stop
from ..core.operation import Operation
from ..core.streams import Stream


def step_limit() -> Stop:
    """The error to record where a framework returns, rather than raises, at its limit on turns."""
    return Stop("the framework's step limit was reached", by=outcomes.STEP_LIMIT)


def stop_behind(error: BaseException, op: Operation) -> Stop | None:
    """The `Stop` to raise to the run's caller, where the framework raised `error` in its place."""
    if isinstance(error, Exception):
        return op._stop_in_force() or outcomes._stop_behind(error)
    return None


def ending_of(
    stream: Stream, error: BaseException | None, is_done: Callable[[], bool]
) -> BaseException | None:
    """To leave a stream cancels it unless `is_done()`, whatever the framework's clean-up raises."""
    if not stream.is_left:
        return error
    return None if is_done() else GeneratorExit()


async def acall_seeing_failures(op: Operation, body: Callable[[Any], Awaitable[Any]]) -> Any:
    """As `op.acall`, for a body that hides the exception that the adapter gave to `op.fail`.

    Hooks get that exception, so that `around` can try again. The framework gets back whatever it
    made of it.
    """
    failure: BaseException | None = None
    disguise: Exception | None = None
    result: Any = None

    async def attempt(op: Operation) -> Any:
        nonlocal failure, disguise, result
        failure = disguise = None
        try:
            result = await body(op)
        except Exception as error:
            if not isinstance(op.error, BaseException):
                raise
            disguise = error
        if isinstance(op.error, BaseException):
            failure = op.error
            raise failure
        return result

    try:
        return await op.acall(attempt)
    except Exception as error:
        is_decision = isinstance(error, Reject) and op.outcome == outcomes.REJECTED
        if error is not failure or is_decision or op._stop_in_force() is not None:
            raise
    if disguise is not None:
        raise disguise
    return result
