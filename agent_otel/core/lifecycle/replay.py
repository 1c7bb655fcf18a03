"""The core's interface to durable execution, which resumes an agent by running it again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, TypeVar

if TYPE_CHECKING:
    from ..hooks.hook import Hook

F = TypeVar("F", bound=Callable[..., Any])

_RUNS_IN_REPLAYS: Final = "_agent_otel_runs_in_replays"


class Engine:
    """The durable execution that an operation belongs to."""

    def adopt(self, op: Any) -> None:
        """`op` has opened, and no hook has run for it yet."""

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


def runs_in_replays(watcher: F) -> F:
    """Mark a watcher that must be called in a replay too, and that counts nothing then."""
    setattr(watcher, _RUNS_IN_REPLAYS, True)
    return watcher


def is_skipped_in_replays(watcher: Hook) -> bool:
    return not hasattr(watcher.fn, _RUNS_IN_REPLAYS)
