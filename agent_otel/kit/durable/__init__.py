"""Durable execution. Guards run again in a replay, and watchers are skipped."""

from __future__ import annotations

import copy
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...core.internal import Hook, replay, when_imported


def support_temporal() -> None:
    """Now, or once the app imports Temporal's worker."""
    when_imported("temporalio.worker", lambda _: import_module(f"{__name__}.temporal"))


def support_activities() -> None:
    """For a provider's SDK, since a worker that only runs activities may use no framework."""
    when_imported("temporalio.worker", lambda _: import_module(f"{__name__}.activities"))


def unless_replayed(
    watchers: tuple[Hook, ...], engine: replay.Engine, wrap: Callable[[Hook], Any] | None = None
) -> tuple[Hook, ...]:
    """Copies of `watchers` that select nothing in a replay, and that call `wrap(watcher)`."""

    def adapted(watcher: Hook) -> Hook:
        hook, test = copy.copy(watcher), watcher.test
        if replay.is_skipped_in_replays(watcher):
            hook.test = lambda op: not engine.is_replaying() and (test is None or test(op))
        if wrap is not None:
            hook.fn = hook.awaiting = wrap(watcher)
        return hook

    return tuple(map(adapted, watchers))
