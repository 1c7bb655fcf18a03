"""Follows an `EventStream`, which stays the object that botocore made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from botocore.eventstream import EventStream

from ...kit import Response, run_sync
from .. import BEDROCK

_EVENTS: Final = "_agent_otel_events"


def iterating(iterate: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    def wrapper(stream: Any) -> Iterator[Any]:
        events = vars(stream).get(_EVENTS)
        # A loop may `break` and another go on, so leaving this generator must not close `events`.
        return iterate(stream) if events is None else (event for event in events)

    return wrapper


def follow(stream: Any, response: Response, parts_of: Callable[[Any], Iterable[Any]]) -> None:
    """`parts_of` translates an event into what `response` reads."""
    if not isinstance(stream, EventStream):  # A test's stub.
        return
    close = stream.close

    @BEDROCK.contain
    def read(event: Any) -> None:
        for part in parts_of(event):
            response.read(part)

    def close_and_leave() -> None:
        close()
        run_sync(response.leave(False))

    events = response.relay(iter(stream), read)
    vars(stream).update({_EVENTS: events, "close": close_and_leave})
    response.keep_open(stream)


def of(events: list[Any]) -> Any:
    """A stream for an answer that a hook supplied. It has no connection."""
    stream = EventStream.__new__(EventStream)
    vars(stream).update({_EVENTS: iter(events), "close": lambda: None})
    return stream
