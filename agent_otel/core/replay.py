"""What the core asks of durable execution, which runs an agent's code again to resume it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, TypeVar

if TYPE_CHECKING:
    from .hook import Hook
    from .operation import Operation

F = TypeVar("F", bound=Callable[..., Any])

_HEARS: Final = "_agent_otel_hears_replays"


class Engine:
    """The durable execution that an operation belongs to."""

    def adopt(self, op: Operation) -> None:
        """`op` has opened, and no hook has heard of it yet."""

    def is_replaying(self) -> bool:
        """Whether what happens now has happened, and been reported, before."""
        return False

    def now_ns(self) -> int:
        """The time, if the engine has a clock that reads the same in a replay; else 0."""
        return 0


# The engine whose code is running, if any. Set by an adapter.
engine_here: Callable[[], Engine | None] | None = None


def is_replaying() -> bool:
    engine = None if engine_here is None else engine_here()
    return engine is not None and engine.is_replaying()


def hears_replays(watcher: F) -> F:
    """Mark a watcher that must be called in a replay too, and that counts nothing then."""
    setattr(watcher, _HEARS, True)
    return watcher


def is_deaf_to_replays(watcher: Hook) -> bool:
    return not hasattr(watcher.fn, _HEARS)
