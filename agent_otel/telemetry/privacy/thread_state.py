"""Detects whether a function reads thread-local state, and so cannot move to another thread."""

from __future__ import annotations

import functools
import gc
import inspect
import threading
from collections.abc import Iterable
from types import CellType, FunctionType, MethodType
from typing import Any, Final

_MAX_VISITED: Final = 1000


def reads_thread_state(function: Any) -> bool:
    """Whether a `threading.local` is reachable through the names that the function uses."""
    attributes: set[str] = set()
    found = [inspect.getattr_static(type(function), "__call__"), function]
    visited = set(map(id, found))
    for value in found:  # Breadth first: the list grows.
        if issubclass(type(value), threading.local):
            return True
        for named in _named_by(value, attributes):
            if id(named) not in visited and len(visited) < _MAX_VISITED:
                visited.add(id(named))
                found.append(named)
    return False


def _named_by(value: Any, attributes: set[str]) -> Iterable[object]:
    """The objects that `value` refers to, found without running any of the app's code.

    `attributes` collects the attribute names that the code visited so far reads.
    """
    kind = type(value)
    if kind is FunctionType:
        codes = [value.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        names = {name for code in codes for name in code.co_names}
        attributes |= names
        given = (*(value.__defaults__ or ()), *(value.__closure__ or ()))
        return (*given, *map(value.__globals__.get, names))
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is functools.partial:
        return value.func, *value.args, *value.keywords.values()
    if kind in (CellType, property, staticmethod, classmethod):
        return gc.get_referents(value)
    return [inspect.getattr_static(value, name, None) for name in attributes]
