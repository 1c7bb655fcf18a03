"""What the parts of the Pydantic AI adapter share."""

from __future__ import annotations

from typing import Any, Final, TypeVar

from pydantic_ai import exceptions

from ...core import internal
from ...kit import ActiveRun, Format, Operation, Reading, ToolCall
from ..frameworks import PYDANTIC_AI
from .recovery import Results

Op = TypeVar("Op", bound=Operation)

contain: Final = PYDANTIC_AI.contain

STREAMED: Final = "it is streamed straight to its reader"


class PydanticRun(ActiveRun):
    is_streamed = is_watched_outside = False

    def adopt(self, op: Op) -> Op:
        results = self.step and internal.engine_of(self.step)
        if isinstance(op, ToolCall) and isinstance(results, Results) and results.were_recorded:
            internal.set_engine(op, Results(follows_replay=op))
        return super().adopt(op)


class ToolResults(Format[Any]):
    def read_error(self, op: ToolCall, error: BaseException) -> Reading:
        """Hooks see the tool's own exception, not the one that Pydantic AI wraps it in."""
        is_wrapper = isinstance(error, exceptions.ToolRetryError | exceptions.ToolFailedError)
        return Reading(failure=error.__cause__ if is_wrapper else None)
