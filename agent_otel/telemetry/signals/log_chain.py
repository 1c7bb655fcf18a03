"""The structlog processor chain through which every log record of ours passes.

A record's event dict has these keys:

    event       its name
    level       a standard logging level
    fields      its attributes
    context     the OpenTelemetry context of its span, or None for the current one
    timestamp   in nanoseconds; a diagnostic has none
    sensitive   optional: a `Sensitive`, naming the field that still holds unredacted content
    diagnostic  optional: the `Diagnostic`, if the record is about a fault or a limit of our own

The logger is built directly, so the app's structlog configuration is neither read nor changed.
"""

from __future__ import annotations

import logging
from typing import Any, Final, NamedTuple

import structlog
from opentelemetry.trace import get_current_span
from structlog.typing import EventDict, Processor

from agent_otel.core.internal import diagnostics
from agent_otel.telemetry import catalog
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.content import Content
from agent_otel.telemetry.sdk_compat import import_logs_module

EXCEPTION_MESSAGE: Final = "exception.message"

_LOGGER: Final = logging.getLogger("agent_otel")
_Severity = import_logs_module("opentelemetry", "logs").SeverityNumber
_SEVERITIES: Final = {
    logging.INFO: (_Severity.INFO, "INFO"),
    logging.WARNING: (_Severity.WARN, "WARN"),
}
_KEY_VALUES: Final = structlog.processors.KeyValueRenderer()


class Sensitive(NamedTuple):
    """A field that holds content, and the rules that decide what is left of it."""

    key: str
    rules: Content
    on_limit: sanitise.OnLimit | None = None


def build(logger_provider: Any) -> structlog.BoundLogger:
    """A logger whose `write(event, **keys)` runs the chain. The provider may be None."""
    export: list[Processor] = [] if logger_provider is None else [_OtlpExport(logger_provider)]
    processors: list[Processor] = [_redact, *export, _filter_by_level, _add_trace_ids, _render]
    return structlog.BoundLogger(_StandardLogger(), processors, {})


def is_shown(level: int) -> bool:
    """Whether an operation's record at this level reaches the standard logger."""
    # Without a handler, Python would print every failed tool call on the app's standard error.
    return _LOGGER.isEnabledFor(level) and _LOGGER.hasHandlers()


def _redact(_logger: object, _method: str, event: EventDict) -> EventDict:
    if (sensitive := event.get("sensitive")) is not None:
        key, rules, on_limit = sensitive
        fields = event["fields"]
        if text := rules.errors_enabled and rules.text(fields[key], on_limit):
            fields[key] = text
        else:
            del fields[key]
    return event


class _OtlpExport:
    """Comes before the level filter, because the app's log level does not apply to OTLP."""

    def __init__(self, provider: Any) -> None:
        self._logger = provider.get_logger(
            catalog.SCOPE, version=catalog.VERSION, schema_url=catalog.SCHEMA_URL
        )

    def __call__(self, _logger: object, _method: str, event: EventDict) -> EventDict:
        # Diagnostics stay local: a warning about a failed export must not cause another export.
        if "diagnostic" not in event:
            severity, severity_text = _SEVERITIES[event["level"]]
            self._logger.emit(
                timestamp=event["timestamp"],
                context=event["context"],
                severity_number=severity,
                severity_text=severity_text,
                body=event["event"],
                attributes=event["fields"],
                event_name=event["event"],
            )
        return event


def _filter_by_level(_logger: object, _method: str, event: EventDict) -> EventDict:
    """The core has checked a diagnostic's level already, and shows it even with no handler."""
    if is_shown(event["level"]) or "diagnostic" in event:
        return event
    raise structlog.DropEvent


def _add_trace_ids(_logger: object, _method: str, event: EventDict) -> EventDict:
    ids = get_current_span(event["context"]).get_span_context()
    if ids.is_valid:
        # A new dict, as a logger provider may have kept the old one.
        event["fields"] = {
            **event["fields"],
            "trace_id": f"{ids.trace_id:032x}",
            "span_id": f"{ids.span_id:016x}",
        }
    return event


def _render(logger: object, method: str, event: EventDict) -> EventDict:
    """One line for plain formatters, and the fields as `record.agent_otel` for structured ones."""
    name, fields, diagnostic = event["event"], event["fields"], event.get("diagnostic")
    if diagnostic is not None:
        message = diagnostic.message(fields.get(EXCEPTION_MESSAGE))
    else:
        message = f"{name} {_KEY_VALUES(logger, method, fields)}" if fields else name
    return {
        "level": event["level"],
        "message": sanitise.line(message),
        "extra": {"agent_otel": {**fields, "event": name}},
        "diagnostic": diagnostic,
    }


class _StandardLogger:
    """The end of the chain: the standard library's `agent_otel` logger."""

    def write(
        self,
        level: int,
        message: str,
        extra: dict[str, Any],
        diagnostic: diagnostics.Diagnostic | None,
    ) -> None:
        if diagnostic is None:
            _LOGGER.log(level, message, extra=extra)
        else:
            diagnostic.write(message, extra)
