"""Reads a framework's private names, which any release may rename. Losing one costs a warning."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from ..core.internal import diagnostics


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


def find(path: str, lost: str) -> Any:
    """What `module:Class.name` names, else None and one warning that says what is `lost`."""
    try:
        return resolve_name(path)
    except (ImportError, AttributeError):
        diagnostics.warn_once(
            ("private", path),
            f"agent-otel: this release has no {path}, so {lost}; upgrade agent-otel",
        )
        return None


def wrap(path: str, wrapper: Callable[[Any], Any], lost: str) -> None:
    """Replace the method at `path` with `wrapper(method)`, for the life of the process."""
    if (method := find(path, lost)) is not None:
        owner, _, name = path.rpartition(".")
        setattr(resolve_name(owner), name, functools.update_wrapper(wrapper(method), method))
