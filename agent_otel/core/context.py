"""Which operation is current. Being current is separate from being open.

Entering and leaving set values and keep no context tokens, so an operation can be left from
another task or thread: that then changes nothing there.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

if TYPE_CHECKING:
    from .operation import Operation

F = TypeVar("F", bound=Callable[..., Any])


class Ambient(NamedTuple):
    """Another library's notion of "current" that moves with ours: OpenTelemetry's context."""

    get: Callable[[], Any]
    set: Callable[[Any], object]


# Set by telemetry, which also gives each operation the `_ambient` value to set on entry.
ambient: Ambient | None = None

# The operation, the frame outside it, and the ambient value to put back on leaving.
Frame: TypeAlias = "tuple[Operation, Frame | None, Any]"
Snapshot: TypeAlias = "tuple[Frame | None, Any]"

_frame: contextvars.ContextVar[Frame | None] = contextvars.ContextVar("agent_otel", default=None)


def entered() -> Operation | None:
    """The innermost entered operation, even if it has ended, as under a task that outlives it."""
    frame = _frame.get()
    return None if frame is None else frame[0]


def current() -> Operation | None:
    """The innermost open operation."""
    op = entered()
    while op is not None and op._end_ns:
        op = op.parent
    return op


def enter(op: Operation) -> Frame:
    outside = None
    if ambient is not None and op._ambient is not None:
        outside = ambient.get()
        ambient.set(op._ambient)
    frame = (op, _frame.get(), outside)
    _frame.set(frame)
    return frame


def leave(frame: Frame) -> None:
    """Undo `enter`, and any later `enter` that was not undone; elsewhere, do nothing."""
    outside = None
    inner = _frame.get()
    while inner is not None:
        outside = outside if inner[2] is None else inner[2]
        if inner is frame:
            _frame.set(frame[1])
            if outside is not None and ambient is not None:
                ambient.set(outside)
            return
        inner = inner[1]


def snapshot() -> Snapshot:
    return _frame.get(), None if ambient is None else ambient.get()


def swap_in(state: Snapshot) -> None:
    _frame.set(state[0])
    if ambient is not None and state[1] is not None:
        ambient.set(state[1])


def bind(fn: F) -> F:
    """Carry the current operation and span to wherever `fn` is called, such as a thread pool."""
    if inspect.iscoroutinefunction(fn):
        here = snapshot()

        @functools.wraps(fn)
        async def bound_coroutine(*args: Any, **kwargs: Any) -> Any:
            there = snapshot()
            swap_in(here)
            try:
                return await fn(*args, **kwargs)
            finally:
                swap_in(there)

        return cast(F, bound_coroutine)

    captured = contextvars.copy_context()

    @functools.wraps(fn)
    def bound(*args: Any, **kwargs: Any) -> Any:
        return captured.copy().run(fn, *args, **kwargs)

    return cast(F, bound)
