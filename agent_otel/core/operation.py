"""What all six operations share, and the ways to run one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter_ns, time_ns
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Final, Self, TypeAlias

from . import blocks, context, lifecycle, outcomes, registry, replay, streams
from .bridge import drive
from .chain import NO_HOOKS, PROCESS_WIDE
from .errors import Reject, Stop
from .responses import text_of
from .subject import Subject

if TYPE_CHECKING:
    from contextvars import Token
    from datetime import datetime

Moment: TypeAlias = "float | datetime | None"

_UNRESTRICTED: Final[Mapping[str, str]] = MappingProxyType({})
_waits: Final = registry.process_lock()


class Operation(Subject):
    """Something an agent does, from its start to its one end.

    `outcome` is None while it is open. `error` is what ended it otherwise than `ok`: the
    exception or string, the `Reject` or the `Stop`. `attributes` are exported; `state` is not.
    """

    # Slots, so that assigning a field that this operation lacks fails instead of doing nothing.
    __slots__ = (
        "__weakref__",
        "_ambient",
        "_block",
        "_cannot",
        "_chain",
        "_children",
        "_cleanups",
        "_end_ns",
        "_ending",
        "_engine",
        "_entry",
        "_epoch",
        "_executed",
        "_id",
        "_in_force",
        "_own_span",
        "_rewritten",
        "_start_ns",
        "_telemetry",
        "_unattended",
        "_wait_began",
        "_waited_ns",
        "_waiters",
        "error",
        "outcome",
        "output",
        "state",
    )

    # The fields that `before` and `after` hooks may rewrite.
    _inputs: ClassVar[tuple[str, ...]] = ()
    _outputs: ClassVar[tuple[str, ...]] = ("output",)

    _block: blocks.Block
    _epoch: int
    _wait_began: int

    def __init__(
        self, name: str, parent: Operation | None, attributes: Mapping[str, Any] | None
    ) -> None:
        self.name = name
        self.parent = parent
        self.attributes = dict(attributes) if attributes else {}
        self.state: dict[Any, Any] = {}
        self.output: Any = None
        self.outcome: str | None = None
        self.error: BaseException | str | None = None
        self._run = None
        self._id: str | None = None
        self._trace_id = self._start_ns = self._end_ns = self._waited_ns = self._waiters = 0
        self._in_force = PROCESS_WIDE
        self._chain = NO_HOOKS
        self._children: dict[Operation, bool] | None = None
        self._cleanups: list[Callable[[Operation], object]] | None = None
        self._executed = self._ending = self._unattended = self._rewritten = False
        # Of a `with` block that was left from another context, until its own context leaves it too.
        self._entry: tuple[context.Frame, Token[Any]] | None = None
        # For adapters. Why a hook cannot take effect, by field ("args"), by phase ("before": no
        # veto there) or "stop"; and whether the framework has a span for this already.
        self._cannot = _UNRESTRICTED
        self._own_span = True
        self._engine: replay.Engine | None = None
        # For telemetry: the context to make current on entry, and its own record.
        self._ambient: Any = None
        self._telemetry: Any = None

    def __repr__(self) -> str:
        status = self.outcome or ("open" if self._start_ns else "new")
        return f"<{type(self).__name__} {self.name!r} {status}>"

    @property
    def id(self) -> str:
        if self._id is None:
            self._id = os.urandom(8).hex()
        return self._id

    @property
    def duration(self) -> float | None:
        """Seconds from start to end, or so far; None before the start."""
        if not self._start_ns:
            return None
        return ((self._end_ns or self._now()) - self._start_ns) / 1e9

    @property
    def text(self) -> str:
        """The output as text."""
        if self.output is None:
            return ""
        try:
            text = text_of(self.output)
            return str(self.output) if text is None else text
        except Exception:
            return f"<{type(self.output).__name__}>"

    def fail(self, error: BaseException | str) -> None:
        """Record a failure without raising."""
        if not self._end_ns:
            self.outcome, self.error = outcomes.classify(error, self)

    def reject(self, reason: str = "rejected", by: str | None = None, final: bool = False) -> None:
        """Record a refusal without raising. In a `before` or `after` hook, it is a veto."""
        self.fail(Reject(reason, by, final))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark time spent waiting for a person: it is neither latency nor a stall."""
        affected = list(self._lineage())
        with _waits:
            for op in affected:
                if not op._waiters:
                    op._wait_began = perf_counter_ns()
                op._waiters += 1
        try:
            yield
        finally:
            with _waits:
                for op in affected:
                    op._waiters -= 1
                    if not op._waiters:
                        op._waited_ns += perf_counter_ns() - op._wait_began
            self._touch(perf_counter_ns())

    def call(self, fn: Callable[[Self], Any]) -> Any:
        """Run `fn(self)` as the body, and return the output."""
        self._open()
        return streams.follow(self, drive(lifecycle.perform(self, fn, False)))

    async def acall(self, fn: Callable[[Self], Any]) -> Any:
        self._open()
        return streams.follow(self, await lifecycle.perform(self, fn, True))

    def __enter__(self) -> Self:
        self._open()
        if self._chain is NO_HOOKS and self._stop_in_force() is None:
            self._executed = True  # Nobody to tell or ask.
            self._count()
        else:
            drive(lifecycle.begin(self, False))
        self._block = blocks.enter(self, sys._getframe(1))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        blocks.leave(self, self._block)
        del self._block
        if self._chain is NO_HOOKS and error is None and not self._children:
            lifecycle.succeed_unheard(self)
        else:
            drive(lifecycle.finish(self, False, error))

    async def __aenter__(self) -> Self:
        self._open()
        await lifecycle.begin(self, True)
        self._block = blocks.enter(self, sys._getframe(1))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        blocks.leave(self, self._block)
        del self._block
        await lifecycle.finish(self, True, error)

    def start(self, at: Moment = None) -> Self:
        """Open without becoming current, for callbacks. A guard's refusal ends it and is raised.

        `at` is a datetime, or seconds or nanoseconds since the epoch.
        """
        self._open(_nanoseconds(at))
        lifecycle.leave_unattended(self)
        drive(lifecycle.begin(self, False))
        return self

    async def astart(self, at: Moment = None) -> Self:
        self._open(_nanoseconds(at))
        lifecycle.leave_unattended(self)
        await lifecycle.begin(self, True)
        return self

    def end(
        self,
        error: BaseException | str | None = None,
        outcome: str | None = None,
        at: Moment = None,
    ) -> None:
        """End what `start` opened; any further end is ignored. A guard's refusal is raised."""
        drive(self._end(False, error, outcome, at))

    async def aend(
        self,
        error: BaseException | str | None = None,
        outcome: str | None = None,
        at: Moment = None,
    ) -> None:
        await self._end(True, error, outcome, at)

    async def _end(
        self, wait: bool, error: BaseException | str | None, outcome: str | None, at: Moment
    ) -> None:
        outcome, at_ns = outcome and outcomes.checked(outcome), _nanoseconds(at)
        if self._start_ns and not (self._ending or self._end_ns):
            self._ending = True
            await lifecycle.finish(self, wait, error, outcome, at_ns)

    def _open(self, at_ns: int = 0) -> None:
        if self._start_ns:
            raise RuntimeError(f"this {type(self).__name__} has already run; make a new one")
        tick = perf_counter_ns()
        parent = self.parent
        if parent is None:
            parent = self.parent = self._parent_under(context.entered())
        if parent is None or not parent._start_ns:
            # One reading of the wall clock per tree: a clock step cannot distort durations.
            self._epoch = time_ns() - tick
        else:
            self._epoch, self._run = parent._epoch, parent.run
            self._in_force, self._trace_id = parent._in_force, parent._trace_id
        self._start_ns = at_ns or tick + self._epoch
        self._join()
        self._chain = self._in_force.chain(type(self))
        if self._engine is None and replay.engine_here is not None:
            self._engine = replay.engine_here()
        if self._engine is not None:
            self._start_ns = at_ns or self._now()
            self._engine.adopt(self)
        self._touch(tick)
        registry.open_operations[self] = True

    def _conclude(self, error: BaseException | str | None, outcome: str | None, at_ns: int) -> None:
        if outcome == outcomes.REJECTED and not isinstance(error, Reject):
            error = Reject("rejected" if error is None else str(error))
        if error is not None:
            self.fail(error)
        self.outcome = outcome = outcome or self.outcome or outcomes.OK
        if outcome == outcomes.OK:
            self.error = None
        tick = perf_counter_ns()
        end_ns = at_ns or (tick + self._epoch if self._engine is None else self._now())
        self._end_ns = end_ns if end_ns > self._start_ns else self._start_ns
        self._touch(tick)
        self._settle()
        if self._unattended:
            registry.unattended.pop(self, None)
            if self.parent is not None and self.parent._children:
                self.parent._children.pop(self, None)
        if self._cleanups:
            cleanups, self._cleanups = self._cleanups, None
            for cleanup in cleanups:
                cleanup(self)

    def _at_end(self, cleanup: Callable[[Operation], object]) -> None:
        """Call `cleanup(self)` however this ends. It must not raise."""
        if self._cleanups is None:
            self._cleanups = []
        self._cleanups.append(cleanup)

    def _now(self) -> int:
        return (self._engine and self._engine.now_ns()) or perf_counter_ns() + self._epoch

    def _touch(self, tick: int) -> None:
        run = self._run
        while run is not None:
            run._active_at = tick
            run = run._run

    def _busy_seconds(self) -> float:
        """The duration, less the time spent waiting for a person."""
        if self._end_ns and not (self._waiters or self._waited_ns):
            return (self._end_ns - self._start_ns) / 1e9
        ongoing = perf_counter_ns() - self._wait_began if self._waiters else 0
        return max(0.0, (self.duration or 0.0) - (self._waited_ns + ongoing) / 1e9)

    def _lineage(self) -> Iterator[Operation]:
        op: Operation | None = self
        while op is not None:
            yield op
            op = op.parent

    def _is_within(self, other: Operation) -> bool:
        return any(op is other for op in self._lineage())

    def _stop_in_force(self) -> Stop | None:
        run = self._run
        while run is not None and run._stop is None:
            run = run._run
        return None if run is None else run._stop

    def _raise_if_stopped(self) -> None:
        if (stop := self._stop_in_force()) is not None:
            raise stop.with_traceback(None)

    # The points at which the six operations differ.

    def _parent_under(self, entered: Operation | None) -> Operation | None:
        return entered

    def _join(self) -> None:
        """The parent and the run are now known."""

    def _begin_attempt(self) -> None:
        """The body is about to run, perhaps not for the first time."""
        self._raise_if_stopped()
        if self._executed:
            self.outcome = self.error = self.output = None
        else:
            self._executed = True
            self._count()

    def _set_attempt_aside(self) -> None:
        """One run of the body is over, and another has begun or is about to."""

    def _count(self) -> None:
        """The body is running for the first time."""

    def _take_result(self, result: Any) -> None:
        if result is not None:
            self.output = result

    def _take_item(self, item: Any) -> None:
        """The body, a generator, has yielded."""
        self._touch(perf_counter_ns())

    def _check_output(self) -> None:
        """The body has returned, and may have returned a failure."""

    def _settle(self) -> None:
        """The outcome is known, and watchers are about to hear it."""


def _nanoseconds(at: Moment) -> int:
    if at is None:
        return 0
    if not isinstance(at, int | float):
        at = at.timestamp()
    # As seconds, 1e14 is three million years away; as nanoseconds, it is a day in 1970.
    return int(at) if at > 1e14 else round(at * 1e6) * 1000
