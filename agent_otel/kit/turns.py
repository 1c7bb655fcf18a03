"""Asks the model again each time that a hook vetoes finishing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ..core import internal
from ..core.internal import Reject
from .progress import RunProgress

# Takes a vetoed reply and the veto's reason, and returns the messages to ask with next.
FollowUp: TypeAlias = Callable[[Any, str], Any]


class Turn:
    """For a framework that stops at the first final answer. `ActiveRun.take_turn` shows its use.

    Once the run has taken `limit` steps, a veto is raised instead of followed up.
    """

    def __init__(
        self,
        progress: RunProgress,
        messages: Any,
        follow_up: FollowUp,
        limit: int | None = None,
        wait: bool = True,
    ) -> None:
        self.messages = messages
        self.output: Any = None  # The reply that stands, as hooks left it.
        self._progress, self._follow_up, self._limit, self._wait = progress, follow_up, limit, wait
        self._is_over = False

    async def begin(self) -> bool:
        """Begin a step, unless a reply stands. `messages` are then as hooks left them."""
        if not self._is_over:
            self.messages = (await self._progress.begin_step(self.messages, self._wait)).messages
        return not self._is_over

    async def __aenter__(self) -> None:
        """The block asks the model. If it raises, the step ends with that."""

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, GeneratorExit):
            await self._progress.end_step(self._wait, error)

    async def finish(self, reply: Any, final: bool) -> None:
        progress, step = self._progress, self._progress.step
        await progress.finish_step(reply, final, self._wait)
        if (veto := progress.veto) is None:
            self.output, self._is_over = reply if step is None else step.output, True
        elif self._limit is not None and internal.steps_taken(progress.run) >= self._limit:
            raise progress.carry(Reject(veto.reason, veto.by, final=True))
        else:
            self.messages = self._follow_up(reply, veto.reason)
