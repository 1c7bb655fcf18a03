"""Records what has no span of its own to begin and end: steps, events and scores."""

from __future__ import annotations

from collections.abc import Callable
from logging import INFO
from typing import Any, Final

from agent_otel.core import internal
from agent_otel.core.internal import Event, Score, Step, Subject, context, outcomes
from agent_otel.telemetry import catalog
from agent_otel.telemetry.privacy import json_text, sanitise
from agent_otel.telemetry.privacy.content import Content
from agent_otel.telemetry.signals import dimensions
from agent_otel.telemetry.signals.logs import Logs
from agent_otel.telemetry.signals.metrics import Metrics
from agent_otel.telemetry.signals.record import Record, decided_by
from agent_otel.telemetry.signals.spans import Spans, totals_so_far

_EVENT_ROOM: Final = 4_000


class Instants:
    def __init__(
        self,
        spans: Spans,
        logs: Logs,
        metrics: Callable[[], Metrics],  # A forked child gets new ones.
        content: Content,
        on_limit: sanitise.OnLimit,
    ) -> None:
        self._spans, self._logs, self._metrics = spans, logs, metrics
        self._content, self._on_limit = content, on_limit

    def step_ended(self, step: Step, record: Record) -> None:
        fields = self._event_fields(step, record)
        fields["agent_otel.step.index"] = step.index
        fields["agent_otel.outcome"] = step.outcome
        if step.final:
            fields["agent_otel.step.final"] = True
        if step.outcome == outcomes.REJECTED:
            fields["agent_otel.rejected_by"] = decided_by(step)
        if (run := step.run) is not None:
            totals_so_far(run, fields)
            if internal.telemetry_of(run) is not None:
                self._spans.add_event(
                    internal.telemetry_of(run), "agent_otel.step", fields, internal.end_ns(step)
                )
        given = dict(record.dimensions.attributes)
        self._logs.event("agent_otel.step", fields, record, internal.end_ns(step), given)

    def event(self, event: Event) -> None:
        record: Record | None = (
            None if event.parent is None else internal.telemetry_of(event.parent)
        )
        name, fields = sanitise.name(event.name) or "event", self._event_fields(event, record)
        given = self._given(internal.scope_of(event), record)
        if isinstance(event, Score):
            self._score(event, given | fields, record)
            return
        self._metrics().event(name, fields, record)
        if record is not None:
            self._spans.add_event(record, name, fields, internal.event_ns(event))
        self._logs.event(name, fields, record, internal.event_ns(event), given)

    def _score(self, score: Score, fields: dict[str, Any], record: Record | None) -> None:
        name = fields[catalog.SCORE] = sanitise.name(fields.get(catalog.SCORE)) or "score"
        if agent := sanitise.name(score.agent):
            fields[catalog.AGENT] = agent
        self._metrics().score(agent, name, score.attributes["gen_ai.evaluation.score.value"])
        explained = dict(fields)
        if self._content.enabled and score.explanation is not None:
            explained["gen_ai.evaluation.explanation"] = self._content.text(score.explanation)
        trace_id = int(score.trace_id or "0", 16)
        parent = None if record is None else record.context
        span = self._spans.instant(f"score {name}", fields, parent, trace_id)
        self._logs.instant(INFO, score.name, explained, span, internal.event_ns(score))

    def _given(self, scope: Any, record: Record | None) -> dict[str, Any]:
        """The attributes of `using`, for what is in `record`'s operation but is none itself."""
        given = dict(record.dimensions.attributes) if record else {}
        if scope and not (record and record.dimensions.scope is scope):
            given |= dimensions.exportable(scope.attributes, self._content, self._on_limit)
        return given

    def given_here(self) -> dict[str, Any]:
        op = internal.entered()
        record = None if op is None else internal.telemetry_of(op)
        return json_text.flattened(self._given(context.scope(), record))

    def _event_fields(self, subject: Subject, record: Record | None) -> dict[str, Any]:
        if not subject.attributes:
            return {}
        on_limit = self._on_limit if record is None else record.on_limit
        return self._content.attributes(subject.attributes, on_limit, _EVENT_ROOM)
