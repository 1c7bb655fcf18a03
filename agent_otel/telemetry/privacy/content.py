"""Controls the export of content: prompts, arguments, results, exception messages and reasons."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from agent_otel.core import internal
from agent_otel.core.internal import ModelCall, Operation
from agent_otel.telemetry.privacy import messages, prompt_parts, redaction, sanitise
from agent_otel.telemetry.privacy.redaction import REDACTED, TimeBudget
from agent_otel.telemetry.privacy.sanitise import Copier, OnLimit
from agent_otel.telemetry.settings import Redact, number_from

T = TypeVar("T")

# The attributes that the conventions define as content.
KEYS = frozenset(
    {
        "gen_ai.input.messages",
        "gen_ai.output.messages",
        "gen_ai.system_instructions",
        "gen_ai.tool.definitions",
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.call.result",
        "gen_ai.retrieval.query.text",
        "gen_ai.prompt.variables",
        "gen_ai.memory.query.text",
        "gen_ai.memory.records",
    }
)
_PROMPT_PARTS = (
    ("gen_ai.system_instructions", internal.instructions_of, prompt_parts.instructions),
    ("gen_ai.tool.definitions", internal.tools_of, prompt_parts.tool_definitions),
)


class Content:
    """Whether content is exported, and how it is redacted and cut when it is.

    Callers check `enabled` first; only `attributes` does so itself. `on_limit` is called with the
    name of each limit that is hit.
    """

    def __init__(
        self, enabled: bool, redact: Redact | None, on_limit: OnLimit, errors: bool = False
    ) -> None:
        self.enabled = enabled
        self.errors_enabled = enabled or errors  # Exception messages and rejection reasons.
        self._on_limit = on_limit
        self.budget: TimeBudget | None = None
        self._redactor = None
        if redact is not None:
            seconds = number_from(
                "AGENT_OTEL_REDACT_TIMEOUT", default=redaction.SECONDS, least=0.001
            )
            self._redactor = redaction.redactor(redact, seconds)

    def for_one_operation(self, op: Operation | None = None) -> Content:
        """A copy whose calls share one redaction time budget, instead of having one each."""
        if self._redactor is None:
            return self
        scoped = copy.copy(self)
        outermost = op and [*internal.lineage(op)][-1]
        scoped.budget = TimeBudget(self._redactor.seconds, outermost.id if outermost else None)
        return scoped

    def only_redacting(self) -> Content | None:
        """A copy that exports content after redaction, or None if there are no redaction rules."""
        if self._redactor is None:
            return None
        opened = copy.copy(self)
        opened.enabled = True
        return opened

    def after_fork(self) -> None:
        if self._redactor is not None:
            self._redactor.after_fork()

    def text(self, value: object, on_limit: OnLimit | None = None) -> str:
        return self._copied(lambda copier: copier.text(value), on_limit)

    def value(self, value: object, on_limit: OnLimit | None = None) -> Any:
        """A copy as plain JSON data."""
        return self._copied(lambda copier: copier.copy(value), on_limit)

    def mapping(self, value: object, on_limit: OnLimit | None = None) -> dict[str, Any]:
        """A tool's arguments or result, which the conventions want as an object."""
        copied = self.value(messages.parse_json(value), on_limit)
        return copied if isinstance(copied, dict) else {"value": copied}

    def messages(self, value: object, role: str, on_limit: OnLimit | None = None) -> list[Any]:
        try:
            return self._copied(lambda copier: messages.convert(value, role, copier), on_limit)
        except Exception:  # An object whose attributes raise.
            unread = {"type": "text", "content": f"<{sanitise.name(type(value).__name__)}>"}
            return [{"role": role, "parts": [unread]}]

    def prompt_parts(self, call: ModelCall, on_limit: OnLimit) -> dict[str, Any]:
        """The attributes for what a request holds beside its messages."""
        found = {}
        for key, given_to, convert in _PROMPT_PARTS:
            with suppress(Exception):  # An object whose attributes raise.
                if (given := given_to(call)) and (
                    parts := self._copied(partial(convert, given), on_limit)
                ):
                    found[key] = parts
        return found

    def attributes(
        self, source: Mapping[Any, Any], on_limit: OnLimit, room: int = sanitise.MAX_TEXT
    ) -> dict[str, Any]:
        """Sanitises a user's or an adapter's attributes. Content keys are kept only if enabled."""
        if KEYS.isdisjoint(source):
            return sanitise.attributes(source, on_limit, room)
        others = {key: value for key, value in source.items() if key not in KEYS}
        safe = sanitise.attributes(others, on_limit, room)
        if self.enabled:
            given = [key for key in KEYS if source.get(key) is not None]
            safe |= self._copied(
                lambda copier: {key: copier.copy(source[key]) for key in given}, on_limit, room
            )
        return safe

    def _copied(
        self,
        read: Callable[[Copier], T],
        on_limit: OnLimit | None,
        room: int = sanitise.MAX_TOTAL_TEXT,
    ) -> T:
        report, redactor = on_limit or self._on_limit, self._redactor
        if redactor is None:
            return read(Copier(report, None, room))
        budget = self.budget or TimeBudget(redactor.seconds)
        results: dict[str, str | None] = {}
        if redactor.prefers_batches:
            read(Copier(redact=lambda text: results.setdefault(text, text) or "", room=room))
            results = redactor.apply(results, budget)

        def redact(text: str) -> str:
            if text not in results:
                results.update(redactor.apply([text], budget))
            if (redacted := results[text]) is None:
                report("redaction_time")
                return REDACTED
            return redacted

        return read(Copier(report, redact, room))
