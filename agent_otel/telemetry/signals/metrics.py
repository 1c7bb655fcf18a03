"""Records metrics as each operation ends."""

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
from agent_otel.telemetry.settings import STALL_SECONDS
from agent_otel.telemetry.signals.gauges import Gauges
from agent_otel.telemetry.signals.record import Names, Record, decided_by, time_to_first_chunk
from agent_otel.telemetry.signals.store import Distribution, Exemplar, Labels, Store
from agent_otel.telemetry.signals.tool_labels import ToolLabels

# Usage does not say which tokens were text, images or sound.
_MODALITY = "unknown"
_SAMPLED = 1
_MAX_TOOLS_IN_A_RUN = 100
_NOT_TIMED = (outcomes.REJECTED, outcomes.PAUSED)


class Metrics:
    def __init__(
        self,
        label_cap: int,
        distribution: Callable[[Metric, Labels], Distribution],
        user_labels: tuple[str, ...] = (),
        stall_seconds: float = STALL_SECONDS,
    ) -> None:
        self.store = Store(label_cap, distribution, user_labels)
        self.gauges = Gauges(self.store, stall_seconds)
        self._tools = ToolLabels(self.store, label_cap)
        self._agents: set[str] = set()
        self._open_runs = self.gauges.open_runs
        self._recorders: dict[type, Callable[[Any, Record, Exemplar], None]] = {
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
                self.gauges.agents.add(agent)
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
                recorder(op, record, at)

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
            theirs = record.dimensions.labels if record else ()
            self.store.add(catalog.UNPRICED_CALLS, (agent, provider, model, *theirs))

    def read(self, metric: Metric) -> list[tuple[Labels, float]]:
        return self.store.totals(metric) if metric.kind == "counter" else self.gauges.read(metric)

    def score(self, agent: str, name: str, value: float) -> None:
        with self.store.lock:
            self.store.add(catalog.SCORES, (agent, name))
            self.store.add(catalog.SCORE_POSITIVE, (agent, name), max(value, 0.0))
            self.store.add(catalog.SCORE_NEGATIVE, (agent, name), max(-value, 0.0))

    def _run(self, run: Run, record: Record, at: Exemplar) -> None:
        names, error = record.names, record.error_type
        histograms = self.store.histograms
        self._open_runs.pop(run, None)
        labels = (names.agent, names.operation)
        ended = (names.agent, str(run.outcome), *record.dimensions.labels)
        self.store.counters[catalog.RUNS][ended].value += 1
        if run.outcome == outcomes.STOPPED:
            self.store.add(catalog.RUN_STOPS, (names.agent, decided_by(run)))
        timed = (*labels, error)
        histograms[catalog.RUN_DURATION][timed].observe(internal.busy_seconds(run), at)
        histograms[catalog.RUN_MODEL_CALLS][labels].observe(internal.model_calls_made(run), at)
        histograms[catalog.RUN_TOOL_CALLS][labels].observe(internal.tool_calls_made(run), at)

    def _tool_call(self, call: ToolCall, record: Record, at: Exemplar) -> None:
        names, error = record.names, record.error_type
        tool = self._tools.label(call, names, error)
        labels = (names.agent, tool, error)
        if call.run is not None and (run := internal.telemetry_of(call.run)) is not None:
            counts = run.tool_counts = run.tool_counts or {}
            name = tool if tool in counts or len(counts) < _MAX_TOOLS_IN_A_RUN else catalog.OTHER
            counts[name] = counts.get(name, 0) + 1
        if internal.was_executed(call) and call.outcome not in _NOT_TIMED:
            durations = self.store.histograms[catalog.TOOL_DURATION]
            durations[labels].observe(internal.busy_seconds(call), at)
        if call.outcome == outcomes.ERROR:
            self.store.add(catalog.TOOL_FAILURES, labels + record.dimensions.labels)
        elif call.outcome == outcomes.REJECTED:
            self.store.add(catalog.TOOL_REJECTIONS, (names.agent, tool, decided_by(call)))

    def _plan(self, plan: Plan, record: Record, at: Exemplar) -> None:
        names = record.names
        self.store.add(catalog.PLANS, (names.agent,))
        if plan.outcome == outcomes.REJECTED:
            self.store.add(catalog.PLAN_REJECTIONS, (names.agent, decided_by(plan)))

    def _retrieval(self, search: Retrieval, record: Record, at: Exemplar) -> None:
        names, error = record.names, record.error_type
        if internal.was_executed(search):
            labels = (names.agent, names.operation, names.name, error)
            durations = self.store.histograms[catalog.RETRIEVAL_DURATION]
            durations[labels].observe(internal.busy_seconds(search), at)

    def _embedding_call(self, call: EmbeddingCall, record: Record, at: Exemplar) -> None:
        names, error = record.names, record.error_type
        if internal.is_repeat(call):
            self._add_cost(call.cost, record)
            return
        histograms, model = self.store.histograms, _model_labels(call, names)
        if internal.was_executed(call):
            durations = histograms[catalog.EMBEDDINGS_DURATION]
            durations[*model, error].observe(internal.busy_seconds(call), at)
        if (tokens := call.usage.input_tokens) is not None:
            histograms[catalog.EMBEDDINGS_INPUT_TOKENS][*model, error].observe(tokens, at)
        self._spend(call, record, model, False)

    def _model_call(self, call: ModelCall, record: Record, at: Exemplar) -> None:
        names, error = record.names, record.error_type
        if internal.is_repeat(call):
            self._add_cost(call.cost, record)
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
        self._spend(call, record, model, bool(internal.first_chunk_ns(call)))

    def _spend(self, call: ProviderCall, record: Record, model: Labels, has_chunks: bool) -> None:
        theirs = record.dimensions.labels
        counters, by_modality = self.store.counters, (*model, _MODALITY, *theirs)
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
            counters[catalog.REASONING_TOKENS][*model, *theirs].value += usage.reasoning_tokens

        if cost is not None:
            self._add_cost(cost, record)
        elif usage or has_chunks or (internal.was_executed(call) and call.outcome == outcomes.OK):
            counters[catalog.UNPRICED_CALLS][_cost_labels(record)].value += 1

    def _add_cost(self, cost: float | None, record: Record) -> None:
        if cost is not None:
            self.store.counters[catalog.COST][_cost_labels(record)].value += cost


def _cost_labels(record: Record) -> Labels:
    names = record.names
    return names.agent, names.provider, names.name, *record.dimensions.labels


def _model_labels(call: ProviderCall, names: Names) -> Labels:
    response_model = sanitise.name(call.response_model)
    return names.agent, names.operation, names.provider, names.name, response_model
