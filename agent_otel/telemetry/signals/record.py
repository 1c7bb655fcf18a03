"""Telemetry's state for one operation, shared by its span, metrics and log records."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, INVALID_SPAN_CONTEXT, Span

from agent_otel.core import internal
from agent_otel.core.internal import (
    EmbeddingCall,
    ModelCall,
    Operation,
    Plan,
    ProviderCall,
    Retrieval,
    Run,
    Subject,
    ToolCall,
    outcomes,
    passive,
    places,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.foreign.tracking import ForeignSpan
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.content import Content
from agent_otel.telemetry.signals import dimensions

_NO_CONTEXT = Context()

# Allowed values of `gen_ai.operation.name`. The first is the default; an adapter picks another
# through the operation's attributes.
_OPERATIONS: dict[type, tuple[str, ...]] = {
    Run: ("invoke_agent", "invoke_workflow", "invoke_runner"),
    ModelCall: ("chat", "generate_content", "text_completion"),
    EmbeddingCall: ("embeddings",),
    Retrieval: ("retrieval",),
    ToolCall: ("execute_tool",),
    Plan: ("plan",),
}


class Names(NamedTuple):
    """An operation's sanitised names. Operations with the same names share one cached instance."""

    agent: str
    name: str
    provider: str
    operation: str
    span_name: str
    span_attributes: dict[str, str]
    were_cut: bool


class Record:
    """An operation's names and its place in the trace. It holds no content.

    `span` is the operation's own span if `owns_span`, else the enclosing one.
    """

    __slots__ = (
        "_count_limit",
        "above",
        "content",
        "context",
        "crashed_hooks",
        "dimensions",
        "error_type",
        "given_name",
        "given_provider",
        "has_usage",
        "ids",
        "kind",
        "names",
        "owns_span",
        "place",
        "span",
        "span_events",
        "stalled_at",
        "their_usage",
        "tool_counts",
    )

    content: Content  # Content rules with this operation's time budget. Set by the hooks.

    def __init__(self, op: Operation, kind: type, count_limit: Callable[[str, str], None]) -> None:
        self._count_limit = count_limit
        self.kind = kind
        self.error_type = ""
        self.span: Span = INVALID_SPAN
        self.ids = INVALID_SPAN_CONTEXT
        self.context = _NO_CONTEXT
        self.owns_span = False
        self.span_events = 0
        self.crashed_hooks: tuple[str, ...] = ()
        self.above: ForeignSpan | None = None
        # For a model call: the tokens on the client's own spans, and whether our span has tokens.
        self.their_usage: dict[str, int] | None = None
        self.has_usage = False
        self.dimensions = dimensions.NONE
        self.place: places.Place | None = None  # Where it was opened.
        self.stalled_at = 0  # Its last activity before the stall that has been reported.
        self.tool_counts: dict[str, int] | None = None  # For a run: its calls of each tool.
        self.read_names(op)

    def read_names(self, op: Any) -> None:
        kind = self.kind
        name = self.given_name = op.name
        provider = self.given_provider = op.provider if isinstance(op, ProviderCall) else None
        operation = op.attributes.get(catalog.OPERATION) if op.attributes else None
        # Names are cut first, as they become cache keys.
        if type(name) is not str or len(name) > sanitise.MAX_NAME:
            name = sanitise.head(name)
        if provider is not None and (type(provider) is not str or len(provider) > 64):
            provider = sanitise.head(provider)
        if operation is not None:
            operation = sanitise.head(operation)
        self.names = _names(kind, "" if kind is Run else agent_of(op), name, provider, operation)
        if self.names.were_cut:
            self.on_limit("name_length")

    def on_limit(self, limit: str) -> None:
        self._count_limit(limit, self.names.agent)


@lru_cache(maxsize=1_000)
def _names(kind: type, agent: str, name: str, provider: str | None, chosen: str | None) -> Names:
    cuts: list[str] = []
    name, provider = sanitise.name(name, cuts.append), sanitise.name(provider, cuts.append)
    operations = _OPERATIONS.get(kind, ("",))
    operation = chosen if chosen is not None and chosen in operations else operations[0]
    if kind is Run:
        agent = name
    attributes = {catalog.OPERATION: operation, catalog.AGENT: agent}
    if issubclass(kind, ProviderCall):
        provider = provider or "unknown"
        attributes |= {catalog.PROVIDER: provider, catalog.REQUEST_MODEL: name}
    elif kind is Retrieval:
        attributes[catalog.DATA_SOURCE] = name
    elif kind is ToolCall:
        name = attributes[catalog.TOOL] = name or "unknown"
    span_name = f"{operation} {agent if kind is Plan else name}".strip() or "action"
    known = {key: value for key, value in attributes.items() if value}
    return Names(agent, name, provider, operation, span_name, known, bool(cuts))


def agent_of(subject: Subject | None) -> str:
    run = None if subject is None else passive.run_of(subject)
    if run is None:
        return ""
    record = internal.telemetry_of(run)
    return sanitise.name(run.name) if record is None else record.names.agent


def error_type(op: Operation) -> str:
    """The exception's class name. For a failure given as text, the `error.type` attribute."""
    if isinstance(op.error, BaseException):
        return sanitise.name(type(op.error).__name__)
    return sanitise.name(op.attributes.get(catalog.ERROR_TYPE)) or catalog.OTHER


def decided_by(op: Operation) -> str:
    """The policy, hook or person that rejected or stopped an operation."""
    return sanitise.name(outcomes.decider(op.error)) or "unknown"


def time_to_first_chunk(call: ModelCall) -> float:
    """Seconds, less any wait for a person's approval of the call."""
    return (
        max(internal.first_chunk_ns(call) - internal.start_ns(call) - internal.waited_ns(call), 0)
        / 1e9
    )
