"""The state of one Strands run."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Any, Final, TypeAlias

from ...kit import ActiveRun, Attachment, Reject, Run
from ..frameworks import STRANDS

Events: TypeAlias = AsyncGenerator[Any, Any]

contain: Final = STRANDS.contain


class StrandsRun(ActiveRun):
    defers_tool_errors = True  # A history with an unanswered tool call cannot be used again.
    wraps_signals = True

    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        self.answered_interrupts: tuple[str, ...] = ()
        self.reached_limit: str | None = None  # Of a graph or a swarm.
        self.tool_use_ids: set[str] = set()  # Of the calls that have reached their tool.
        self._followed_up: Reject | None = None

    @classmethod
    def of_agent(cls, agent: Any) -> StrandsRun | None:
        """The current run, if it is this agent's."""
        active = cls.current()
        return active if active is not None and active.run.instance is agent else None

    def take_veto(self) -> str | None:
        """The reason to go on. It is given once, as a limit may keep the agent from a new step."""
        if self.veto is None or self.veto is self._followed_up:
            return None
        self._followed_up = self.veto
        return self.veto.reason


def as_message(output: Any) -> Any:
    """Hooks may give plain text where Strands wants the model's message."""
    if isinstance(output, dict):
        return output
    return {"role": "assistant", "content": [{"text": str(output)}]}
