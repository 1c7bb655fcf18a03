"""`Operation`, with the public methods of all its kinds, and `Run`, to which each one refers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Final, Self, TypeAlias

from .. import diagnostics, outcomes, registry
from ..errors import Reject, Stop
from ..hooks.chain import NO_HOOKS, PROCESS_WIDE
from ..hooks.collection import as_hooks
from ..lifecycle import phases, streams
from ..lifecycle.hooked_node import HookedNode
from ..lifecycle.sync import run_sync
from ..propagation import blocks, threads
from ..usage import NO_USAGE, Usage, add_known
from . import unbound

if TYPE_CHECKING:
    from datetime import datetime

Moment: TypeAlias = "float | datetime | None"

_waits: Final = registry.process_lock()

# Protects the totals of runs, whose calls may end on several threads at once.
totals_lock: Final = registry.process_lock()

# A job that schedules its own next run would otherwise make one endless trace.
MAX_ENDED_ANCESTORS: Final = 100


class Operation(HookedNode):
    """Something an agent does, from its start to its one end.

    `outcome` is None while it is open. `error` is what ended it otherwise than `ok`: the
    exception or string, the `Reject` or the `Stop`. `attributes` are exported; `state` is not.
    """

    __slots__ = ("_block", "_wait_began", "_waited_ns", "_waiters")

    parent: Operation | None
    _block: blocks.Block
    _wait_began: int

    def __init__(
        self, name: str, parent: Operation | None, attributes: Mapping[str, Any] | None
    ) -> None:
        HookedNode.__init__(self, name, parent, attributes)
        self._waited_ns = self._waiters = 0

    if TYPE_CHECKING:
        _run: Run | None

        @property
        def run(self) -> Run | None: ...

    @property
    def duration(self) -> float | None:
        """Seconds from start to end, or so far; None before the start."""
        if not self._start_ns:
            return None
        return ((self._end_ns or self._now()) - self._start_ns) / 1e9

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
        return streams.follow(self, run_sync(phases.perform(self, fn, False)))

    async def acall(self, fn: Callable[[Self], Any]) -> Any:
        self._open()
        return streams.follow(self, await phases.perform(self, fn, True))

    def __enter__(self) -> Self:
        self._open()
        if self._chain is NO_HOOKS and self._active_stop() is None:
            self._executed = True  # The fast path: no hooks to call.
            self._count()
        else:
            run_sync(phases.begin(self, False))
        self._block = blocks.enter(self, sys._getframe(1))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        blocks.leave(self, self._block)
        del self._block
        if self._chain is NO_HOOKS and error is None and not self._children:
            phases.end_without_hooks(self)
        else:
            run_sync(phases.finish(self, False, error))

    async def __aenter__(self) -> Self:
        self._open()
        await phases.begin(self, True)
        self._block = blocks.enter(self, sys._getframe(1))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        blocks.leave(self, self._block)
        del self._block
        await phases.finish(self, True, error)

    def start(self, at: Moment = None) -> Self:
        """Open without becoming current, for callbacks. A guard's refusal ends it and is raised.

        `at` is a datetime, or seconds or nanoseconds since the epoch.
        """
        self._open(_nanoseconds(at))
        phases.leave_unattended(self)
        run_sync(phases.begin(self, False))
        return self

    async def astart(self, at: Moment = None) -> Self:
        self._open(_nanoseconds(at))
        phases.leave_unattended(self)
        await phases.begin(self, True)
        return self

    def end(
        self,
        error: BaseException | str | None = None,
        outcome: str | None = None,
        at: Moment = None,
    ) -> None:
        """End what `start` opened; any further end is ignored. A guard's refusal is raised."""
        run_sync(self._end(False, error, outcome, at))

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
            await phases.finish(self, wait, error, outcome, at_ns)

    def _silent_seconds(self, tick: int) -> float:
        """For how long nothing has happened here. Waiting for a person does not count."""
        return 0.0 if self._waiters else max(0, tick - self._active_at) / 1e9

    def _busy_seconds(self) -> float:
        """The duration, less the time spent waiting for a person."""
        if self._end_ns and not (self._waiters or self._waited_ns):
            return (self._end_ns - self._start_ns) / 1e9
        ongoing = perf_counter_ns() - self._wait_began if self._waiters else 0
        return max(0.0, (self.duration or 0.0) - (self._waited_ns + ongoing) / 1e9)


class Run(Operation):
    """One invocation of an agent. Inside another operation, it is a sub-agent.

    `usage`, `cost` and `step_count` are running totals that include sub-agents. `hooks` apply to
    this run and everything in it; `inherit=False` drops those of the runs around it.
    """

    __slots__ = (
        "_cost",
        "_hooks",
        "_inherit",
        "_metadata",
        "_model_calls",
        "_open_calls",
        "_pauses_as",
        "_plans",
        "_resumes",
        "_steps",
        "_tool_calls",
        "_unpriced",
        "_usage",
        "args",
        "input",
        "instance",
        "session_id",
        "step_count",
        "user_id",
    )
    _inputs = ("input", "args")

    def __init__(
        self,
        name: str,
        input: Any = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        instance: Any = None,
        hooks: object = None,
        inherit: bool = True,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, parent, attributes)
        self.input = input
        self.args: dict[str, Any] = {}
        self.session_id = session_id
        self.user_id = user_id
        self.instance = instance
        self.step_count = 0
        self._hooks = as_hooks(hooks)
        self._inherit = inherit
        self._stop = None
        self._usage = self._unpriced = NO_USAGE
        self._cost: float | None = None
        self._open_calls: dict[Any, bool] = {}  # Each key is a `ProviderCall`.
        # This run's own, without sub-agents.
        self._steps = self._plans = self._model_calls = self._tool_calls = 0
        self._metadata: tuple[Any, ...] = ()  # The framework's own, where labels are looked for.
        # Telemetry links a run that `_resumes` a key to the run that last paused under that key.
        # Both default to the name and the session; an adapter may set them until the end.
        self._resumes: Hashable = None
        self._pauses_as: Hashable = None

    @property
    def run(self) -> Run:
        return self

    @property
    def usage(self) -> Usage:
        with totals_lock:
            total = self._usage
            for call in list(self._open_calls):
                total += call.usage
        return total

    @property
    def cost(self) -> float | None:
        """Dollars for the calls that could be priced; None if there were none."""
        with totals_lock:
            total, open_calls = self._cost, list(self._open_calls)
        for call in open_calls:
            total = add_known(total, call.cost)
        return total

    def _unpriced_usage(self) -> Usage:
        """The tokens that `cost` leaves out."""
        with totals_lock:
            total, open_calls = self._unpriced, list(self._open_calls)
        return sum((call._unpriced_usage() for call in open_calls), total)

    def _active_stop(self) -> Stop | None:
        return self._stop or super()._active_stop()

    def _and_outer_runs(self) -> tuple[Run, ...]:
        runs = [self]
        while (outer := runs[-1]._run) is not None:
            runs.append(outer)
        return tuple(runs)

    def _owners(self) -> tuple[Any, ...]:
        return (self.instance,)

    def _parent_under(self, entered: Operation | None) -> Operation | None:
        if entered is None or not entered._end_ns:
            return entered
        if not self._inherit:
            return next((op for op in entered._lineage() if not op._end_ns), None)
        ended = [op for op in entered._lineage() if op._end_ns and isinstance(op, Run)]
        if len(ended) < MAX_ENDED_ANCESTORS:
            return entered
        self._active_hooks = ended[-1]._active_hooks
        diagnostics.report_limit(
            "late_runs",
            f"{MAX_ENDED_ANCESTORS} runs in a row have each started the next after ending, so a "
            "new trace and budget begin; give a job that schedules itself inherit=False",
            entered,
        )
        return None

    def _join(self) -> None:
        if not self._inherit:
            self._active_hooks = PROCESS_WIDE
        if self._hooks is not None:
            self._active_hooks = self._active_hooks.joined(self._hooks)
            unbound.watch(self)
        threads.install_on_running_loop()
        if (given := self._scope and self._scope.attributes) is not None:
            self.session_id = (
                given.get("session_id") if self.session_id is None else self.session_id
            )
            self.user_id = given.get("user_id") if self.user_id is None else self.user_id
        if (outer := self._run) is not None:
            self.session_id = outer.session_id if self.session_id is None else self.session_id
            self.user_id = outer.user_id if self.user_id is None else self.user_id
        if issubclass(type(self.session_id), str | int) and issubclass(type(self.name), str):
            key = (self.name, self.session_id)
            self._resumes, self._pauses_as = self._resumes or key, self._pauses_as or key

    def _check_output(self) -> None:
        self._settle()  # A run that swallowed its Stop has not succeeded.

    def _settle(self) -> None:
        if (stop := self._active_stop()) is not None:
            self.outcome, self.error = outcomes.STOPPED, stop
            if stop is self._stop and stop.output is not None:
                self.output = stop.output


def _nanoseconds(at: Moment) -> int:
    if at is None:
        return 0
    if not isinstance(at, int | float):
        at = at.timestamp()
    # As seconds, 1e14 is three million years away; as nanoseconds, it is a day in 1970.
    return int(at) if at > 1e14 else round(at * 1e6) * 1000
