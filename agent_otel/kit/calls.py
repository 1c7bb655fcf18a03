"""The path of every run, model call and tool call between a framework and the hooks."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from inspect import isawaitable
from typing import Any, Final, Generic, NamedTuple, NoReturn, TypeAlias

from ..core import internal
from ..core.internal import (
    HookError,
    Operation,
    Reject,
    Signal,
    ToolCall,
    outcomes,
    phases,
    run_sync,
    streams,
)
from .formats import Format, R, Reading, record, refusal
from .progress import RunProgress

# Calls the framework with the operation's inputs, which hooks may have rewritten.
Send: TypeAlias = Callable[[Any], Any]

INTERRUPTED: Final = "This tool call was interrupted."

_NO_RESULT: Final[Any] = object()
_NOTED: Final = "agent_otel.noted_exception"


def note_exception(op: Operation | None, error: BaseException | None) -> None:
    """Keep an exception that the framework may turn into text.

    If the result then reads as a failure, this is its cause. Use `op.fail` if that is certain.
    """
    if op is not None:
        op.state[_NOTED] = error


def noting_exceptions(body: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """Wraps an async tool's own function, to `note_exception` on the current tool call."""

    async def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            return await body(*args, **kwargs)
        except Exception as error:
            if isinstance(call := internal.current(), ToolCall):
                note_exception(call, error)
            raise

    return noting


class _Failure(NamedTuple):
    """A failed attempt: what hooks saw, and what the framework raised or else returned."""

    cause: BaseException
    raised: BaseException | None
    result: Any = None


class Exchange(Generic[R]):
    """One operation, with its attempts. It keeps the framework's exceptions apart from hooks'."""

    def __init__(self, progress: RunProgress, op: Operation, form: Format[R]) -> None:
        self.progress, self.op, self.form = progress, op, form
        self._is_run = op is progress.run
        self._result = self._output = self._unedited = _NO_RESULT
        self._failures: list[_Failure] = []

    # With a body

    async def call(self, send: Send, began_ns: int = 0, is_open: bool = False) -> R:
        async def body(op: Operation) -> Any:
            try:
                self.begin()
                result = send(op)
                if isawaitable(result):
                    result = await result
            except BaseException as error:
                throw(await self.failed(error, True))
            return await self.succeeded(result, True)

        try:
            if not is_open:
                self.progress.open(self.op, began_ns)
            return self.answer(streams.follow(self.op, await phases.perform(self.op, body, True)))
        except Exception as error:
            failure = error
        return self.recover(failure)

    def call_sync(self, send: Send, began_ns: int) -> R:
        def body(op: Operation) -> Any:
            try:
                self.begin()
                result = send(op)
            except BaseException as error:
                throw(run_sync(self.failed(error, False)))
            return run_sync(self.succeeded(result, False))

        try:
            self.progress.open(self.op, began_ns)
            output = run_sync(phases.perform(self.op, body, False))
            return self.answer(streams.follow(self.op, output))
        except Exception as error:
            failure = error
        return self.recover(failure)

    # From callbacks

    async def end(self, result: R, wait: bool, at_ns: int) -> R:
        try:
            try:
                await self.succeeded(result, wait)
            except BaseException as error:
                await internal.end_operation(self.op, wait, error, None, at_ns or None)
                raise
            await internal.end_operation(self.op, wait, None, None, at_ns or None)
            return self.answer(self.op.output)
        except Exception as error:
            failure = error
        return self.recover(failure)

    # One attempt

    def begin(self) -> None:
        self._result = self._output = self._unedited = _NO_RESULT
        if self._is_run:
            self.progress.begin_attempt()

    async def succeeded(self, result: R, wait: bool) -> Any:
        """Read a result and return its output. A failure hidden in it is raised, for `around`."""
        op, reading = self.op, Reading(result)
        with self.progress.contain:
            reading = self.form.read(op, result)
        if (noted := op.state.pop(_NOTED, None)) and reading.failure and not reading.outcome:
            reading = reading._replace(failure=noted)
        with self.progress.contain:
            record(op, reading)
        self._result, self._output = result, op.output
        if self.form.builds_output:
            self._keep_unedited()
        if self._is_run:
            try:
                await self.progress.conclude(wait)
            except BaseException as error:
                await self.progress.end_step(wait, error)
                raise
        elif reading.outcome is None and _is_retryable(cause := op.error):
            assert isinstance(cause, BaseException)
            self._failures.append(_Failure(cause, None, result))
            op.output = None
            raise cause
        return op.output

    def _keep_unedited(self) -> None:
        chain = internal.chain_of(self.op)
        if chain.after or chain.around:
            with suppress(Exception):  # Such as an output that holds a lock.
                if (unedited := deepcopy(self._output)) == self._output:
                    self._unedited = unedited

    async def failed(self, error: BaseException, wait: bool) -> BaseException:
        """The framework has raised. Returns the exception that hooks are to see."""
        op, progress = self.op, self.progress
        op.state.pop(_NOTED, None)
        cause = progress.cause_of(error) if self._is_run else progress.uncarry(error)
        is_own = cause is error
        if is_own:
            cause = self._read_error(error)
            self._failures.append(_Failure(cause, error))
        if self._is_run:
            await progress.end_step(wait, cause)
        if is_own and cause is not error and not isinstance(error, Exception):
            # A cancellation that stands for a time limit, say. It must go on as it is.
            await phases.close(op, False, cause)
            return error
        return cause

    def _read_error(self, error: BaseException) -> BaseException:
        op, cause = self.op, None
        with self.progress.contain:
            if (reading := self.form.read_error(op, error)) is not None:
                cause = reading.failure
                record(op, reading._replace(failure=None))
        if isinstance(error, Exception) and not self._is_run and _is_retryable(op.error):
            cause = op.error
        return cause if isinstance(cause, BaseException) else error

    # The end

    def answer(self, output: Any) -> R:
        """The framework's own result, unless a hook has rewritten the output."""
        if self._result is _NO_RESULT:
            return self.form.write(self.op, output, None)
        if output is self._output:
            if self._unedited is _NO_RESULT or self._unedited == output:
                return self._result  # type: ignore[no-any-return]
            if reason := internal.limits_of(self.op).get("output"):
                raise HookError(f"a hook cannot edit the output: {reason}")
        return self.form.write(self.op, output, self._result)

    def recover(self, error: Exception) -> R:
        """The operation has ended with `error`. Return a result for the framework, or raise."""
        op, progress = self.op, self.progress
        is_tool = isinstance(op, ToolCall)
        is_decision = isinstance(error, Signal) and op.outcome != outcomes.ERROR
        for failure in reversed(self._failures):
            if error is failure.cause and not (is_decision and (is_tool or not failure.raised)):
                if failure.raised is None:
                    return failure.result  # type: ignore[no-any-return]
                throw(failure.raised)
        if is_tool and isinstance(error, Reject) and op.outcome == outcomes.REJECTED:
            return self.form.write_error(op, refusal(error))
        if is_tool and progress.defers_tool_errors and outcomes.control_flow(error) is None:
            progress.defer(error)
            text = refusal(error) if isinstance(error, Signal) else INTERRUPTED
            return self.form.write_error(op, text)
        raise error if self._is_run else progress.carry(error, op)

    def pass_through(self, error: BaseException) -> None:
        """Treat `error` as the framework's own, should the operation end with it."""
        self._failures.append(_Failure(error, error))


def _is_retryable(error: object) -> bool:
    """A signal that was recorded and never raised is the framework's own decision, not a fault."""
    is_decision = isinstance(error, Signal) and error.__traceback__ is None
    return isinstance(error, Exception) and not is_decision


def throw(error: BaseException) -> NoReturn:
    """Raise `error` with the `__context__` that it has, whatever is being handled now."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
