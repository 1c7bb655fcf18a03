"""The frameworks that the user has asked `instrument()` to leave alone."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Final

from ..core.internal import ConfigError
from ..kit import Framework
from .frameworks import all_frameworks

VARIABLE: Final = "AGENT_OTEL_SKIP"

# Not a framework, but skipped as one is.
OTHER_SPANS: Final = Framework(
    name="other_spans", title="other libraries' spans", adapter="", targets="", packages=()
)


def from_environment() -> set[Framework]:
    return named(VARIABLE, os.environ.get(VARIABLE, ""))


def named(setting: str, names: str | Iterable[str]) -> set[Framework]:
    """By our name, the distribution's or a package's. Text is a list with commas or spaces."""
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    if not isinstance(names, Iterable):
        raise ConfigError(f"{setting} takes a list of names, not a {type(names).__name__}")
    found, known = set(), (*all_frameworks(), OTHER_SPANS)
    for name in names:
        matches = {each for each in known if _normal(name) in _aliases(each)}
        if not matches:
            choices = ", ".join(framework.name for framework in known)
            raise ConfigError(f"{setting}: no framework is called {name!r}; use {choices}")
        found |= matches
    return found


def _aliases(framework: Framework) -> set[str]:
    names = (framework.name, framework.distribution, *framework.packages)
    return {_normal(name) for name in names if name}


def _normal(name: object) -> str:
    return str(name).strip().lower().replace("-", "_").replace(" ", "_")
