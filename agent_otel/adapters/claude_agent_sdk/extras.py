"""Turns on messages that the adapter needs, and hides them from a user who did not ask for them."""

from __future__ import annotations

from typing import Any, Final

_PARTIAL_MESSAGES: Final = "include_partial_messages"  # Only these have a call's output tokens.
_HOOK_EVENTS: Final = "include_hook_events"  # Only these show what a configured hook rewrote.
_ALWAYS_SENT: Final = ("SessionStart", "Setup")
_DEFAULT_BUFFER_SIZE: Final = 1024 * 1024
# Our `PostToolBatch` hook is sent all the results of a turn in one message.
_RESULTS_PER_MESSAGE: Final = 64


class ExtraMessages:
    def __init__(self) -> None:
        self._added: list[str] = []

    def enable(self, options: Any) -> None:
        """Edit our copy of the options."""
        limit = options.max_buffer_size or _DEFAULT_BUFFER_SIZE
        options.max_buffer_size = limit * _RESULTS_PER_MESSAGE
        for name in (_PARTIAL_MESSAGES, _HOOK_EVENTS):
            if not getattr(options, name) and name.replace("_", "-") not in options.extra_args:
                setattr(options, name, True)
                self._added.append(name)

    def is_hidden(self, frame: dict[str, Any]) -> bool:
        kind, subtype = frame.get("type"), frame.get("subtype")
        if kind == "stream_event" or (subtype == "status" and frame.get("status") == "requesting"):
            return _PARTIAL_MESSAGES in self._added
        if subtype in ("hook_started", "hook_progress", "hook_response"):
            return _HOOK_EVENTS in self._added and frame.get("hook_event") not in _ALWAYS_SENT
        return False
