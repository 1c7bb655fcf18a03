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
from ...core.internal import context, phases, sandbox
from ...kit import Action, Feature, Framework, Route, Seam, chain_of, current, run_sync
from .handoffs import current_chain

_TRACES: Final = "agents.tracing.traces"

# A trace forgets its name when the SDK's own tracing is off.
_names: Final[WeakKeyDictionary[Any, str]] = WeakKeyDictionary()
# The action of each open trace, and the OpenTelemetry context that it replaced.
_groups: Final[WeakKeyDictionary[Any, tuple[Action, Any]]] = WeakKeyDictionary()


def feature(framework: Framework, makes_spans: Callable[[], bool]) -> Feature:
    found = [Seam("agents.tracing.provider:DefaultTraceProvider.create_trace", _naming, ("name",))]
    for kind in ("TraceImpl", "NoOpTrace"):
        starting = partial(_starting, framework, makes_spans)
        found.append(Seam(f"{_TRACES}:{kind}.start", starting, ("mark_as_current",)))
        found.append(Seam(f"{_TRACES}:{kind}.finish", partial(_finishing, framework)))
    return Feature("the span around the runs of a trace", [Route(found)])


def _naming(original: Any) -> Any:
    def create_trace(provider: Any, name: str, *args: Any, **options: Any) -> Any:
        trace = original(provider, name, *args, **options)
        _names[trace] = name
        return trace

    return create_trace


def _starting(framework: Framework, makes_spans: Callable[[], bool], original: Any) -> Any:
    def start(trace: Any, mark_as_current: bool = False) -> None:
        original(trace, mark_as_current)
        # The `Runner` starts traces too, and runs inside an operation share its trace already.
        is_outermost = current_chain.get() is None and current() is None
        if mark_as_current and is_outermost and trace not in _groups and makes_spans():
            with framework.contain:
                _open(trace)

    return start


def _open(trace: Any) -> None:
    if (ambient := context.ambient) is None or sandbox.is_inside():
        return
    group = Action(_names.get(trace) or trace.name)
    internal.open_operation(group)
    internal.set_chain(group, chain_of(group)._replace(before=(), around=(), after=()))
    phases.leave_unattended(group)
    run_sync(phases.begin(group, False))
    _groups[trace] = group, ambient.get()
    if (inside := internal.otel_context_of(group)) is not None:
        ambient.set(inside)


def _finishing(framework: Framework, original: Any) -> Any:
    def finish(trace: Any, *args: Any, **options: Any) -> None:
        if (opened := _groups.pop(trace, None)) is not None:
            group, outside = opened
            with framework.contain:
                ambient = context.ambient
                if ambient is not None and ambient.get() is internal.otel_context_of(group):
                    ambient.set(outside)
                group.end()
        original(trace, *args, **options)

    return finish
