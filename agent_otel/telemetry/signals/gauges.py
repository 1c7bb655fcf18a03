"""Computes the gauges from what is open now."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from time import monotonic
from typing import Final

from agent_otel.core import internal
from agent_otel.core.internal import Operation, Run
from agent_otel.telemetry import catalog
from agent_otel.telemetry.catalog import Metric
from agent_otel.telemetry.signals.record import Record
from agent_otel.telemetry.signals.stalls import Stalls
from agent_otel.telemetry.signals.store import Labels, Store

STALLS_NAMED: Final = 3
LOOP_CALLS: Final = 20
# The Collector serves a gauge's last value for minutes, so one that is over is sent as 0 first.
_ZERO_SECONDS: Final = 60
_SAMPLED: Final = 1

Values = list[tuple[Labels, float]]


class Gauges:
    def __init__(self, store: Store, stall_seconds: float) -> None:
        self._store = store
        self.stalls = Stalls(stall_seconds)
        self.agents: set[str] = set()
        self.open_runs: dict[Run, str] = {}
        self._named_at: dict[Metric, dict[Labels, float]] = {}

    def read(self, metric: Metric) -> Values:
        runs = list(self.open_runs.copy().items())
        if metric is catalog.START_TIME:
            return [((agent,), at) for agent, at in self._store.began.copy().items()]
        if metric is catalog.STALLED_CALL:
            return self._with_zeros(metric, self._stalled_calls(runs))
        if metric is catalog.LOOPING_RUN:
            return self._with_zeros(metric, self._looping_runs(runs))
        values: dict[str, float] = dict.fromkeys(self.agents.copy(), 0)
        if metric is catalog.RUNS_ACTIVE:
            values |= Counter(self._agent(name) for _, name in runs)
        elif metric is catalog.RUN_CALLS_MAX:
            self._raise_to(values, ((name, _calls(run)) for run, name in runs))
        else:
            self._raise_to(values, (each[:2] for each in self.stalls.silences(runs)))
            self.agents.update(values)  # So that a call outside any run goes back to 0.
        return [((agent,), value) for agent, value in values.items()]

    def _agent(self, name: str) -> str:
        return self._store.admit(catalog.AGENT, name)

    def _raise_to(self, values: dict[str, float], more: Iterable[tuple[str, float]]) -> None:
        for name, value in more:
            agent = self._agent(name)
            values[agent] = max(values.get(agent, 0), value)

    def _stalled_calls(self, runs: list[tuple[Run, str]]) -> dict[Labels, float]:
        values: dict[Labels, float] = {}
        named: Counter[str] = Counter()
        for (name, seconds, _), call in self.stalls.find(runs):
            record: Record | None = internal.telemetry_of(call)
            if record is not None and named[agent := self._agent(name)] < STALLS_NAMED:
                said = record.names.span_attributes
                tool, model = said.get(catalog.TOOL, ""), said.get(catalog.REQUEST_MODEL, "")
                labels = (agent, record.names.operation, tool, model, _trace_id(call))
                named[agent] += labels not in values
                values.setdefault(labels, seconds)
        return values

    def _looping_runs(self, runs: list[tuple[Run, str]]) -> dict[Labels, float]:
        busy = sorted((each for each in runs if _calls(each[0]) >= LOOP_CALLS), key=_by_calls)
        values: dict[Labels, float] = {}
        for agent, run in {self._agent(name): run for run, name in busy}.items():
            record: Record | None = internal.telemetry_of(run)
            counts = dict(record.tool_counts or {}) if record else {}
            tool = max(counts, key=counts.__getitem__, default="")
            values[agent, tool, _trace_id(run)] = _calls(run)
        return values

    def _with_zeros(self, metric: Metric, values: dict[Labels, float]) -> Values:
        now, zeros = monotonic(), Counter[str]()
        named_at = dict.fromkeys(values, now)
        for labels, at in self._named_at.get(metric, {}).items():
            is_fresh = now - at < _ZERO_SECONDS and zeros[labels[0]] < STALLS_NAMED
            if is_fresh and labels not in values:
                named_at[labels] = at
                zeros[labels[0]] += 1
        self._named_at[metric] = named_at
        return [(labels, values.get(labels, 0)) for labels in named_at]


def _calls(run: Run) -> int:
    return internal.model_calls_made(run) + internal.tool_calls_made(run)


def _by_calls(entry: tuple[Run, str]) -> int:
    return _calls(entry[0])


def _trace_id(op: Operation) -> str:
    """Empty if the trace is not sampled, since it could not be looked up."""
    record: Record | None = internal.telemetry_of(op)
    return f"{record.ids.trace_id:032x}" if record and record.ids.trace_flags & _SAMPLED else ""
