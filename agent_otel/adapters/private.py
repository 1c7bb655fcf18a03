"""Reads a framework's private attributes, which any release may rename."""

from __future__ import annotations

from typing import Any

from ..core import diagnostics


def peek(owner: object, name: str, lost: str, default: Any = None) -> Any:
    """`owner.name`, else `default` and one warning that the detail called `lost` is missing."""
    try:
        return getattr(owner, name)
    except AttributeError:
        diagnostics.warn_once(
            ("private", name),
            f"agent-otel: this release of {type(owner).__name__} has no {name}, so {lost} is not "
            "recorded; upgrade agent-otel",
        )
        return default
