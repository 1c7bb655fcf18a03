"""Finds, at attach time, the private parts of a framework that guards cannot do without."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from ..core.errors import ConfigError
from .frameworks import Framework


def required(framework: Framework, path: str) -> Any:
    """What `module:Class.name` names. As with a seam, a release that lacks it is not attached."""
    try:
        return resolve_name(path)
    except (ImportError, AttributeError):
        raise ConfigError(
            f"this {framework.title} has changed {path}: upgrade agent-otel"
        ) from None
