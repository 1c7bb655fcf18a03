"""Gives an interceptor copies to edit; what it leaves alone stays the caller's own object."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

from .errors import HookError

if TYPE_CHECKING:
    from .operation import Operation

_MAX_DEPTH: Final = 50
_SCALARS: Final = (str, bytes, int, float, bool)


class Loan:
    __slots__ = ("_op", "_originals")

    def __init__(self, op: Operation, fields: tuple[str, ...]) -> None:
        self._op = op
        self._originals = {field: getattr(op, field) for field in fields}
        self.renew()

    def renew(self) -> None:
        for field, original in self._originals.items():
            setattr(self._op, field, _copy(original, _MAX_DEPTH, {}))

    def undo(self) -> None:
        for field, original in self._originals.items():
            setattr(self._op, field, original)

    def settle(self, hook: str) -> None:
        """Keep the hook's edits, or raise if they cannot take effect."""
        op, edited = self._op, {}
        for field, original in self._originals.items():
            value = getattr(op, field)
            if _same(value, original, _MAX_DEPTH, set()):
                continue
            if (reason := op._cannot.get(field)) is not None:
                raise HookError(f"the hook {hook!r} cannot rewrite {field}: {reason}")
            if field == "args":
                if not isinstance(value, dict):
                    raise HookError(f"the hook {hook!r} set args to something that is not a dict")
                value = {key: _kept(item, original.get(key)) for key, item in value.items()}
            edited[field] = value
        self._originals.update(edited)
        self.undo()


def _kept(value: Any, original: Any) -> Any:
    return original if _same(value, original, _MAX_DEPTH, set()) else value


def _copy(value: Any, depth: int, copies: dict[int, Any]) -> Any:
    """Only plain containers are copied: anything else may be a stream, a lock or a client."""
    kind = type(value)
    if kind is set:
        return set(value)
    if (kind is not dict and kind is not list) or depth == 0:
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = value.copy()
        for key in list(copy) if kind is dict else range(len(copy)):
            copy[key] = _copy(copy[key], depth - 1, copies)
    return copies[id(value)]


def _same(value: Any, original: Any, depth: int, seen: set[tuple[int, int]]) -> bool:
    kind = type(original)
    if value is original or (id(value), id(original)) in seen:
        return True
    if type(value) is not kind or depth == 0:
        return False
    if kind is set or kind in _SCALARS:
        return bool(value == original)
    if kind is dict and value.keys() == original.keys():
        pairs = [(value[key], original[key]) for key in original]
    elif kind is list and len(value) == len(original):
        pairs = list(zip(value, original, strict=True))
    else:
        return False
    seen.add((id(value), id(original)))
    return all(_same(new, old, depth - 1, seen) for new, old in pairs)
