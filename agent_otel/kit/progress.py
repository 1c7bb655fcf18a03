"""The state of one run: its open step, and what its hooks have raised."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Final

from ..core import internal
from ..core.internal import Operation, Reject, Run, Signal, Step, outcomes, refuse_unseen, run_sync
from .attachment import Attachment, Op

_NOT_FINISHED: Final = (outcomes.PAUSED, outcomes.CANCELLED)


class Halt(BaseException):
    """Carries its `__cause__`, which a hook raised, past a framework's `except Exception`."""


class RunProgress:
    """The part of `ActiveRun` that its calls use.

    A method that takes `wait` never suspends when that is false, so `run_sync` can call it.
    """

    # An exception class that the framework lets through, if it would catch or retry a hook's.
    # The hook's exception travels as its `__cause__`, and is raised again at the run's end.
    carrier: ClassVar[type[BaseException] | None] = None
    # Whether a tool call must always be answered. A `Stop` or a guard's crash there then becomes
    # an error result, and is raised before the next step.
    defers_tool_errors: ClassVar[bool] = False
    # Whether the framework raises its own exception in place of a `Stop` or a `Reject`.
    wraps_signals: ClassVar[bool] = False
    # Whether the adapter gives the framework a final step's output as hooks left it.
    rewrites_step_output: ClassVar[bool] = True

    def __init__(self, attachment: Attachment, run: Run) -> None:
        self.attachment, self.run = attachment, run
        self.contain = attachment.adapter.framework.contain
        self.step: Step | None = None
        self.veto: Reject | None = None  # Of finishing. It stands until another step begins.
        self._deferred: Exception | None = None

    # Steps

    async def begin_step(self, messages: Any, wait: bool = True) -> Step:
        """End the open step and begin another. It lasts until its tool calls are answered."""
        self.raise_deferred()
        with self.carrying():
            await self.end_step(wait)
            step, self.veto = self.prepare(Step(messages, parent=self.run)), None
            if not self.rewrites_step_output:
                internal.add_limits(step, {"output": "rewrite the model call's output instead"})
            self.step = await step.astart() if wait else step.start()
        return step

    async def finish_step(self, output: Any, final: bool, wait: bool = True) -> str | None:
        """The model has replied. Returns the reason to go on, if a hook vetoes finishing.

        Hooks judge a final step now, and may rewrite its `output`. Any other stays open.
        """
        self.raise_deferred()
        if (step := self.step) is None:
            return None
        step.output, step.final = output, final
        if not final:
            internal.limit(step, "its tool calls have already run", "output")
            return None
        with self.carrying():
            try:
                await self.end_step(wait)
            except Reject as veto:
                if veto.final:
                    raise
                self.veto = veto
                return veto.reason
        return None

    def begin_step_sync(self, messages: Any) -> Step:
        return run_sync(self.begin_step(messages, wait=False))

    def finish_step_sync(self, output: Any, final: bool) -> str | None:
        return run_sync(self.finish_step(output, final, wait=False))

    async def end_step(self, wait: bool = True, error: BaseException | None = None) -> None:
        step, self.step = self.step, None
        if step is not None:
            error = self.uncarry(error) if error else internal.active_stop(self.run)
            await internal.end_operation(step, wait, error, None, None)

    def prepare(self, op: Op) -> Op:
        """Apply the framework's limits, and leave `op`'s span to whoever makes the run's."""
        if not internal.has_own_span(self.run):
            internal.leave_span_to_framework(op)
        return self.attachment.prepare(op)

    def open(self, op: Operation, at_ns: int = 0) -> None:
        """Open an operation that has a body. An override may then add hooks, before any runs."""
        internal.open_operation(op, at_ns)

    # Hooks' exceptions

    def carry(self, error: Exception, op: Operation | None = None) -> BaseException:
        """What to raise into the framework for an exception from a hook of `op`, or of a step."""
        if self.carrier is None or isinstance(error, self.carrier):
            return error
        carrier = self.carrier(f"agent-otel: a hook raised {type(error).__name__}")
        carrier.__cause__ = error
        return carrier

    @contextmanager
    def carrying(self) -> Iterator[None]:
        """Apply `carry` to what the block raises."""
        try:
            yield
        except Exception as error:
            if (carrier := self.carry(error)) is error:
                raise
            raise carrier from error

    def uncarry(self, error: BaseException) -> BaseException:
        """The hook's exception in a carrier, even inside an exception group; else `error`."""
        if self.carrier is None:
            return error
        if isinstance(error, BaseExceptionGroup) and (group := error.subgroup(self.carrier)):
            return self.uncarry(group.exceptions[0])
        return error.__cause__ or error if isinstance(error, self.carrier) else error

    def defer(self, error: Exception) -> None:
        self._deferred = self._deferred or error

    def raise_deferred(self) -> None:
        if self._deferred is not None:
            raise self.carry(self._deferred)

    # The run's body

    def begin_attempt(self) -> None:
        """Fail closed if this release hides operations that one of the run's guards selects."""
        self.veto = self._deferred = None
        for what, kinds in self.attachment.adapter.choice.unseen:
            internal.context.call_in(
                internal.context.handed_on(self.run), refuse_unseen, what, *kinds
            )

    async def conclude(self, wait: bool) -> None:
        """The framework has returned. Raise what it swallowed, and end the last step."""
        if self._deferred is not None:
            raise self._deferred
        if self.run.outcome not in _NOT_FINISHED:  # Else the step ends as its run does.
            await self.end_step(wait)
        if not internal.end_ns(self.run):
            internal.raise_if_stopped(self.run)
        if self.veto is not None and self.run.outcome not in _NOT_FINISHED:
            raise Reject(self.veto.reason, self.veto.by)

    def cause_of(self, error: BaseException) -> BaseException:
        """The hook's exception that the framework's `error` stands for; else `error`."""
        error = self.uncarry(error)
        if not isinstance(error, Exception):
            return error
        if self._deferred is not None:
            return self._deferred
        if not self.wraps_signals:
            return error
        cause = error.__cause__ if isinstance(error.__cause__, Signal) else error
        return internal.active_stop(self.run) or outcomes.stop_behind(error) or cause
