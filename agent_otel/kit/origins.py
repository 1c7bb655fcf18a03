"""Keeps the place where work was asked for, for an SDK that does the work later."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.internal import context, entered


class Origin:
    """The current operation and `using` block, whose guards a lazy stream must not escape."""

    def __init__(self) -> None:
        self.op, self._scope = entered(), context.scope()
        self._state = context.handed_on(self.op)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Go back there for a block, unless this code is still within it."""
        if self._is_around():
            yield
            return
        there = context.snapshot()
        context.swap_in(self._state)
        try:
            yield
        finally:
            context.swap_in(there)

    def _is_around(self) -> bool:
        op = entered()
        while op is not None and op is not self.op:
            op = op.parent
        return op is self.op and self._scope in (None, context.scope())
