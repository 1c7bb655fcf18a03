"""Events: named instants within an operation."""

from __future__ import annotations

from time import perf_counter_ns, time_ns
from typing import Any

from .. import context
from ..hooks.chain import PROCESS_WIDE
from ..lifecycle import replay
from ..lifecycle.sync import run_sync
from ..lifecycle.watchers import notify
from ..node import Subject
from .base import Operation
from .current import current


class Event(Subject):
    """What `on_event` hooks get. `attributes` are exported, so they are not for content."""

    __slots__ = ("_time_ns",)
    _is_instant = True

    parent: Operation | None

    def __init__(self, name: str, attributes: dict[str, Any], parent: Operation | None) -> None:
        self.name = name
        self.attributes = attributes
        self.parent = parent
        self._caused_by = context.causing_hooks()
        self._scope = context.scope() or (parent and parent._scope)
        self._run = None if parent is None else parent.run
        self._trace_id = 0 if parent is None else parent._trace_id
        self._time_ns = time_ns() if parent is None else parent._now()

    def __repr__(self) -> str:
        return f"<Event {self.name!r}>"


def emit(name: str, /, **attributes: Any) -> None:
    """Report an instant in the current operation."""
    emit_in(current(), name, attributes)


def emit_in(parent: Operation | None, name: str, attributes: dict[str, Any]) -> None:
    publish(Event(name, attributes, parent))


def publish(event: Event) -> None:
    active_hooks, parent = PROCESS_WIDE, event.parent
    if parent is not None:
        parent._touch(perf_counter_ns())
        active_hooks = parent._active_hooks
    for hooks in event._scope._hooks if event._scope else ():
        active_hooks = active_hooks.joined(hooks)
    chain = active_hooks.chain(Event)
    if parent is not None and parent._is_request and parent._caused_by:
        chain = chain.for_request_by(parent._caused_by)
    if (watchers := chain.on_event) and not replay.is_replaying():
        run_sync(notify(watchers, event, False))
