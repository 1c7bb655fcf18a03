"""`using`, which says for whom and for what the work in a block is done."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter_ns
from typing import Any, Self

from .. import context
from ..hooks.collection import Hooks, as_hooks
from ..propagation import threads


class Scope:
    """What `using` returns. It is entered once, with `with` or `async with`."""

    __slots__ = ("_frame", "_hooks", "_left_at", "_outer", "_trace_id", "attributes")

    def __init__(self, attributes: dict[str, Any], hooks: Hooks | None) -> None:
        self.attributes = attributes  # Once entered, those of the blocks around it too.
        self._hooks: tuple[Hooks, ...] = () if hooks is None else (hooks,)
        self._outer: Scope | None = None
        self._frame: context.Frame | None = None
        self._trace_id = self._left_at = 0

    @property
    def trace_id(self) -> str | None:
        """That of the latest run in the block, as 32 hex digits; None before one or `setup()`."""
        return f"{self._trace_id:032x}" if self._trace_id else None

    def __enter__(self) -> Self:
        if self._frame is not None or self._left_at:
            raise RuntimeError("this scope has been entered already; call using() again")
        threads.install()
        op = context.entered()
        if (outer := context.scope() or (op._scope if op else None)) is not None:
            self._outer, self._hooks = outer, (*outer._hooks, *self._hooks)
            self.attributes = outer.attributes | self.attributes
        self._trace_id = 0 if op is None else op._trace_id
        self._frame = context.enter_scope(self)
        return self

    def __exit__(self, *exception: object) -> None:
        frame, self._frame, self._left_at = self._frame, None, perf_counter_ns()
        if frame is not None:
            context.leave(frame)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def _lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope._outer


def using(*, hooks: object = None, **attributes: Any) -> Scope:
    """Put `attributes` on every span and log record in a block, and apply `hooks` there.

    `user_id` and `session_id` are those of its runs. The values are exported, so they are not for
    content. Blocks nest: an inner value wins, and None leaves the outer one.
    """
    given = {key: value for key, value in attributes.items() if value is not None}
    return Scope(given, as_hooks(hooks))
