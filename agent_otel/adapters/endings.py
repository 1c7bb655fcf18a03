"""Endings that frameworks hide: failures turned into text, and a `Stop` inside their own errors."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from ..core.internal import Operation, Reject, Stop, outcomes, streams


def step_limit() -> Stop:
    """The error to record where a framework returns, rather than raises, at its limit on turns."""
    return Stop("the framework's step limit was reached", by=outcomes.STEP_LIMIT)


def stop_behind(error: BaseException, op: Operation) -> Stop | None:
    """The `Stop` to raise to the run's caller, where the framework raised `error` in its place."""
    if isinstance(error, Exception):
        return op._active_stop() or outcomes.stop_behind(error)
    return None


def ending_of(
    stream: streams.Stream, error: BaseException | None, is_done: Callable[[], bool]
) -> BaseException | None:
    """To leave a stream cancels it unless `is_done()`, whatever the framework's clean-up raises."""
    if not stream.is_left:
        return error
    return None if is_done() else GeneratorExit()


def call_seeing_failures(op: Operation, body: Callable[[Any], Any]) -> Any:
    """As `op.call`, for a body that hides the exception that the adapter gave to `op.fail`.

    Hooks get that exception, so that `around` can try again. If none recovers, the framework gets
    back whatever it made of it.
    """
    latest = _Attempt(op)

    def attempt(op: Operation) -> Any:
        with latest:
            latest.result = body(op)
        return latest.for_hooks()

    try:
        return op.call(attempt)
    except Exception as error:
        if not latest.stands(error):
            raise
    return latest.for_framework()


async def acall_seeing_failures(op: Operation, body: Callable[[Any], Awaitable[Any]]) -> Any:
    latest = _Attempt(op)

    async def attempt(op: Operation) -> Any:
        with latest:
            latest.result = await body(op)
        return latest.for_hooks()

    try:
        return await op.acall(attempt)
    except Exception as error:
        if not latest.stands(error):
            raise
    return latest.for_framework()


class _Attempt:
    """The latest run of a body: its hidden failure, and the result or exception that hid it."""

    def __init__(self, op: Operation) -> None:
        self._op = op
        self._failure: BaseException | None = None
        self._disguise: Exception | None = None
        self.result: Any = None

    def __enter__(self) -> None:
        self._failure = self._disguise = None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not (isinstance(self._op.error, BaseException) and isinstance(error, Exception | None)):
            return False
        self._failure, self._disguise = self._op.error, error
        return True

    def for_hooks(self) -> Any:
        if isinstance(self._op.error, BaseException):
            raise self._op.error
        return self.result

    def stands(self, error: Exception) -> bool:
        """Whether the operation ended with the hidden failure, rather than a hook's decision."""
        op = self._op
        is_decision = isinstance(error, Reject) and op.outcome == outcomes.REJECTED
        return error is self._failure and not is_decision and op._active_stop() is None

    def for_framework(self) -> Any:
        if self._disguise is not None:
            raise self._disguise
        return self.result
