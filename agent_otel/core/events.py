"""Instants: things that happen and take no time."""

from __future__ import annotations

from time import perf_counter_ns, time_ns
from typing import Any

from . import context, replay
from .bridge import drive
from .chain import PROCESS_WIDE
from .operation import Operation
from .subject import Subject
from .watchers import notify


class Event(Subject):
    """What `on_event` hooks get. `attributes` are exported, so they are not for content."""

    __slots__ = ("_time_ns",)
    _is_instant = True

    def __init__(self, name: str, attributes: dict[str, Any], parent: Operation | None) -> None:
        self.name = name
        self.attributes = attributes
        self.parent = parent
        self._run = None if parent is None else parent.run
        self._trace_id = 0 if parent is None else parent._trace_id
        self._time_ns = time_ns() if parent is None else parent._now()

    def __repr__(self) -> str:
        return f"<Event {self.name!r}>"


def emit(name: str, /, **attributes: Any) -> None:
    """Report an instant in the current operation."""
    emit_in(context.current(), name, attributes)


def emit_in(parent: Operation | None, name: str, attributes: dict[str, Any]) -> None:
    in_force = PROCESS_WIDE
    if parent is not None:
        parent._touch(perf_counter_ns())
        in_force = parent._in_force
    if (watchers := in_force.chain(Event).on_event) and not replay.is_replaying():
        drive(notify(watchers, Event(name, attributes, parent), False))
