"""Pairs a framework's start and end callbacks by the framework's own ids."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from .. import outcomes
from .base import Operation

Op = TypeVar("Op", bound=Operation)


class Tracker(Generic[Op]):
    """Finds open operations by key.

    A key goes when its operation ends, however it ends. So a stray or repeated end finds nothing,
    and the limit on operations that wait for a callback bounds this too.
    """

    def __init__(self) -> None:
        self._open: dict[Hashable, Op] = {}

    def __iter__(self) -> Iterator[Op]:
        """Newest first, so that children come before their parents."""
        return reversed(list(self._open.values()))

    def get(self, key: Hashable) -> Op | None:
        return self._open.get(key)

    def track(self, key: Hashable, op: Op) -> Op:
        """Give a key to an operation that is about to start. Its last holder is abandoned."""

        def release(ended: Operation) -> None:
            if self._open.get(key) is ended:
                self._open.pop(key, None)

        if (previous := self._open.pop(key, None)) is not None:
            previous.end(outcome=outcomes.ABANDONED)
        self._open[key] = op
        op._at_end(release)
        return op
