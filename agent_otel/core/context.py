"""Which operation is current. Being current is separate from being open.

Entering and leaving set values rather than reset context tokens, so an operation can be left from
another task or thread: that then changes nothing there.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar, cast

from .node import Node

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Lease:
    """An operation and those around it, each for only as long as it is open."""

    __slots__ = ("_lineage",)

    def __init__(self, op: Node) -> None:
        self._lineage: list[weakref.ref[Node]] = [weakref.ref(each) for each in op._lineage()]

    def operation(self) -> Node | None:
        for held in self._lineage:
            if (op := held()) is not None and not op._end_ns:
                return op
        return None


class Ambient(NamedTuple):
    """Another library's notion of "current" that moves with ours: OpenTelemetry's context."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    # A value that has the given value's span, and gives it up as the lease does its operation.
    leased: Callable[[Any, Lease], Any]


# Set by telemetry, which also gives each operation the `_ambient` value to set on entry.
ambient: Ambient | None = None

# The operation, the frame outside it, the ambient value to put back on leaving, the hooks whose own
# code has led here, and the scope of `using`.
Frame: TypeAlias = "tuple[Node | Lease | None, Frame | None, Any, tuple[Any, ...], Any]"
Snapshot: TypeAlias = "tuple[Frame | None, Any]"

OUTSIDE_ANY_RUN: Final[Snapshot] = ((None, None, None, (), None), None)

_frame: contextvars.ContextVar[Frame | None] = contextvars.ContextVar("agent_otel", default=None)


def outlasting_finalisers(change: Callable[[Any], T]) -> Callable[[Any], T]:
    """Python 3.11 may collect garbage while it changes a context variable.

    A dropped generator then leaves its blocks, which frees the variables that Python is still
    reading, and it crashes. A copy of the context keeps them until the change is done.
    """
    if sys.version_info >= (3, 12):
        return change

    def keeping_variables(value: Any) -> T:
        _kept = contextvars.copy_context()
        return change(value)

    return keeping_variables


_set: Final = outlasting_finalisers(_frame.set)
_reset: Final = outlasting_finalisers(_frame.reset)

# The `with` blocks that are open in each generator, outermost first.
generator_blocks: Final[dict[FrameType, list[Frame]]] = {}


def entered() -> Node | None:
    """The innermost entered operation, even if it has ended, as under a task that outlives it."""
    frame = _frame.get()
    if generator_blocks:
        frame = _resumed_block(frame)
    if frame is None:
        return None
    if frame[4] is not None and frame[4]._entry is not None and _leave_late(frame[4]):
        return entered()
    if (op := frame[0]) is None:
        return None
    if isinstance(op, Lease):
        return op.operation()
    if op._entry is not None and _leave_late(op):
        return entered()
    return op


def lease() -> Lease | None:
    """The lease that `entered` gives the operation of, if any."""
    frame = _frame.get()
    return frame[0] if frame is not None and isinstance(frame[0], Lease) else None


def enter(op: Node) -> Frame:
    return enter_with_token(op)[0]


def enter_with_token(op: Node) -> tuple[Frame, contextvars.Token[Any]]:
    outside = None
    if ambient is not None and op._ambient is not None:
        outside = ambient.get()
        ambient.set(op._ambient)
    frame = (op, _frame.get(), outside, op._caused_by, op._scope)
    return frame, _set(frame)


def causing_hooks() -> tuple[Any, ...]:
    """The hooks whose own code is running here, or has started what is."""
    frame = _frame.get()
    return () if frame is None else frame[3]


def enter_hooks(hooks: tuple[Any, ...]) -> Frame:
    """Set `causing_hooks`, and keep the current operation."""
    outer = _frame.get()
    frame = (outer[0], outer, None, hooks, outer[4]) if outer else (None, None, None, hooks, None)
    _set(frame)
    return frame


def scope() -> Any:
    """The innermost block of `using`. Under a lease it is unknown, and the operation's holds."""
    frame = _frame.get()
    if frame is not None and frame[4] is not None and frame[4]._entry is not None:
        entered()  # Leaves the blocks of a generator that was closed elsewhere.
        frame = _frame.get()
    here = None if frame is None else frame[4]
    if generator_blocks and (block := _generators_block()) is not None:
        return narrowed(block[4], here)
    return here


def narrowed(outer: Any, other: Any) -> Any:
    """Of two blocks of `using`, `other` if it is inside `outer`; else `outer`. None holds all."""
    if outer is None or outer is other:
        return other
    return other if other is not None and outer in other._lineage() else outer


def enter_scope(block: Any) -> tuple[Frame, contextvars.Token[Any]]:
    outer = _frame.get()
    here = _resumed_block(outer) if generator_blocks else outer
    frame = (here[0], outer, None, here[3], block) if here else (None, None, None, (), block)
    return frame, _set(frame)


def is_empty() -> bool:
    """Whether there is nothing to hand on to other threads, given that no operation is entered."""
    return not causing_hooks() and scope() is None


def enter_lease(lease: Lease) -> None:
    """As `enter`, so that leaving the operation around it undoes this too."""
    frame, outside = snapshot()
    swap_in(((lease, frame, outside, (), None), leased(lease, outside)[1]))


def leave(frame: Frame) -> None:
    """Undo `enter`, and any later `enter` that was not undone; elsewhere, do nothing."""
    outside = None
    inner = _frame.get()
    while inner is not None:
        outside = outside if inner[2] is None else inner[2]
        if inner is frame:
            _set(frame[1])
            if outside is not None and ambient is not None:
                ambient.set(outside)
            return
        inner = inner[1]


def leave_where_entered(frame: Frame, token: contextvars.Token[Any]) -> bool:
    """As `leave`, if this is the very context that entered `frame`, and not a copy of it."""
    if _frame.get() is not frame:
        return False
    try:
        _reset(token)
    except (ValueError, RuntimeError):
        return False
    if frame[2] is not None and ambient is not None:
        ambient.set(frame[2])
    return True


def _leave_late(owner: Any) -> bool:
    """The reader of a generator that was closed elsewhere is no leftover work of its block."""
    entry = owner._entry
    if entry is None or not leave_where_entered(*entry):
        return False
    owner._entry = None
    return True


def _generators_block() -> Frame | None:
    """The innermost open block of the nearest generator that is running here and has one."""
    caller: FrameType | None = sys._getframe(2)
    while caller is not None and caller not in generator_blocks:
        caller = caller.f_back
    blocks = None if caller is None else generator_blocks.get(caller)
    return blocks[-1] if blocks else None


def _resumed_block(frame: Frame | None) -> Frame | None:
    """A web server resumes a generator in a context that lacks the block that it yielded in."""
    if (block := _generators_block()) is None:
        return frame
    if frame is None:
        return block
    if (here := frame[0]) is None and frame[4] is not None:  # The reader is in a block of `using`.
        return frame if block[0] is None else block
    outer = block[1]
    while outer is not None and (here is None or outer[0] is not here):
        outer = outer[1]
    return frame if outer is None else block


def is_in_context(op: Node) -> bool:
    """Whether a copy of this context would have `op`, the entered operation, and keep it."""
    frame = _frame.get()
    return frame is not None and frame[0] is op


def snapshot() -> Snapshot:
    return _frame.get(), None if ambient is None else ambient.get()


def swap_in(state: Snapshot) -> None:
    _set(state[0])
    if ambient is not None and state[1] is not None:
        ambient.set(state[1])


def handed_on(op: Node | None) -> Snapshot:
    """The state for work that `op`, the entered operation, sends elsewhere."""
    return (op, None, None, causing_hooks(), scope()), None if ambient is None else ambient.get()


def leased(lease: Lease, source: Any) -> Snapshot:
    """The state for something that may outlive the run. `source` is the run's ambient value."""
    return (lease, None, None, (), None), None if ambient is None else ambient.leased(source, lease)


def call_in(state: Snapshot, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    there = snapshot()
    swap_in(state)
    try:
        return fn(*args, **kwargs)
    finally:
        swap_in(there)


def bind(fn: F) -> F:
    """Carry the current operation and span to wherever `fn` is called, such as a job queue."""
    here = handed_on(entered())
    if inspect.iscoroutinefunction(fn):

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
    captured.run(swap_in, here)

    @functools.wraps(fn)
    def bound(*args: Any, **kwargs: Any) -> Any:
        return captured.copy().run(fn, *args, **kwargs)

    return cast(F, bound)
