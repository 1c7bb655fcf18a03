"""The SDK's `with trace():` becomes one span around the runs in it.

It is an action that no guard judges and that is never entered, so those runs stay outermost: each
keeps its own budget and counts as before.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final
from weakref import WeakKeyDictionary

from ...core import internal
from ...core.internal import Action, context, phases, run_sync, sandbox
from ..base import Adapter
from ..patching import Seam
from .journey import current_journey

_TRACES: Final = "agents.tracing.traces"

# A trace forgets its name when the SDK's own tracing is off.
_names: Final[WeakKeyDictionary[Any, str]] = WeakKeyDictionary()
# The action of each open trace, and the ambient value that it replaced.
_groups: Final[WeakKeyDictionary[Any, tuple[Action, Any]]] = WeakKeyDictionary()


def seams(adapter: Adapter, makes_spans: Callable[[], bool]) -> list[Seam]:
    found = [Seam("agents.tracing.provider:DefaultTraceProvider.create_trace", _naming, ("name",))]
    for kind in ("TraceImpl", "NoOpTrace"):
        starting = partial(_starting, adapter, makes_spans)
        found.append(Seam(f"{_TRACES}:{kind}.start", starting, ("mark_as_current",)))
        found.append(Seam(f"{_TRACES}:{kind}.finish", partial(_finishing, adapter)))
    return found


def _naming(original: Any) -> Any:
    def create_trace(provider: Any, name: str, *args: Any, **options: Any) -> Any:
        trace = original(provider, name, *args, **options)
        _names[trace] = name
        return trace

    return create_trace


def _starting(adapter: Adapter, makes_spans: Callable[[], bool], original: Any) -> Any:
    def start(trace: Any, mark_as_current: bool = False) -> None:
        original(trace, mark_as_current)
        # The `Runner` starts traces too, and runs inside an operation share its trace already.
        is_outermost = current_journey.get() is None and internal.current() is None
        if mark_as_current and is_outermost and trace not in _groups and makes_spans():
            with adapter.contain:
                _open(trace)

    return start


def _open(trace: Any) -> None:
    if (ambient := context.ambient) is None or sandbox.is_inside():
        return
    group = Action(_names.get(trace) or trace.name)
    group._open()
    group._chain = group._chain._replace(before=(), around=(), after=())
    phases.leave_unattended(group)
    run_sync(phases.begin(group, False))
    _groups[trace] = group, ambient.get()
    if group._ambient is not None:
        ambient.set(group._ambient)


def _finishing(adapter: Adapter, original: Any) -> Any:
    def finish(trace: Any, *args: Any, **options: Any) -> None:
        if (opened := _groups.pop(trace, None)) is not None:
            group, outside = opened
            with adapter.contain:
                if (ambient := context.ambient) is not None and ambient.get() is group._ambient:
                    ambient.set(outside)
                group.end()
        original(trace, *args, **options)

    return finish
