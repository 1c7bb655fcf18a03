"""Facts about a foreign span, gathered while it is open and used when it is cleaned for export."""

from __future__ import annotations

from typing import Final, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

_KEY: Final = "_agent_otel_position"


class Position(NamedTuple):
    """Whether a span is inside or around an operation, and which of its texts quote an agent."""

    is_inside: bool = False
    holds_operation: bool = False
    quoting: frozenset[str] = frozenset()

    @classmethod
    def of(cls, span: ReadableSpan) -> Position:
        return vars(span).get(_KEY) or cls()

    def note_on(self, span: ReadableSpan) -> None:
        vars(span)[_KEY] = self
