"""What the parts of the Pydantic AI adapter share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final

from pydantic_ai import exceptions

from ...core.internal import ModelCall, ToolCall
from .. import clients
from ..base import Containment, Op
from ..endings import acall_seeing_failures
from ..frameworks import PYDANTIC_AI
from ..loops import Loop
from .recovery import Results

contain: Final = Containment(f"{PYDANTIC_AI.name} adapter")

STREAMED: Final = "it is streamed straight to its reader"


class PydanticLoop(Loop):
    is_streamed = is_watched_outside = False

    def adopt(self, op: Op) -> Op:
        super().adopt(op)._own_span &= self.run._own_span
        if isinstance(op, ModelCall):
            clients.listen(op, self.attachment)
        results = self.step and self.step._engine
        if isinstance(op, ToolCall) and isinstance(results, Results) and results.were_recorded:
            op._engine = Results(follows_replay=op)
        return op


async def use_tool(call: ToolCall, run: Callable[[dict[str, Any]], Awaitable[Any]]) -> Any:
    """Hooks see the tool's own exception, not the one that Pydantic AI wraps it in."""

    async def body(call: ToolCall) -> Any:
        try:
            return await run(call.args)
        except (exceptions.ToolRetryError, exceptions.ToolFailedError) as error:
            if call.error is None and error.__cause__ is not None:
                call.fail(error.__cause__)
            raise

    return await acall_seeing_failures(call, body)
