"""Reads what a provider sent, whether its SDK made a dict of it or an object."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final, TypeAlias

# Gives a field's value, or None.
Fields: TypeAlias = Callable[[str], Any]

_NO_FIELDS: Final[dict[str, Any]] = {}
_SCALARS: Final = (str, bytes, int, float, list)


def fields(value: Any) -> Fields:
    if type(value) is dict:
        return value.get
    if value is None:
        return _NO_FIELDS.get
    if hasattr(type(value), "__pydantic_fields_set__"):  # Its missing attributes are slow to read.
        extra = value.__pydantic_extra__
        return {**vars(value), **extra}.get if extra else vars(value).get
    if isinstance(value, _SCALARS):
        return _NO_FIELDS.get
    if isinstance(value, Mapping):
        return value.get
    return lambda name: getattr(value, name, None)


def first(get: Fields, *names: str) -> Any:
    for name in names:
        if (found := get(name)) is not None:
            return found
    return None


def listed(value: Any) -> list[Any] | tuple[Any, ...]:
    # Anything else might be an iterator, which reading would use up.
    return value if isinstance(value, (list, tuple)) else ()


def string(value: Any) -> str | None:
    if value is not None and type(value) is not str:
        value = getattr(value, "value", value)  # Google's SDK has enums.
    return value if isinstance(value, str) and value else None
