"""Puts one short span in the trace of each stuck run, with the stack at which it is stuck."""

from __future__ import annotations

from collections.abc import Iterable
from logging import WARNING
from typing import Any, Final

from agent_otel.core import internal
from agent_otel.core.internal import places
from agent_otel.telemetry import catalog
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.signals import stacks
from agent_otel.telemetry.signals.logs import Logs
from agent_otel.telemetry.signals.record import Record
from agent_otel.telemetry.signals.spans import Spans
from agent_otel.telemetry.signals.stalls import Stall, Stalls, place_of

STALLED: Final = "agent_otel.stalled"
# When a dependency hangs, every run does. Taking all their stacks at once would hold up the app.
MAX_REPORTS_AT_ONCE: Final = 200
_MAX_STACKS: Final = 4


def report(found: Iterable[Stall], stalls: Stalls, spans: Spans, logs: Logs) -> bool:
    """Reports the stalls that are new, and says whether there were any."""
    new = []
    for stall in found:
        record: Record | None = internal.telemetry_of(stall.call)
        # The same call may go on, and then stall again.
        active_at = internal.active_at(stall.call)
        if record is not None and record.stalled_at != active_at:
            record.stalled_at = active_at
            new.append((stall, record))
        if len(new) == MAX_REPORTS_AT_ONCE:
            break
    helpers: dict[Any, list[places.Place]] = {}
    for op, place in places.helpers() if new else ():
        helpers.setdefault(op, []).append(place)
    for (silence, call), record in new:
        attributes: dict[str, Any] = {
            **record.dimensions.attributes,
            **record.names.span_attributes,
            "agent_otel.stalled.call": record.names.span_name,
            "agent_otel.stalled.seconds": round(silence.seconds, 1),
        }
        attributes.pop(catalog.OPERATION, None)  # Or back ends would count it as another call.
        if internal.engine_of(call) is None:  # A workflow that waits holds no thread.
            at = place_of(call, record)
            own = [at] if at and not internal.end_ns(call) else []
            attributes |= _code([*own, *helpers.get(call, ()), *stalls.thread_running(call)])
        span = spans.instant(STALLED, attributes, record.context)
        logs.instant(WARNING, STALLED, attributes, span, internal.now_ns(call))
    return bool(new)


def _code(where: list[places.Place]) -> dict[str, Any]:
    """The call's own thread or task comes first, and then those that it waits for."""
    where = list(dict.fromkeys(where))
    taken = [
        ("Task" if place.task else "Thread", stacks.lines_of((f, f.f_lineno) for f in frames))
        for place in where[:1] + where[1:][1 - _MAX_STACKS :]
        if (frames := places.stack(place))
    ]
    if not taken:
        return {}
    attributes: dict[str, Any] = {"code.stacktrace": stacks.of_stacks(taken)}
    if line := stacks.apps_own([line for _, lines in taken for line in lines]):
        attributes["code.function.name"] = sanitise.name(line.function)
        attributes["code.file.path"] = sanitise.name(line.path)
        attributes["code.line.number"] = line.number
    return attributes
