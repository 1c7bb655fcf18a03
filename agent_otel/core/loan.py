"""Gives an interceptor copies to edit; what it leaves alone stays the caller's own object."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

from .errors import HookError

if TYPE_CHECKING:
    from .operation import Operation

_MAX_DEPTH: Final = 50
_CONTAINERS: Final = (dict, list, tuple, set)
_SCALARS: Final = (str, bytes, int, float, bool)


class Loan:
    __slots__ = ("_as_lent", "_op", "_originals")

    def __init__(self, op: Operation, fields: tuple[str, ...]) -> None:
        self._op = op
        self._originals = {field: getattr(op, field) for field in fields}
        self.renew()

    def renew(self) -> None:
        # What each container held when it was copied, by id. Another task or thread may change it
        # while the hook runs, and that is no edit of the hook's.
        self._as_lent: dict[int, Any] = {}
        for field, original in self._originals.items():
            setattr(self._op, field, _copy(original, _MAX_DEPTH, {}, self._as_lent))

    def undo(self) -> None:
        for field, original in self._originals.items():
            setattr(self._op, field, original)

    def settle(self, hook: str) -> bool:
        """Keep the hook's edits and say if there were any; raise if they cannot take effect."""
        op, lent, edited = self._op, self._as_lent, {}
        for field, original in self._originals.items():
            value = getattr(op, field)
            if _same(value, original, _MAX_DEPTH, set(), lent):
                continue
            if (reason := op._cannot.get(field)) is not None:
                raise HookError(f"the hook {hook!r} cannot rewrite {field}: {reason}")
            if field == "args":
                if not isinstance(value, dict):
                    raise HookError(f"the hook {hook!r} set args to something that is not a dict")
                value = {key: _kept(item, original.get(key), lent) for key, item in value.items()}
            edited[field] = value
        self._originals.update(edited)
        self.undo()
        return bool(edited)


def _kept(value: Any, original: Any, lent: dict[int, Any]) -> Any:
    return original if _same(value, original, _MAX_DEPTH, set(), lent) else value


def _copy(value: Any, depth: int, copies: dict[int, Any], lent: dict[int, Any]) -> Any:
    """Only plain containers are copied: anything else may be a stream, a lock or a client."""
    kind = type(value)
    if kind not in _CONTAINERS or depth == 0:
        return value
    if id(value) not in copies:
        if kind is tuple:
            copies[id(value)] = tuple([_copy(item, depth - 1, copies, lent) for item in value])
            return copies[id(value)]
        contents = lent[id(value)] = value.copy()
        copy = copies[id(value)] = contents.copy()
        if kind is not set:
            for key, item in contents.items() if kind is dict else enumerate(contents):
                copy[key] = _copy(item, depth - 1, copies, lent)
    return copies[id(value)]


def _same(
    value: Any, original: Any, depth: int, seen: set[tuple[int, int]], lent: dict[int, Any]
) -> bool:
    kind = type(original)
    if value is original or (id(value), id(original)) in seen:
        return True
    if type(value) is not kind or depth == 0:
        return False
    contents = lent.get(id(original), original)
    if kind is set or kind in _SCALARS:
        return bool(value == contents)
    if kind is dict and value.keys() == contents.keys():
        pairs = [(value[key], contents[key]) for key in contents]
    elif (kind is list or kind is tuple) and len(value) == len(contents):
        pairs = list(zip(value, contents, strict=True))
    else:
        return False
    seen.add((id(value), id(original)))
    return all(_same(new, old, depth - 1, seen, lent) for new, old in pairs)
