"""Keeps an attachment in a field of `ClaudeAgentOptions`, which every way of copying them keeps.

The SDK no longer reads that field, so nothing reaches Claude Code.
"""

from __future__ import annotations

from typing import Any, Final

from ...core.internal import diagnostics
from ...kit import (
    Attachment,
)

_FIELD: Final = "debug_stderr"


class _Carrier:
    def __init__(self, attachment: Attachment | None, displaced: Any) -> None:
        self.attachment, self.displaced = attachment, displaced  # None once detached and pickled.


def carried(options: Any) -> Attachment | None:
    """The attachment of these options, or of those that they were copied from."""
    carrier = getattr(options, _FIELD, None)
    attachment = carrier.attachment if isinstance(carrier, _Carrier) else None
    return attachment if attachment is not None and attachment.active else None


def carry(options: Any, attachment: Attachment) -> None:
    if _FIELD not in options.__dataclass_fields__:
        diagnostics.warn_once(
            "copied options",
            "agent-otel: with this claude-agent-sdk, a copy of ClaudeAgentOptions loses its hooks: "
            "instrument each copy",
        )
    drop(options)
    vars(options)[_FIELD] = _Carrier(attachment, getattr(options, _FIELD, None))


def drop(options: Any) -> None:
    if isinstance(carrier := getattr(options, _FIELD, None), _Carrier):
        vars(options)[_FIELD] = carrier.displaced


def wrap_assignment(assign: Any) -> Any:
    """A program that sets the field keeps its guards."""

    def assign_beneath(options: Any, name: str, value: Any) -> None:
        is_displacing = name == _FIELD and not isinstance(value, _Carrier)
        if is_displacing and (attachment := carried(options)) is not None:
            value = _Carrier(attachment, value)
        assign(options, name, value)

    return assign_beneath
