"""Finds the call that a request belongs to, and gives it the provider's own responses."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import astuple
from typing import Any, Final

from ..core import internal
from ..core.internal import (
    NO_USAGE,
    RESPONSE_ID,
    Action,
    EmbeddingCall,
    ModelCall,
    Operation,
    ProviderCall,
    ResponseReader,
    Step,
    Usage,
    context,
    fields,
    outcomes,
    phases,
    repeats,
)
from .formats import Reading, record

# Keys in a call's state.
WANTS_RESPONSES: Final = "agent_otel.wants_responses"  # They outrank the call's own figures.
IS_REMOTE: Final = "agent_otel.is_remote"  # Its request is made by another process.
HAS_LATE_RESPONSES: Final = "agent_otel.has_late_responses"  # Reported after its end.

# Set by `serving_remote_call`, to the operation that was current then.
_serving: Final[ContextVar[tuple[Operation | None] | None]] = ContextVar(
    "agent_otel.serving", default=None
)


@contextmanager
def serving_remote_call() -> Iterator[None]:
    """For code that makes the requests of a call which is reported elsewhere, as by a workflow."""
    token = _serving.set((internal.entered(),))
    try:
        yield
    finally:
        _serving.reset(token)


def is_serving_remote_call() -> bool:
    """An operation that opens in such code is not that call's, and neither is a hook's request."""
    serving = _serving.get()
    return serving is not None and serving[0] is internal.entered() and not context.causing_hooks()


def sending_call() -> ProviderCall | None:
    """The call whose body is running here. A hook's own code is not the body."""
    call = internal.entered()
    while isinstance(call, Action):
        call = call.parent
    if not isinstance(call, ProviderCall) or context.causing_hooks() != internal.caused_by(call):
        return None
    # A thread goes on with its request even if the call is cancelled.
    return call if internal.is_sending(call) or call.outcome == outcomes.CANCELLED else None


def owner_of(request: ProviderCall) -> ProviderCall | None:
    """The call that reports this request already, if any."""
    if (call := sending_call()) is not None:
        # A user's `ModelCall` may stand for embeddings.
        is_same = isinstance(call, type(request)) or call.name == request.name
        return call if is_same else None
    if (here := internal.entered()) is None:
        return None
    waiting = [call for call in _started_in(here) if _waits_for(call, request)]
    return waiting[0] if len(waiting) == 1 else None


def _started_in(op: Operation) -> list[Any]:
    children = internal.started_in(op)
    return children + [
        each for step in children if isinstance(step, Step) for each in internal.started_in(step)
    ]


def _waits_for(call: Operation, request: ProviderCall) -> bool:
    """A call that a callback has opened is not current, so it is known only by its model."""
    return (
        isinstance(call, type(request))
        and call.name == request.name
        and internal.joined_responses(call) is None
        and not (internal.is_from_client(call) or IS_REMOTE in call.state)
        and internal.caused_by(call) == context.causing_hooks()
    )


class UsageRecorder:
    """Reads the parts of one response. It holds its call weakly: that may keep the response."""

    __slots__ = ("_call", "_counted", "_earlier", "_is_new", "_is_second_hand", "reader")

    def __init__(
        self,
        call: ProviderCall,
        origin: str | None,
        is_second_hand: bool = False,
        is_new: bool = False,
    ) -> None:
        """`is_second_hand` is for a gateway library's copy of a response that may pass us too.

        `is_new` is for a request that is yet to be sent. No earlier response is its, whatever
        ids the server gives.
        """
        self._call, self.reader = weakref.ref(call), ResponseReader()
        self._is_second_hand, self._is_new = is_second_hand, is_new
        self._earlier = len(internal.joined_responses(call) or ())  # Those of other requests.
        self._counted: Usage | None = None  # What had been reported when the call ended.
        self.reader.bill.origin = origin

    def __call__(self, part: Any) -> None:
        with suppress(Exception):  # Then it is not a model's response.
            if (call := self._call()) is not None:
                self._read(call, _as_response(part))

    def _read(self, call: ProviderCall, part: Any) -> None:
        reader = self.reader
        if internal.end_ns(call):
            self._read_late(call, part)
            return
        before = reader.usage, reader.model
        is_chunk = reader.read(part)
        wants_all = WANTS_RESPONSES in call.state
        known = internal.joined_responses(call) or ()
        if reader not in known:
            if not (is_chunk or reader.finish_reasons or self._is_billed(call)):
                return  # Such as a count of tokens.
            if self._is_second_hand and (wants_all or len(known) > self._earlier):
                return
            # One response may be polled for, or pass through two clients.
            others = known[self._earlier :] if self._is_new else known
            if same := next((r for r in others if reader.id and r.id == reader.id), None):
                reader = self.reader = same
                same.read(part)
            else:
                internal.set_joined_responses(call, (*known, reader))
        elif before == (reader.usage, reader.model) and not reader.finish_reasons:
            return
        if wants_all:
            responses = internal.provider_responses(call)
            responses = responses if reader in responses else (*responses, reader)
            internal.set_provider_responses(call, responses)

    def _is_billed(self, call: ProviderCall) -> bool:
        usage = self.reader.usage
        has_no_output = isinstance(call, EmbeddingCall) or WANTS_RESPONSES not in call.state
        return bool(usage and (usage.output_tokens or has_no_output))

    def _read_late(self, call: ProviderCall, part: Any) -> None:
        """Tokens that come after the call's end are paid for too, so a new call reports them."""
        reader = self.reader
        if self._counted is None:
            self._counted = reader.usage or NO_USAGE
        is_chunk, counted = reader.read(part), self._counted
        is_text = is_chunk and reader.text_parts[-1] and not reader.is_finished
        # If the call has other figures, they may be this very response's.
        if self._is_second_hand or is_text or (call.usage and not counted):
            return
        usage = reader.usage
        if usage is None or (usage.total_tokens or 0) <= (counted.total_tokens or 0):
            return
        self._counted, call.state[HAS_LATE_RESPONSES] = usage, True
        kind = ModelCall if isinstance(call, ModelCall) else EmbeddingCall
        rest = kind(call.name, call.provider, parent=call.parent)
        rest.response_model, rest.attributes["agent_otel.remainder"] = reader.model, True
        internal.mark_as_from_client(rest)
        if counted:
            pairs = zip(astuple(usage), astuple(counted), strict=True)
            rest.usage = Usage(*(now and now - (earlier or 0) for now, earlier in pairs))
        else:
            internal.set_provider_responses(rest, (reader,))
        if reader.id:
            rest.attributes[RESPONSE_ID] = reader.id
            repeats.note_id(reader.id, call.run is not None)
        context.call_in(context.handed_on(call.parent), phases.report, rest, None)


def usage_recorder(origin: str | None = None) -> UsageRecorder | None:
    """For a response that is seen beneath a client that we know, or a framework's call."""
    call = sending_call()
    if call is None or (WANTS_RESPONSES not in call.state and not _has_requests(call)):
        return None
    return UsageRecorder(call, origin)


def _has_requests(call: ProviderCall) -> bool:
    return internal.joined_responses(call) is not None


def move_response(call: ModelCall, other: ModelCall) -> None:
    """Give `other`, an earlier attempt, the first of `call`'s responses that fits it."""
    responses = internal.provider_responses(call)
    for reader in responses:
        usage, reported = reader.usage, other.usage
        is_alike = usage and reported.input_tokens == usage.input_tokens
        if usage and reported and (is_alike or reader.model == other.name):
            internal.set_provider_responses(other, (reader,))
            internal.set_provider_responses(call, tuple(r for r in responses if r is not reader))
            joined = internal.joined_responses(call) or ()
            internal.set_joined_responses(call, tuple(r for r in joined if r is not reader))
            record(call, Reading(usage=Usage()))
            return


def _as_response(part: Any) -> Any:
    if type(part) is dict and "eval_count" in part:  # Ollama
        get = fields(part)
        usage = {"input_tokens": get("prompt_eval_count"), "output_tokens": get("eval_count")}
        return {"model": get("model"), "usage": usage}
    return part
