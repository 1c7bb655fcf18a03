"""Log records for runs, steps, failures, rejections and events, with the ids of their span.

Each goes through structlog onto the standard `agent_otel` logger, and to OTLP if there is a
logger provider.
"""

import logging
import traceback
from collections import deque
from typing import Any

import structlog

from agent_otel.core import internal
from agent_otel.core.internal import (
    Action,
    ModelCall,
    Operation,
    Plan,
    Run,
    Signal,
    Step,
    ToolCall,
    outcomes,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.sdk_compat import import_logs_module
from agent_otel.telemetry.signals.record import Record, decided_by
from agent_otel.telemetry.signals.spans import Attributes, totals_so_far

MAX_FRAMES = 50

_LOGGER = logging.getLogger("agent_otel")
_Severity = import_logs_module("opentelemetry", "logs").SeverityNumber
_SEVERITIES = {logging.INFO: _Severity.INFO, logging.WARNING: _Severity.WARN}
_NOUNS: dict[type, str] = {
    Run: "run",
    Step: "step",
    Plan: "plan",
    ModelCall: "model",
    ToolCall: "tool",
    Action: "action",
}
_NAME_KEYS: dict[type, str] = {
    ModelCall: catalog.REQUEST_MODEL,
    ToolCall: catalog.TOOL,
    Action: "agent_otel.action.name",
}
_EXCEPTION_EVENTS: dict[type, str] = {
    Run: "gen_ai.invoke_agent.exception",
    ModelCall: "gen_ai.client.inference.exception",
    ToolCall: "gen_ai.execute_tool.exception",
}


def _render(logger: object, method: str, event: Any) -> dict[str, Any]:
    """One line for plain formatters, and the fields as `record.agent_otel` for structured ones."""
    name, fields = event["event"], event["fields"]
    message = sanitise.line(
        " ".join((name, *(f"{key}={value!r}" for key, value in fields.items())))
    )
    return {"msg": message, "extra": {"agent_otel": {**fields, "event": name}}}


class Logs:
    def __init__(self, provider: Any) -> None:
        self._standard = structlog.wrap_logger(
            _LOGGER,
            processors=[_render],
            wrapper_class=structlog.stdlib.BoundLogger,
            context_class=dict,
        ).bind()
        self._otlp = (
            None
            if provider is None
            else provider.get_logger(
                catalog.SCOPE, version=catalog.VERSION, schema_url=catalog.SCHEMA_URL
            )
        )

    def run_started(self, run: Run, record: Record) -> None:
        if self._wanted(logging.INFO):
            self.write(
                logging.INFO,
                "agent_otel.run.start",
                _about(run, record),
                record,
                internal.start_ns(run),
            )

    def end(self, op: Operation, record: Record) -> None:
        if op.outcome != outcomes.OK:
            self._trouble(op, record)
        if isinstance(op, Run) and self._wanted(logging.INFO):
            fields = totals_so_far(op, _about(op, record))
            fields["agent_otel.outcome"] = op.outcome
            fields["agent_otel.duration_seconds"] = op.duration
            self.write(logging.INFO, "agent_otel.run.end", fields, record, internal.end_ns(op))

    def note(self, name: str, fields: Attributes, record: Record | None, at_ns: int) -> None:
        """A step or an event."""
        if self._wanted(logging.INFO):
            agent = {catalog.AGENT: record.names.agent} if record and record.names.agent else {}
            self.write(logging.INFO, name, {**agent, **fields}, record, at_ns)

    def write(
        self, level: int, name: str, fields: Attributes, record: Record | None, at_ns: int
    ) -> None:
        if self._otlp is not None:
            severity = _SEVERITIES[level]
            self._otlp.emit(
                timestamp=at_ns,
                context=record and record.context,
                severity_number=severity,
                severity_text=severity.name,
                body=name,
                attributes=fields,
                event_name=name,
            )
        if _is_shown(level):
            fields = dict(fields)
            if record is not None and record.ids.is_valid:
                fields["trace_id"] = f"{record.ids.trace_id:032x}"
                fields["span_id"] = f"{record.ids.span_id:016x}"
            self._standard.log(level, name, fields=fields)

    def _wanted(self, level: int) -> bool:
        return self._otlp is not None or _is_shown(level)

    def _trouble(self, op: Operation, record: Record) -> None:
        is_failure = op.outcome == outcomes.ERROR and record.kind is not Step
        # A stop passes through everything in its run, and is one decision.
        is_decision = op.outcome == outcomes.REJECTED or (
            op.outcome == outcomes.STOPPED and record.kind is Run
        )
        if not (is_failure or is_decision) or not self._wanted(logging.WARNING):
            return
        fields, noun = _about(op, record), _NOUNS[record.kind]
        said = None
        if record.content.enabled and op.error is not None:
            said = record.content.text(op.error, record.on_limit)
        if is_failure:
            name = _EXCEPTION_EVENTS.get(record.kind, f"agent_otel.{noun}.exception")
            fields[catalog.ERROR_TYPE] = fields["exception.type"] = record.error_type
            if said:
                fields["exception.message"] = said
            if isinstance(op.error, BaseException) and op.error.__traceback__:
                fields["exception.stacktrace"] = _frames(op.error)
        else:
            name = f"agent_otel.{noun}.{op.outcome}"
            fields[f"agent_otel.{op.outcome}_by"] = decided_by(op)
            if said and isinstance(op.error, Signal | str):
                fields["agent_otel.reason"] = said
        self.write(logging.WARNING, name, fields, record, internal.end_ns(op))


def _is_shown(level: int) -> bool:
    # Without a handler, Python would print every failed tool call on an unsuspecting app's stderr.
    return _LOGGER.isEnabledFor(level) and _LOGGER.hasHandlers()


def _about(op: Operation, record: Record) -> Attributes:
    fields = {catalog.AGENT: record.names.agent} if record.names.agent else {}
    if record.names.name and (key := _NAME_KEYS.get(record.kind)):
        fields[key] = record.names.name
    if op.run is not None and op.run.session_id is not None:
        fields["gen_ai.conversation.id"] = sanitise.name(op.run.session_id)
    return fields


def _frames(error: BaseException) -> str:
    """Where it was raised. Messages and source lines are left out, since they can hold content."""
    innermost = deque(traceback.walk_tb(error.__traceback__), maxlen=MAX_FRAMES)
    lines = (
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in innermost
    )
    return sanitise.text("\n".join(("Traceback (most recent call last):", *lines)))
