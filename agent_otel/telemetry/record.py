"""What spans, metrics and logs must agree on about one operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, INVALID_SPAN_CONTEXT, Span

from agent_otel.core.errors import Signal
from agent_otel.core.model_call import ModelCall
from agent_otel.core.operation import Operation
from agent_otel.core.operations import Plan, Run, ToolCall
from agent_otel.core.subject import Subject
from agent_otel.telemetry import catalog, sanitise

_NO_CONTEXT = Context()

# The first of each is the default; an adapter picks another through the operation's attributes.
_OPERATIONS: dict[type, tuple[str, ...]] = {
    Run: ("invoke_agent", "invoke_workflow", "invoke_runner"),
    ModelCall: ("chat", "generate_content", "text_completion"),
    ToolCall: ("execute_tool",),
    Plan: ("plan",),
}


class Record:
    """An operation's sanitised names, and its place in the trace. It holds no content.

    `span` is the operation's own if `owns_span`, else the one that it happens in.
    """

    __slots__ = (
        "_count_limit",
        "agent",
        "context",
        "error_type",
        "given",
        "ids",
        "kind",
        "name",
        "operation",
        "owns_span",
        "provider",
        "span",
        "span_events",
    )

    def __init__(self, op: Operation, kind: type, count_limit: Callable[[str, str], None]) -> None:
        self._count_limit = count_limit
        self.kind = kind
        self.error_type = self.provider = self.operation = ""
        self.span: Span = INVALID_SPAN
        self.ids = INVALID_SPAN_CONTEXT
        self.context = _NO_CONTEXT
        self.owns_span = False
        self.span_events = 0
        self.read_names(op)

    def read_names(self, op: Any) -> None:
        kind = self.kind
        self.given = (op.name, op.provider if kind is ModelCall else None)
        self.agent = "" if kind is Run else agent_of(op)
        self.name = sanitise.name(op.name, self.on_limit)
        if kind is Run:
            self.agent = self.name
        elif kind is ModelCall:
            self.provider = sanitise.name(op.provider, self.on_limit) or "unknown"
        elif kind is ToolCall:
            self.name = self.name or "unknown"
        if operations := _OPERATIONS.get(kind):
            chosen = op.attributes.get(catalog.OPERATION)
            is_known = type(chosen) is str and chosen in operations
            self.operation = chosen if is_known else operations[0]

    def was_renamed(self, op: Any) -> bool:
        """Callbacks often learn a model's or an agent's name only at the end."""
        name, provider = self.given
        return op.name is not name or (self.kind is ModelCall and op.provider is not provider)

    def on_limit(self, limit: str) -> None:
        self._count_limit(limit, self.agent)


def agent_of(subject: Subject | None) -> str:
    run = None if subject is None else subject.run
    if run is None:
        return ""
    record = run._telemetry
    return sanitise.name(run.name) if record is None else record.agent


def error_type(op: Operation) -> str:
    """The exception's class. For a failure given as text, what the attributes say, if anything."""
    if isinstance(op.error, BaseException):
        return sanitise.name(type(op.error).__name__)
    return sanitise.name(op.attributes.get(catalog.ERROR_TYPE)) or catalog.OTHER


def decided_by(op: Operation) -> str:
    """Who rejected or stopped an operation."""
    return (sanitise.name(op.error.by) if isinstance(op.error, Signal) else "") or "unknown"


def time_to_first_chunk(call: ModelCall) -> float:
    """Seconds, less any wait for a person's approval of the call."""
    return max(call._first_chunk_ns - call._start_ns - call._waited_ns, 0) / 1e9
