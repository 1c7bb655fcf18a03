"""What the parts of the CrewAI adapter share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Final

from crewai.hooks.dispatch import HookAborted

from ...core import internal
from ...core.internal import Operation, Run, Stop
from ..base import Attachment, Containment, Op
from ..frameworks import CREWAI
from ..loops import Loop

contain: Final = Containment(f"{CREWAI.name} adapter")

_OWN_ERRORS: Final = object()


class Halt(HookAborted):
    """Carries what a hook raised to the run's caller. CrewAI retries the task on anything else."""


class CrewLoop(Loop):
    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        self.limit: Stop | None = None
        self.wait: ExitStack | None = None  # While a task's answer is with a person.
        self.recorded_failure: object = None

    async def perform(self, call: Operation, body: Callable[[], Any], wait: bool) -> Any:
        """Run a call, remembering which exceptions are CrewAI's own rather than a hook's."""
        own_errors = call.state[_OWN_ERRORS] = []

        def attempt(call: Operation) -> Any:
            with _noting(own_errors):
                return body()

        async def awaited_attempt(call: Operation) -> Any:
            with _noting(own_errors):
                return await body()

        self.tie(call)
        try:
            return await call.acall(awaited_attempt) if wait else call.call(attempt)
        except Exception as error:
            if any(error is own for own in own_errors):
                raise
            raise halt(error) from error


def call_here(kind: type[Op]) -> Op | None:
    """The open call of this adapter's that the running code is directly in."""
    op = internal.entered()
    return op if isinstance(op, kind) and _OWN_ERRORS in op.state and not op._end_ns else None


def halt(error: Exception) -> Halt:
    return Halt(f"agent-otel: a hook raised {type(error).__name__}")


@contextmanager
def _noting(errors: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        errors.append(error)
        raise
