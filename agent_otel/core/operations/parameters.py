"""Turns a call's arguments into one dict by name, and a rewritten dict back into a call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

_Kind = inspect.Parameter


class Parameters:
    """A function's signature, read once. Unlike `Signature.bind` it accepts a wrong call, which
    is the function's own to refuse."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        try:
            declared = list(inspect.signature(fn).parameters.values())
        except ValueError:  # Some built-ins have no signature.
            declared = []
        positional = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        names = [p.name for p in declared if p.kind in positional]
        self._receiver = names.pop(0) if names and names[0] in ("self", "cls") else None
        self._positional = names
        self._unnamed = {p.name for p in declared if p.kind is _Kind.POSITIONAL_ONLY}
        self._rest = next((p.name for p in declared if p.kind is _Kind.VAR_POSITIONAL), "*")
        self._defaults = {p.name: p.default for p in declared if p.default is not _Kind.empty}
        named = names + [p.name for p in declared if p.kind is _Kind.KEYWORD_ONLY]
        self.first = named[0] if named else None

    def receiver(self, args: tuple[Any, ...]) -> Any:
        """The `self` of a method call, or None."""
        return args[0] if self._receiver and args else None

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Defaults are included, so that a guard judges what the body will really get."""
        given = args[1:] if self._receiver else args
        named = dict(zip(self._positional, given, strict=False))
        if len(given) > len(named):
            named[self._rest] = given[len(named) :]
        named.update(kwargs)
        for name, default in self._defaults.items():
            named.setdefault(name, default)
        return named

    def as_call(
        self, named: dict[str, Any], args: tuple[Any, ...]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Pass `named` the way the original `args` were passed, as far as possible."""
        keywords = dict(named)
        positional = list(args[:1]) if self._receiver else []
        rest = keywords.pop(self._rest, ())
        for name in self._positional:
            by_position = rest or len(positional) < len(args) or name in self._unnamed
            if not by_position or name not in keywords:
                break
            positional.append(keywords.pop(name))
        return [*positional, *rest], keywords
