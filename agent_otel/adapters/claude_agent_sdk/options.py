"""Stores an attachment in a field of `ClaudeAgentOptions`, so that every kind of copy has it.

The SDK no longer reads that field, so nothing reaches Claude Code.
"""

from __future__ import annotations

from typing import Any, Final

from ...core.internal import diagnostics
from ...kit import (
    Attachment,
)

_FIELD: Final = "debug_stderr"


class _Slot:
    def __init__(self, attachment: Attachment | None, displaced: Any) -> None:
        self.attachment, self.displaced = attachment, displaced  # None once detached and pickled.


def stored(options: Any) -> Attachment | None:
    """The attachment of these options, or of those that they were copied from."""
    slot = getattr(options, _FIELD, None)
    attachment = slot.attachment if isinstance(slot, _Slot) else None
    return attachment if attachment is not None and attachment.active else None


def store(options: Any, attachment: Attachment) -> None:
    if _FIELD not in options.__dataclass_fields__:
        diagnostics.warn_once(
            "copied options",
            "agent-otel: with this claude-agent-sdk, a copy of ClaudeAgentOptions loses its hooks: "
            "instrument each copy",
        )
    drop(options)
    vars(options)[_FIELD] = _Slot(attachment, getattr(options, _FIELD, None))


def drop(options: Any) -> None:
    if isinstance(slot := getattr(options, _FIELD, None), _Slot):
        vars(options)[_FIELD] = slot.displaced


def wrap_assignment(assign: Any) -> Any:
    """Keep the attachment when a program assigns to the field that stores it."""

    def assign_keeping_attachment(options: Any, name: str, value: Any) -> None:
        is_displacing = name == _FIELD and not isinstance(value, _Slot)
        if is_displacing and (attachment := stored(options)) is not None:
            value = _Slot(attachment, value)
        assign(options, name, value)

    return assign_keeping_attachment
