"""Endings that frameworks hide: calls that never began, and a `Stop` inside their own errors."""

from __future__ import annotations

from ..core import lifecycle, outcomes
from ..core.bridge import drive
from ..core.errors import Stop
from ..core.operation import Operation
from ..core.watchers import notify


def report(op: Operation, error: BaseException | str | None, outcome: str | None = None) -> None:
    """Record a call that the framework has already turned down. No guard is asked about it."""
    op._open()
    drive(notify(op._chain.on_start, op, False))
    drive(lifecycle.close(op, False, error, outcome))


def stop_behind(error: BaseException, op: Operation) -> Stop | None:
    """The `Stop` to raise to the run's caller, where the framework raised `error` in its place."""
    if isinstance(error, Exception):
        return op._stop_in_force() or outcomes._stop_behind(error)
    return None
