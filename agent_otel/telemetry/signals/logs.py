"""Decides which log records there are, and their fields. `log_chain` processes and sends them."""

from logging import INFO, WARNING
from typing import Any

from agent_otel.core import internal
from agent_otel.core.internal import (
    Action,
    EmbeddingCall,
    ModelCall,
    Operation,
    Plan,
    Retrieval,
    Run,
    Signal,
    Step,
    ToolCall,
    diagnostics,
    outcomes,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.content import Content
from agent_otel.telemetry.signals import log_chain, stacks
from agent_otel.telemetry.signals.log_chain import EXCEPTION_MESSAGE, Sensitive
from agent_otel.telemetry.signals.record import Record, decided_by
from agent_otel.telemetry.signals.spans import Attributes, totals_so_far

_NOUNS: dict[type, str] = {
    Run: "run",
    Step: "step",
    Plan: "plan",
    ModelCall: "model",
    EmbeddingCall: "embeddings",
    Retrieval: "retrieval",
    ToolCall: "tool",
    Action: "action",
}
_NAME_KEYS: dict[type, str] = {
    ModelCall: catalog.REQUEST_MODEL,
    EmbeddingCall: catalog.REQUEST_MODEL,
    Retrieval: catalog.DATA_SOURCE,
    ToolCall: catalog.TOOL,
    Action: "agent_otel.action.name",
}
_EXCEPTION_EVENTS: dict[type, str] = {
    Run: "gen_ai.invoke_agent.exception",
    ModelCall: "gen_ai.client.inference.exception",
    ToolCall: "gen_ai.execute_tool.exception",
}


class Logs:
    def __init__(self, provider: Any, content: Content) -> None:
        self._content = content
        self._is_exported = provider is not None
        self._run_chain = log_chain.build(provider).write

    def run_started(self, run: Run, record: Record) -> None:
        if self._is_wanted(INFO):
            fields = _about(run, record)
            self._write(INFO, "agent_otel.run.start", fields, record, internal.start_ns(run))

    def end(self, op: Operation, record: Record) -> None:
        if op.outcome != outcomes.OK and self._is_wanted(WARNING):
            if op.outcome == outcomes.ERROR and record.kind is not Step:
                self._failure(op, record)
            # A stop ends every open operation of its run, but is logged once, for the run.
            elif op.outcome == outcomes.REJECTED or (
                op.outcome == outcomes.STOPPED and record.kind is Run
            ):
                self._decision(op, record)
        if isinstance(op, Run) and self._is_wanted(INFO):
            fields = totals_so_far(op, _about(op, record))
            fields["agent_otel.outcome"] = op.outcome
            fields["agent_otel.duration_seconds"] = op.duration
            self._write(INFO, "agent_otel.run.end", fields, record, internal.end_ns(op))

    def event(
        self, name: str, fields: Attributes, record: Record | None, at_ns: int, given: Attributes
    ) -> None:
        """A step or an `emit`. `given` is from `using`. All is redacted already, for the span."""
        if self._is_wanted(INFO):
            agent = {catalog.AGENT: record.names.agent} if record and record.names.agent else {}
            self._write(INFO, name, {**given, **agent, **fields}, record, at_ns)

    def instant(self, level: int, name: str, fields: Attributes, context: Any, at_ns: int) -> None:
        """The record that goes with a span of no duration, whose `context` this is."""
        if self._is_wanted(level):
            self._run_chain(name, level=level, fields=fields, context=context, timestamp=at_ns)

    def diagnostic(self, diagnostic: diagnostics.Diagnostic) -> None:
        has_error = diagnostic.error is not None
        self._run_chain(
            "agent_otel.diagnostic",
            level=diagnostic.level,
            fields={EXCEPTION_MESSAGE: diagnostic.error} if has_error else {},
            context=None,
            sensitive=Sensitive(EXCEPTION_MESSAGE, self._content) if has_error else None,
            diagnostic=diagnostic,
        )

    def _failure(self, op: Operation, record: Record) -> None:
        name = _EXCEPTION_EVENTS.get(record.kind, f"agent_otel.{_NOUNS[record.kind]}.exception")
        fields, sensitive = _about(op, record), None
        fields[catalog.ERROR_TYPE] = fields["exception.type"] = record.error_type
        if op.error is not None:
            fields[EXCEPTION_MESSAGE] = op.error
            sensitive = Sensitive(EXCEPTION_MESSAGE, record.content, record.on_limit)
        if isinstance(op.error, BaseException) and op.error.__traceback__:
            fields["exception.stacktrace"] = stacks.of_exception(op.error)
        self._write(WARNING, name, fields, record, internal.end_ns(op), sensitive)

    def _decision(self, op: Operation, record: Record) -> None:
        name = f"agent_otel.{_NOUNS[record.kind]}.{op.outcome}"
        fields, sensitive = _about(op, record), None
        fields[f"agent_otel.{op.outcome}_by"] = decided_by(op)
        if isinstance(op.error, Signal | str):
            fields["agent_otel.reason"] = op.error
            sensitive = Sensitive("agent_otel.reason", record.content, record.on_limit)
        self._write(WARNING, name, fields, record, internal.end_ns(op), sensitive)

    def _is_wanted(self, level: int) -> bool:
        """Saves building a record that the chain would only drop."""
        return self._is_exported or log_chain.is_shown(level)

    def _write(
        self,
        level: int,
        name: str,
        fields: Attributes,
        record: Record | None,
        at_ns: int,
        sensitive: Sensitive | None = None,
    ) -> None:
        self._run_chain(
            name,
            level=level,
            fields=fields,
            context=record and record.context,
            timestamp=at_ns,
            sensitive=sensitive,
        )


def _about(op: Operation, record: Record) -> Attributes:
    fields = dict(record.dimensions.attributes)
    if record.names.agent:
        fields[catalog.AGENT] = record.names.agent
    if record.names.name and (key := _NAME_KEYS.get(record.kind)):
        fields[key] = record.names.name
    if op.run is not None and op.run.session_id is not None:
        fields.setdefault("gen_ai.conversation.id", sanitise.name(op.run.session_id))
    return fields
