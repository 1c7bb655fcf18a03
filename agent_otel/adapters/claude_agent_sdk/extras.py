"""Messages that we ask Claude Code for, and keep from a user who did not."""

from __future__ import annotations

from typing import Any, Final

from ...kit import (
    peek,
)

_PARTIAL_MESSAGES: Final = "--include-partial-messages"  # Only these have a call's output tokens.
_HOOK_EVENTS: Final = "--include-hook-events"  # Only these tell what a configured hook rewrote.
_ALWAYS_SENT: Final = ("SessionStart", "Setup")
# One of our hooks is sent all the results of a turn in one message.
_RESULTS_PER_MESSAGE: Final = 64


class Extras:
    def __init__(self) -> None:
        self._added: list[str] = []

    def ask_for(self, transport: Any, command: list[str]) -> list[str]:
        if limit := peek(transport, "_max_buffer_size", "a turn with very large tool results"):
            transport._max_buffer_size = limit * _RESULTS_PER_MESSAGE
        self._added = [flag for flag in (_PARTIAL_MESSAGES, _HOOK_EVENTS) if flag not in command]
        return [*command, *self._added]

    def include(self, frame: dict[str, Any]) -> bool:
        kind, subtype = frame.get("type"), frame.get("subtype")
        if kind == "stream_event" or (subtype == "status" and frame.get("status") == "requesting"):
            return _PARTIAL_MESSAGES in self._added
        if subtype in ("hook_started", "hook_progress", "hook_response"):
            return _HOOK_EVENTS in self._added and frame.get("hook_event") not in _ALWAYS_SENT
        return False
