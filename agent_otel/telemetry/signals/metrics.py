"""Records metrics as each operation ends, and computes the gauges from the open runs."""

from collections.abc import Callable
from typing import Any

from agent_otel.core import internal
from agent_otel.core.internal import (
    EmbeddingCall,
    ModelCall,
    Operation,
    Plan,
    ProviderCall,
    Retrieval,
    Run,
    ToolCall,
    outcomes,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.catalog import Metric
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.signals.record import Names, Record, decided_by, time_to_first_chunk
from agent_otel.telemetry.signals.store import Distribution, Exemplar, Labels, Store
from agent_otel.telemetry.signals.tool_labels import ToolLabels

# Usage does not say which tokens were text, images or sound.
_MODALITY = "unknown"
_SAMPLED = 1
_NOT_TIMED = (outcomes.REJECTED, outcomes.PAUSED)


class Metrics:
    def __init__(
        self, label_cap: int, distribution: Callable[[Metric, Labels], Distribution]
    ) -> None:
        self.store = Store(label_cap, distribution)
        self._tools = ToolLabels(self.store, label_cap)
        self._agents: set[str] = set()
        self._open_runs: dict[Run, str] = {}
        self._recorders: dict[type, Callable[[Any, Names, str, Exemplar], None]] = {
            Run: self._run,
            ModelCall: self._model_call,
            EmbeddingCall: self._embedding_call,
            Retrieval: self._retrieval,
            ToolCall: self._tool_call,
            Plan: self._plan,
        }

    def run_started(self, run: Run, agent: str) -> None:
        """Exports an agent's known series at 0, so that `increase()` sees their first event."""
        self._open_runs[run] = agent
        if agent in self._agents:
            return
        with self.store.lock:
            agent = self.store.admit(catalog.AGENT, agent)
            if agent not in self._agents:
                self._agents.add(agent)
                self.store.add(catalog.PLANS, (agent,), 0)
                for outcome in outcomes.OUTCOMES:
                    self.store.add(catalog.RUNS, (agent, outcome), 0)

    def forget(self, op: Operation) -> None:
        if isinstance(op, Run):
            self._open_runs.pop(op, None)

    def end(self, op: Operation, record: Record) -> None:
        if recorder := self._recorders.get(record.kind):
            # Exemplars link only to sampled traces, since others cannot be looked up.
            at = (record.ids, internal.end_ns(op)) if record.ids.trace_flags & _SAMPLED else None
            with self.store.lock:
                recorder(op, record.names, record.error_type, at)

    def event(self, name: str, fields: dict[str, Any], record: Record | None) -> None:
        """Counts the events by which clients report what is no operation of its own."""
        agent = record.names.agent if record else ""
        if name == "agent_otel.retry" and record is not None:
            reason = sanitise.name(fields.get(catalog.ERROR_TYPE))
            labels = (agent, record.names.provider, record.names.name, reason)
            self.store.add(catalog.MODEL_RETRIES, labels)
        elif name == "agent_otel.unpriced_request":
            provider = sanitise.name(fields.get(catalog.PROVIDER)) or "unknown"
            model = sanitise.name(fields.get(catalog.REQUEST_MODEL))
            self.store.add(catalog.UNPRICED_CALLS, (agent, provider, model))

    def read(self, metric: Metric) -> list[tuple[Labels, float]]:
        if metric.kind == "counter":
            return self.store.totals(metric)
        if metric is catalog.START_TIME:
            return [((agent,), at) for agent, at in self.store.began.copy().items()]
        values: dict[str, float] = dict.fromkeys(self._agents.copy(), 0)
        for run, name in self._open_runs.copy().items():
            agent = self.store.admit(catalog.AGENT, name)
            so_far = values.get(agent, 0)
            if metric is catalog.RUNS_ACTIVE:
                values[agent] = so_far + 1
            elif metric is catalog.RUN_STALLED:
                values[agent] = max(so_far, internal.silent_seconds(run))
            else:
                values[agent] = max(
                    so_far, internal.model_calls_made(run) + internal.tool_calls_made(run)
                )
        return [((agent,), value) for agent, value in values.items()]

    def _run(self, run: Run, names: Names, error: str, at: Exemplar) -> None:
        histograms = self.store.histograms
        self._open_runs.pop(run, None)
        labels = (names.agent, names.operation)
        self.store.counters[catalog.RUNS][names.agent, str(run.outcome)].value += 1
        if run.outcome == outcomes.STOPPED:
            self.store.add(catalog.RUN_STOPS, (names.agent, decided_by(run)))
        timed = (*labels, error)
        histograms[catalog.RUN_DURATION][timed].observe(internal.busy_seconds(run), at)
        histograms[catalog.RUN_MODEL_CALLS][labels].observe(internal.model_calls_made(run), at)
        histograms[catalog.RUN_TOOL_CALLS][labels].observe(internal.tool_calls_made(run), at)

    def _tool_call(self, call: ToolCall, names: Names, error: str, at: Exemplar) -> None:
        tool = self._tools.label(call, names, error)
        labels = (names.agent, tool, error)
        if internal.was_executed(call) and call.outcome not in _NOT_TIMED:
            durations = self.store.histograms[catalog.TOOL_DURATION]
            durations[labels].observe(internal.busy_seconds(call), at)
        if call.outcome == outcomes.ERROR:
            self.store.add(catalog.TOOL_FAILURES, labels)
        elif call.outcome == outcomes.REJECTED:
            self.store.add(catalog.TOOL_REJECTIONS, (names.agent, tool, decided_by(call)))

    def _plan(self, plan: Plan, names: Names, error: str, at: Exemplar) -> None:
        self.store.add(catalog.PLANS, (names.agent,))
        if plan.outcome == outcomes.REJECTED:
            self.store.add(catalog.PLAN_REJECTIONS, (names.agent, decided_by(plan)))

    def _retrieval(self, search: Retrieval, names: Names, error: str, at: Exemplar) -> None:
        if internal.was_executed(search):
            labels = (names.agent, names.operation, names.name, error)
            durations = self.store.histograms[catalog.RETRIEVAL_DURATION]
            durations[labels].observe(internal.busy_seconds(search), at)

    def _embedding_call(self, call: EmbeddingCall, names: Names, error: str, at: Exemplar) -> None:
        if internal.is_repeat(call):
            return
        histograms, model = self.store.histograms, _model_labels(call, names)
        if internal.was_executed(call):
            durations = histograms[catalog.EMBEDDINGS_DURATION]
            durations[*model, error].observe(internal.busy_seconds(call), at)
        if (tokens := call.usage.input_tokens) is not None:
            histograms[catalog.EMBEDDINGS_INPUT_TOKENS][*model, error].observe(tokens, at)
        self._spend(call, names, model, False)

    def _model_call(self, call: ModelCall, names: Names, error: str, at: Exemplar) -> None:
        if internal.is_repeat(call):
            return
        histograms, model = self.store.histograms, _model_labels(call, names)
        by_error, usage = (*model, error), call.usage

        if internal.was_executed(call):
            histograms[catalog.MODEL_DURATION][by_error].observe(internal.busy_seconds(call), at)
        if internal.first_chunk_ns(call):
            first = histograms[catalog.TIME_TO_FIRST_CHUNK][model]
            first.observe(time_to_first_chunk(call), at)
        if internal.chunk_gaps(call):
            gaps = histograms[catalog.TIME_PER_CHUNK][model]
            for gap in internal.chunk_gaps(call):
                gaps.observe(gap, at)

        if usage.input_tokens is not None:
            histograms[catalog.CALL_INPUT_TOKENS][by_error].observe(usage.input_tokens, at)
        if usage.output_tokens is not None:
            histograms[catalog.CALL_OUTPUT_TOKENS][by_error].observe(usage.output_tokens, at)
        self._spend(call, names, model, bool(internal.first_chunk_ns(call)))

    def _spend(self, call: ProviderCall, names: Names, model: Labels, has_chunks: bool) -> None:
        counters, by_modality = self.store.counters, (*model, _MODALITY)
        usage, cost = call.usage, call.cost
        if usage.input_tokens:
            counters[catalog.INPUT_TOKENS][by_modality].value += usage.input_tokens
        if usage.output_tokens:
            counters[catalog.OUTPUT_TOKENS][by_modality].value += usage.output_tokens
        if usage.cache_read_tokens:
            counters[catalog.CACHE_READ_TOKENS][by_modality].value += usage.cache_read_tokens
        if usage.cache_write_tokens:
            counters[catalog.CACHE_WRITE_TOKENS][by_modality].value += usage.cache_write_tokens
        if usage.reasoning_tokens:
            counters[catalog.REASONING_TOKENS][model].value += usage.reasoning_tokens

        priced = (names.agent, names.provider, names.name)
        if cost is not None:
            counters[catalog.COST][priced].value += cost
        elif usage or has_chunks or (internal.was_executed(call) and call.outcome == outcomes.OK):
            counters[catalog.UNPRICED_CALLS][priced].value += 1


def _model_labels(call: ProviderCall, names: Names) -> Labels:
    response_model = sanitise.name(call.response_model)
    return names.agent, names.operation, names.provider, names.name, response_model
