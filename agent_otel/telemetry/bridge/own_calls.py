"""Finds our own call for a foreign span that tells of the same request but does not enclose it.

A span around a function that returns a stream is no longer current when the request is made.
"""

from __future__ import annotations

import weakref
from collections import deque
from itertools import takewhile
from time import perf_counter_ns
from typing import Final

from agent_otel.core import internal
from agent_otel.core.internal import RESPONSE_ID, ModelCall, ProviderCall, Run, Usage, repeats

_MAX_RECENT: Final = 2_000


class _Call:
    """What identifies a call. It holds no content."""

    __slots__ = ("_op", "_usage", "began", "is_claimed", "kind", "model", "response_id", "run")

    def __init__(self, op: ProviderCall, run: Run | None) -> None:
        self.began, self.kind, self.is_claimed = perf_counter_ns(), type(op), False
        self.model = op.name if type(op.name) is str else ""
        self.run, self._op, self._usage = id(run), weakref.ref(op), Usage()
        self.response_id = None
        internal.at_end(op, self._ended)

    def _ended(self, op: ProviderCall) -> None:
        self._usage, self.response_id = op.usage, op.attributes.get(RESPONSE_ID)

    def tokens(self) -> tuple[int, int]:
        return _tokens(self._usage if (op := self._op()) is None else op.usage)


_recent: Final[deque[_Call]] = deque(maxlen=_MAX_RECENT)


def note(op: ProviderCall, run: Run | None) -> None:
    _recent.append(_Call(op, run))


def claim(theirs: ProviderCall, run: Run | None, since: int) -> bool:
    """Whether a call that began after `since` has the same tokens, or else model and run."""
    tokens = _tokens(theirs.usage)
    # A span may be made after its request. An id alone proves nothing, as some servers reuse them.
    response_id = theirs.attributes[RESPONSE_ID] if repeats.is_known(theirs) else None
    for ours in reversed(_recent.copy()):
        if ours.began < since:
            if response_id is None:
                break
            if ours.response_id != response_id:
                continue
        if ours.is_claimed or not issubclass(ours.kind, type(theirs)):
            continue
        is_alike = (ours.model, ours.run) == (theirs.name, id(run))
        if ours.tokens() == tokens if any(tokens) else is_alike:
            ours.is_claimed = True
            return True
    return False


def began_in(run: Run, theirs: ProviderCall, since: int) -> bool:
    """Whether our calls have counted what an agent's span has as its total, or part of that."""
    later = takewhile(lambda ours: ours.began >= since, reversed(_recent.copy()))
    has_calls = any(ours.run == id(run) and issubclass(ours.kind, ModelCall) for ours in later)
    return has_calls or claim(theirs, run, since)


def _tokens(usage: Usage) -> tuple[int, int]:
    return usage.input_tokens or 0, usage.output_tokens or 0
