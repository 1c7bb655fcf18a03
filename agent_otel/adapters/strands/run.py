"""What the parts of the Strands adapter share."""

from __future__ import annotations

from typing import Any, Final

from ..base import Containment
from ..frameworks import STRANDS
from ..loops import Loop, LoopAdapter

contain: Final = Containment(f"{STRANDS.name} adapter")


class StrandsLoop(Loop):
    adapter: LoopAdapter
    answered_interrupts: tuple[str, ...] = ()
    veto: str | None = None
    limit: str | None = None  # The one that a graph or a swarm has reached.
    crash: Exception | None = None  # Of a tool's guard. Strands would only tell the model of it.

    @classmethod
    def of(cls, agent: Any) -> StrandsLoop | None:
        """Middleware cannot be removed, so it asks on every call whether it is still wanted."""
        loop = cls.here()
        return loop if loop is not None and loop.run.instance is agent else None

    def raise_if_crashed(self) -> None:
        if self.crash is not None:
            raise self.crash


def as_message(output: Any) -> Any:
    """Hooks may give plain text where Strands wants the model's message."""
    if isinstance(output, dict):
        return output
    return {"role": "assistant", "content": [{"text": str(output)}]}
