"""Passive operations stand for other libraries' spans. They run no hooks and are never current."""

from __future__ import annotations

from time import perf_counter_ns, time_ns
from typing import Any, Final
from weakref import WeakKeyDictionary

from .. import diagnostics
from ..hooks.chain import PROCESS_WIDE
from ..node import Subject
from . import unseen
from .base import Operation, Run, totals_lock
from .kinds import ToolCall
from .model_call import ModelCall

# The passive run of each ordinary operation that is in one.
_runs: Final[WeakKeyDictionary[Any, PassiveRun]] = WeakKeyDictionary()

# What each open operation is directly in, where either of the two is passive.
parents: Final[dict[Operation, Operation]] = {}


class PassiveRun(Run):
    __slots__ = ("_adopted",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._adopted: dict[Operation, bool] = {}

    def _silent_seconds(self, tick: int) -> float:
        inside = (op._silent_seconds(tick) for op in self._adopted.copy())
        return min([super()._silent_seconds(tick), *inside])

    def _release(self, op: Operation) -> None:
        self._adopted.pop(op, None)
        self._touch(perf_counter_ns())


def begin(op: Operation, parent: Operation | None, run: Run | None, at_ns: int) -> None:
    tick = perf_counter_ns()
    op.parent, op._run, op._epoch, op._start_ns = parent, run, time_ns() - tick, at_ns
    if parent is not None:
        op._scope, parents[op] = op._scope or parent._scope, parent
    op._touch(tick)


def forget(op: Operation) -> None:
    parents.pop(op, None)


def end(op: Operation, outcome: str, at_ns: int, was_executed: bool = True) -> None:
    """Also adds the operation to the totals of the runs around it."""
    if was_executed:
        op._executed = True
        op._count()
    forget(op)
    op._conclude(None, outcome, at_ns)


def adopt(op: Operation, run: PassiveRun, parent: Operation | None) -> None:
    """Count an ordinary operation in a passive run. Hooks do not see that run as `op.run`."""
    if not isinstance(op, Run):
        _runs[op] = run
    if parent is not None:
        parents[op] = parent
        op._at_end(forget)
    for each in run._and_outer_runs():
        if isinstance(each, PassiveRun):
            each._adopted[op] = True
            op._at_end(each._release)
    run._touch(perf_counter_ns())
    with totals_lock:
        run._model_calls += isinstance(op, ModelCall)
        run._tool_calls += isinstance(op, ToolCall)


def run_of(subject: Subject) -> Run | None:
    """The nearest run, passive or not."""
    op: Any = subject if isinstance(subject, Operation) else subject.parent
    run: Run | None = (op is not None and _runs.get(op)) or subject.run  # type: ignore[assignment]
    return run


def warn_of_guards(op: ToolCall | ModelCall, here: Operation | None) -> None:
    """`here` is the ordinary operation, if any, whose hooks the user expects to apply."""
    kind, what = (ToolCall, "tools") if isinstance(op, ToolCall) else (ModelCall, "model calls")
    active_hooks = PROCESS_WIDE if here is None else here._active_hooks
    for hooks in op._scope._hooks if op._scope else ():
        active_hooks = active_hooks.joined(hooks)
    for hook in unseen._bypassed(active_hooks, here, (kind(op.name),)):
        diagnostics.warn_once(
            ("passive", hook.name, what),
            f"agent-otel: the {hook.rule.phase} hook {hook.name!r} cannot reach {op.name!r}, or "
            f"other {what} that are seen only through another library's spans: those are watched, "
            "not steered. " + (_TOOL_ADVICE if kind is ToolCall else _MODEL_ADVICE),
        )


_TOOL_ADVICE: Final = "To guard a tool, put @agent_otel.tool on its function"
_MODEL_ADVICE: Final = "`agent-otel doctor` lists the clients that can be guarded"
