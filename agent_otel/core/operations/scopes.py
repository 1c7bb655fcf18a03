"""`using`, which says for whom and for what the work in a block is done."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from time import perf_counter_ns
from types import FrameType
from typing import Any, Final, Self

from .. import context, diagnostics
from ..hooks.collection import Hooks, as_hooks
from ..propagation import blocks, threads

_LEFT_ELSEWHERE: Final = (
    "agent-otel: a block of using() was entered in one context and left in another, so its "
    "attributes and hooks reached no run. In FastAPI, make the dependency `async def`"
)


class Scope:
    """What `using` returns. It is entered once, with `with` or `async with`."""

    __slots__ = (
        "_block",
        "_entered_at",
        "_entry",
        "_has_run",
        "_hooks",
        "_left_at",
        "_outer",
        "_trace_id",
        "attributes",
    )

    def __init__(self, attributes: dict[str, Any], hooks: Hooks | None) -> None:
        self.attributes = attributes  # Once entered, those of the blocks around it too.
        self._hooks: tuple[Hooks, ...] = () if hooks is None else (hooks,)
        self._outer: Scope | None = None
        self._block: blocks.Block | None = None
        self._entry: tuple[Any, Any] | None = None  # As an operation's: it was left elsewhere.
        self._has_run = False
        self._trace_id = self._entered_at = self._left_at = 0

    @property
    def trace_id(self) -> str | None:
        """That of the latest run in the block, as 32 hex digits; None before one or `setup()`."""
        return f"{self._trace_id:032x}" if self._trace_id else None

    def __enter__(self) -> Self:
        return self._enter(sys._getframe(1))

    def _enter(self, caller: FrameType) -> Self:
        if self._entered_at:
            raise RuntimeError("this scope has been entered already; call using() again")
        threads.install()
        threads.install_on_running_loop()
        op = context.entered()
        if (outer := context.scope() or (op._scope if op else None)) is not None:
            self._outer, self._hooks = outer, (*outer._hooks, *self._hooks)
            self.attributes = outer.attributes | self.attributes
        if op is not None:
            self._note_trace(op._trace_id, op.run is not None)
        self._entered_at = perf_counter_ns()
        self._block = blocks.enter_scope(self, caller)
        return self

    def __exit__(self, *exception: object) -> None:
        block, self._block, self._left_at = self._block, None, perf_counter_ns()
        if block is None:
            return
        blocks.leave(self, block)
        if self._entry is not None and block[2] is None and not self._trace_id:
            diagnostics.warn_once("using", _LEFT_ELSEWHERE)

    async def __aenter__(self) -> Self:
        return self._enter(sys._getframe(1))

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def _note_trace(self, trace_id: int, is_run: bool) -> None:
        """A call outside any run, such as a judge's, does not replace a run's trace."""
        if is_run or not self._has_run:
            self._trace_id, self._has_run = trace_id, is_run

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
