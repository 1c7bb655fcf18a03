"""The requests that this process is sending, by which an in-memory server finds its caller."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

from opentelemetry.context import Context

from ...core.internal import context
from ...kit import ToolCall, entered
from . import trace_meta
from .calls import is_running, were_judged


class Sending:
    """A call that its guards have let through. `op` is that call, or the one that it joined."""

    def __init__(self, call: ToolCall, session: object) -> None:
        self.call, self.session, self.op = call, session, entered()
        self.state = context.snapshot()
        self.span_id = trace_meta.ids_in().span_id

    def is_for(self, call: ToolCall) -> bool:
        return call.name == self.call.name and were_judged(self.call.args, call.args)


_here: Final[ContextVar[object]] = ContextVar("mcp_sending", default=None)
# By a key rather than in the variable, so that a task that copies the context keeps no call alive.
_all: Final[dict[object, Sending]] = {}


@contextmanager
def sending(call: ToolCall, session: object) -> Iterator[None]:
    key, outer = object(), _here.get()
    _all[key] = Sending(call, session)
    _here.set(key)
    try:
        yield
    finally:
        del _all[key]
        _here.set(outer)


def here() -> Sending | None:
    """The request that this very code is sending."""
    found = _all.get(_here.get())
    return found if found and found.op is entered() and is_running(found.op) else None


def caller_of(name: object, meta: Any, is_over_http: bool) -> Sending | None:
    """mcp 2 hands a request over with its context. mcp 1 does not, so its span must match."""
    if is_over_http or not _all:
        return None
    if (found := here()) is not None:
        return found
    span_id = trace_meta.ids_in(trace_meta.continued(meta, Context())).span_id
    same = (each for each in _all.copy().values() if each.span_id == span_id)
    return next((each for each in same if span_id and each.call.name == name), None)
