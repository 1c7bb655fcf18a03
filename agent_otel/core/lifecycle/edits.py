"""Copies an operation's fields so that a hook can edit them. Unedited ones keep their object."""

from __future__ import annotations

from typing import Any, Final

from ..errors import HookError
from ..node import Node

_MAX_DEPTH: Final = 50
_CONTAINERS: Final = (dict, list, tuple, set)
_SCALARS: Final = (str, bytes, int, float, bool)


def copied_on_read(field: str) -> Any:
    """For a field that grows with the conversation, and that most hooks never look at."""
    slot = f"_{field}"

    def get(op: Node) -> Any:
        if (edits := op._uncopied) is not None:
            op._uncopied = None
            edits.copy(field)
        return getattr(op, slot)

    def put(op: Node, value: Any) -> None:
        if (edits := op._uncopied) is not None:
            op._uncopied, edits.unread = None, None
        setattr(op, slot, value)

    return property(get, put)


class EditBuffer:
    __slots__ = ("_op", "_originals", "_snapshots", "unread")

    def __init__(self, op: Node, fields: tuple[str, ...]) -> None:
        self._op, op._uncopied = op, None
        self._originals = {field: getattr(op, field) for field in fields}
        self.unread: str | None = None
        self.renew()

    def renew(self) -> None:
        # What each container held when it was copied, by id. Another task or thread may change it
        # while the hook runs, and that is no edit of the hook's.
        self._snapshots: dict[int, Any] = {}
        op = self._op
        for field, original in self._originals.items():
            if field == op._copied_on_read:
                setattr(op, field, original)
                op._uncopied, self.unread = self, field
            else:
                self.copy(field)

    def copy(self, field: str) -> None:
        self.unread = None if field == self.unread else self.unread
        setattr(self._op, field, _copy(self._originals[field], _MAX_DEPTH, {}, self._snapshots))

    def rollback(self) -> None:
        for field, original in self._originals.items():
            setattr(self._op, field, original)

    def commit(self, hook: str) -> bool:
        """Keep the hook's edits and say if there were any; raise if they cannot take effect."""
        op, snapshots, edited = self._op, self._snapshots, {}
        for field, original in self._originals.items():
            value = original if field == self.unread else getattr(op, field)
            if _same(value, original, _MAX_DEPTH, set(), snapshots):
                continue
            if (reason := op._limits.get(field)) is not None:
                raise HookError(f"the hook {hook!r} cannot rewrite {field}: {reason}")
            if field == "args":
                if not isinstance(value, dict):
                    raise HookError(f"the hook {hook!r} set args to something that is not a dict")
                value = {
                    key: _kept(item, original.get(key), snapshots) for key, item in value.items()
                }
            edited[field] = value
        self._originals.update(edited)
        self.rollback()
        return bool(edited)


def _kept(value: Any, original: Any, snapshots: dict[int, Any]) -> Any:
    return original if _same(value, original, _MAX_DEPTH, set(), snapshots) else value


def _copy(value: Any, depth: int, copies: dict[int, Any], snapshots: dict[int, Any]) -> Any:
    """Only plain containers are copied: anything else may be a stream, a lock or a client."""
    kind = type(value)
    if kind not in _CONTAINERS or depth == 0:
        return value
    if id(value) not in copies:
        if kind is tuple:
            copies[id(value)] = tuple([_copy(item, depth - 1, copies, snapshots) for item in value])
            return copies[id(value)]
        contents = snapshots[id(value)] = value.copy()
        copy = copies[id(value)] = contents.copy()
        if kind is not set:
            for key, item in contents.items() if kind is dict else enumerate(contents):
                copy[key] = _copy(item, depth - 1, copies, snapshots)
    return copies[id(value)]


def _same(
    value: Any, original: Any, depth: int, seen: set[tuple[int, int]], snapshots: dict[int, Any]
) -> bool:
    kind = type(original)
    if value is original or (id(value), id(original)) in seen:
        return True
    if type(value) is not kind or depth == 0:
        return False
    contents = snapshots.get(id(original), original)
    if kind is set or kind in _SCALARS:
        return bool(value == contents)
    if kind is dict and value.keys() == contents.keys():
        pairs = [(value[key], contents[key]) for key in contents]
    elif (kind is list or kind is tuple) and len(value) == len(contents):
        pairs = list(zip(value, contents, strict=True))
    else:
        return False
    seen.add((id(value), id(original)))
    return all(_same(new, old, depth - 1, seen, snapshots) for new, old in pairs)
