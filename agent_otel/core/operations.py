"""The vocabulary: runs, steps, plans, tool calls and actions. Model calls have their own file."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Final

from . import diagnostics, outcomes, registry, threads, unbound
from .chain import PROCESS_WIDE
from .errors import Stop
from .hooks import as_hooks
from .operation import Operation
from .responses import field
from .usage import NO_USAGE, Usage, add_known

if TYPE_CHECKING:
    from .model_call import ModelCall

# Guards the totals of runs, whose calls may end on several threads at once.
totals_lock: Final = registry.process_lock()

# A job that schedules its own next run would otherwise make one endless trace.
MAX_ENDED_ANCESTORS: Final = 100


class Run(Operation):
    """One invocation of an agent. Inside another operation, it is a sub-agent.

    `usage`, `cost` and `step_count` are running totals that include sub-agents. `hooks` apply to
    this run and everything in it; `inherit=False` drops those of the runs around it.
    """

    __slots__ = (
        "_active_at",
        "_cost",
        "_hooks",
        "_inherit",
        "_model_calls",
        "_open_calls",
        "_pauses_as",
        "_plans",
        "_resumes",
        "_steps",
        "_stop",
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
        self._stop: Stop | None = None
        self._usage = self._unpriced = NO_USAGE
        self._cost: float | None = None
        self._open_calls: dict[ModelCall, bool] = {}
        # This run's own, without sub-agents.
        self._steps = self._plans = self._model_calls = self._tool_calls = 0
        self._active_at = 0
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

    def _silent_seconds(self) -> float:
        """For how long nothing has happened here. Waiting for a person does not count."""
        return 0.0 if self._waiters else max(0, perf_counter_ns() - self._active_at) / 1e9

    def _touch(self, tick: int) -> None:
        self._active_at = tick
        super()._touch(tick)

    def _stop_in_force(self) -> Stop | None:
        return self._stop or super()._stop_in_force()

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
        self._in_force = ended[-1]._in_force
        diagnostics.report_limit(
            "late_runs",
            f"{MAX_ENDED_ANCESTORS} runs in a row have each started the next after ending, so a "
            "new trace and budget begin; give a job that schedules itself inherit=False",
            entered,
        )
        return None

    def _join(self) -> None:
        if not self._inherit:
            self._in_force = PROCESS_WIDE
        if self._hooks is not None:
            self._in_force = self._in_force.joined(self._hooks)
            unbound.watch(self)
        threads.install_on_running_loop()
        if (outer := self._run) is not None:
            self.session_id = outer.session_id if self.session_id is None else self.session_id
            self.user_id = outer.user_id if self.user_id is None else self.user_id
        if issubclass(type(self.session_id), str | int) and issubclass(type(self.name), str):
            key = (self.name, self.session_id)
            self._resumes, self._pauses_as = self._resumes or key, self._pauses_as or key

    def _check_output(self) -> None:
        self._settle()  # A run that swallowed its Stop has not succeeded.

    def _settle(self) -> None:
        if (stop := self._stop_in_force()) is not None:
            self.outcome, self.error = outcomes.STOPPED, stop
            if stop is self._stop and stop.output is not None:
                self.output = stop.output


class Step(Operation):
    """One turn of the loop. Set `final` when the agent means to finish with it."""

    __slots__ = ("final", "index", "messages")
    _only_name = "step"
    _inputs = ("messages",)

    def __init__(
        self,
        messages: Any = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("step", parent, attributes)
        self.messages = messages
        self.index = 0
        self.final = False

    def _join(self) -> None:
        if (run := self._run) is not None:
            with totals_lock:
                self.index = run._steps
                run._steps += 1

    def _count(self) -> None:
        if self._run is not None:
            with totals_lock:
                for run in self._run._and_outer_runs():
                    run.step_count += 1


class Plan(Operation):
    """Making a plan. Critics and approval gates are `after(Plan)` hooks."""

    __slots__ = ("attempt", "reasoning", "steps")
    _only_name = "plan"
    _outputs = ("steps", "output")

    def __init__(
        self, *, parent: Operation | None = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__("plan", parent, attributes)
        self.steps: list[Any] = []
        self.reasoning: str | None = None
        self.attempt = 1

    def _join(self) -> None:
        if (run := self._run) is not None:
            with totals_lock:
                self.attempt = run._plans = run._plans + 1


class _Invocation(Operation):
    """An operation with arguments, perhaps a call of a function or a method."""

    __slots__ = ("args", "function", "instance")
    _inputs = ("args",)

    args: dict[str, Any]
    function: Callable[..., Any] | None
    instance: Any


class ToolCall(_Invocation):
    """One use of a tool. `args` may be given as a mapping or as a model's JSON text."""

    __slots__ = ("_awaits_function", "_is_decorated", "call_id")

    def __init__(
        self,
        name: str,
        args: Any = None,
        call_id: str | None = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, parent, attributes)
        self.args = as_arguments(args)
        self.call_id = call_id
        self.instance = self.function = None
        self._is_decorated = False
        # Whether the body is running, and has yet to reach an `@tool` function that is this call.
        self._awaits_function = False

    def _owners(self) -> tuple[Any, ...]:
        return (self.instance, *super()._owners())

    def _join(self) -> None:
        if self._run is None:
            unbound.warn_if_escaped(self)

    def _begin_attempt(self) -> None:
        super()._begin_attempt()
        self._awaits_function = not self._is_decorated

    def _count(self) -> None:
        if self._run is not None:
            with totals_lock:
                self._run._tool_calls += 1

    def _check_output(self) -> None:
        # The Model Context Protocol returns failures as values.
        output = self.output
        is_result = type(output) is dict or type(output).__name__ == "CallToolResult"
        if is_result and field(output, "isError", "is_error") is True:
            self.fail(self.text)


class Action(_Invocation):
    """Anything else worth a span or a veto: a hookable method, a compaction, a permission."""

    __slots__ = ()

    def __init__(
        self,
        name: str,
        args: Any = None,
        *,
        instance: Any = None,
        function: Callable[..., Any] | None = None,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, parent, attributes)
        self.args = as_arguments(args)
        self.instance = instance
        self.function = function

    def _owners(self) -> tuple[Any, ...]:
        return super()._owners() if self.instance is None else (self.instance,)

    def _stop_in_force(self) -> Stop | None:
        return None  # A stopped run may still clean up.


def as_arguments(value: Any) -> dict[str, Any]:
    if type(value) is dict:
        return value.copy()
    try:
        if isinstance(value, (dict, Mapping)):
            return dict(value)
        if value is None or (isinstance(value, str) and not value):
            return {}
        if isinstance(value, str) and value.lstrip().startswith("{"):
            import json

            return dict(json.loads(value))
    except Exception:  # Not JSON, or a proxy on which even isinstance raises.
        pass
    return {"input": value}
