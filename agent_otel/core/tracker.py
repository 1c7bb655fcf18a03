"""Pairs a framework's start and end callbacks by the framework's own ids."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import TypeVar

from . import outcomes
from .operation import Moment, Operation

Op = TypeVar("Op", bound=Operation)


class Tracker:
    """Finds open operations by key. A key goes when its operation ends, however it ends.

    Ends for unknown keys are ignored, so stray and repeated ends count nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_key: dict[Hashable, Operation] = {}
        self._keys: dict[Operation, set[Hashable]] = {}
        self._aliases: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._by_key)

    def get(self, key: Hashable) -> Operation | None:
        return self._by_key.get(key)

    def start(self, key: Hashable, op: Op, at: Moment = None) -> Op:
        return self.track(key, op).start(at)

    async def astart(self, key: Hashable, op: Op, at: Moment = None) -> Op:
        return await self.track(key, op).astart(at)

    def track(self, key: Hashable, op: Op) -> Op:
        """Give `op` a key without starting it. An open holder of that key is abandoned."""
        if (previous := self._take(key)) is not None and previous is not op:
            previous.end(outcome=outcomes.ABANDONED)
        self._file(key, op)
        return op

    def alias(self, key: Hashable, op: Operation) -> None:
        """Let the id of some plumbing stand for the operation around it. Its end ends nothing."""
        with self._lock:
            if self._file(key, op):
                self._aliases.add(key)

    def end(
        self,
        key: Hashable,
        error: BaseException | str | None = None,
        outcome: str | None = None,
        at: Moment = None,
    ) -> Operation | None:
        if (op := self._take(key)) is not None:
            op.end(error, outcome, at)
        return op

    async def aend(
        self,
        key: Hashable,
        error: BaseException | str | None = None,
        outcome: str | None = None,
        at: Moment = None,
    ) -> Operation | None:
        if (op := self._take(key)) is not None:
            await op.aend(error, outcome, at)
        return op

    def _file(self, key: Hashable, op: Operation) -> bool:
        with self._lock:
            if op._end_ns:
                return False
            if op not in self._keys:
                self._keys[op] = set()
                op._at_end(self._release)
            self._keys[op].add(key)
            self._by_key[key] = op
            return True

    def _take(self, key: Hashable) -> Operation | None:
        """Forget `key`, and return the operation if the key was its own."""
        with self._lock:
            op = self._by_key.pop(key, None)
            if op is not None and op in self._keys:
                self._keys[op].discard(key)
            if key in self._aliases:
                self._aliases.discard(key)
                return None
            return op

    def _release(self, op: Operation) -> None:
        with self._lock:
            for key in self._keys.pop(op, ()):
                if self._by_key.get(key) is op:
                    del self._by_key[key]
                    self._aliases.discard(key)
