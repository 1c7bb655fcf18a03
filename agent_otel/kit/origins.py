"""Keeps the place where work was asked for, for an SDK that does the work later."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from types import AsyncGeneratorType
from typing import Any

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


def keeping_scope(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method whose async generator starts a run only when its first item is read."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        items, scope = method(*args, **kwargs), context.scope()
        is_lazy = scope is not None and isinstance(items, AsyncGeneratorType)
        return _started_in(scope, items) if is_lazy else items

    return wrapper


async def _started_in(scope: Any, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    async with aclosing(items):
        # A reader's block that is not around this one stays, since its guards must.
        frame, _ = context.enter_scope(context.narrowed(context.scope(), scope))
        try:
            first = await anext(items)
        except StopAsyncIteration:
            return
        finally:
            context.leave(frame)
        yield first
        async for item in items:
            yield item
