"""The content switch: prompts, arguments, results, exception messages and reasons pass here."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agent_otel.core import diagnostics
from agent_otel.core.errors import ConfigError, HookError
from agent_otel.telemetry import messages, sanitise
from agent_otel.telemetry.sanitise import Copier, OnLimit

Redact = Callable[[str], str] | Iterable[str | re.Pattern[str]] | str | re.Pattern[str]

REDACTED = "[redacted]"

# The attributes that the conventions put under the switch.
KEYS = frozenset(
    {
        "gen_ai.input.messages",
        "gen_ai.output.messages",
        "gen_ai.system_instructions",
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.call.result",
        "gen_ai.retrieval.query.text",
        "gen_ai.prompt.variables",
        "gen_ai.memory.query.text",
        "gen_ai.memory.records",
    }
)


class Content:
    """Whether content is exported, and how it is redacted and cut when it is.

    Check `enabled` first: the methods do not. `on_limit` hears the name of each limit hit.
    """

    def __init__(self, enabled: bool, redact: Redact | None, on_limit: OnLimit) -> None:
        self.enabled = enabled
        self._rule = None if redact is None else _as_function(redact)
        self._on_limit = on_limit

    def text(self, value: object, on_limit: OnLimit | None = None) -> str:
        return self._copier(on_limit).text(value)

    def value(self, value: object, on_limit: OnLimit | None = None) -> Any:
        """A copy as plain JSON data."""
        return self._copier(on_limit).copy(value)

    def mapping(self, value: object, on_limit: OnLimit | None = None) -> dict[str, Any]:
        """A tool's arguments or result, which the conventions want as an object."""
        copied = self.value(messages.parse_json(value), on_limit)
        return copied if isinstance(copied, dict) else {"value": copied}

    def messages(self, value: object, role: str, on_limit: OnLimit | None = None) -> list[Any]:
        try:
            return messages.convert(value, role, self._copier(on_limit))
        except Exception:  # An object whose attributes raise.
            unread = {"type": "text", "content": f"<{sanitise.name(type(value).__name__)}>"}
            return [{"role": role, "parts": [unread]}]

    def attributes(
        self, source: Mapping[Any, Any], on_limit: OnLimit, room: int = sanitise.MAX_TEXT
    ) -> dict[str, Any]:
        """A user's or an adapter's attributes, sanitised. Content keys obey the switch."""
        if KEYS.isdisjoint(source):
            return sanitise.attributes(source, on_limit, room)
        others = {key: value for key, value in source.items() if key not in KEYS}
        safe = sanitise.attributes(others, on_limit, room)
        if self.enabled:
            copier = Copier(on_limit, self._redact if self._rule else None, room)
            given = (key for key in KEYS if source.get(key) is not None)
            safe.update({key: copier.copy(source[key]) for key in given})
        return safe

    def _copier(self, on_limit: OnLimit | None) -> Copier:
        return Copier(on_limit or self._on_limit, self._redact if self._rule else None)

    def _redact(self, text: str) -> str:
        """A rule that fails lets nothing through."""
        assert self._rule is not None
        try:
            redacted = self._rule(text)
        except Exception as error:
            # Reported by its class alone: the message may quote the text.
            problem = f"it raised {type(error).__name__}"
        else:
            if isinstance(redacted, str):
                return redacted
            problem = f"it returned a {type(redacted).__name__}, not a str"
        diagnostics.report_crash("redact", HookError(f"{problem}, so the text was withheld"))
        return REDACTED


def _as_function(redact: Redact) -> Callable[[str], str]:
    if callable(redact):
        return redact
    if isinstance(redact, str | re.Pattern):
        redact = [redact]
    if isinstance(redact, Mapping) or not isinstance(redact, Iterable):
        raise ConfigError(
            f"redact: expected a list of regexes or a function, not a {type(redact).__name__}"
        )
    patterns = [_compile(pattern) for pattern in redact]

    def apply(text: str) -> str:
        # All are matched on the original, so that one rule's marker cannot hide text from another.
        found = sorted(m.span() for pattern in patterns for m in pattern.finditer(text) if m[0])
        pieces, position = [], 0
        for start, end in found:
            if start >= position:
                pieces += [text[position:start], REDACTED]
            position = max(position, end)
        return "".join(pieces) + text[position:]

    return apply


def _compile(pattern: object) -> re.Pattern[str]:
    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    if not isinstance(source, str):
        raise ConfigError(f"redact: a regex must be text, not a {type(source).__name__}")
    try:
        return pattern if isinstance(pattern, re.Pattern) else re.compile(source)
    except re.error as error:
        raise ConfigError(f"redact: {source!r} is not a valid regex: {error}") from None
