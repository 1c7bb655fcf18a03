"""Gives a model call the provider's own responses, which outrank a framework's figures."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any, Final

from ..core import internal
from ..core.internal import ModelCall, ResponseReader, Usage, fields, outcomes
from .formats import Reading, record

# Keys in a call's state.
WANTS_RESPONSES: Final = "agent_otel.wants_responses"
LATE_RESPONSES: Final = "agent_otel.late_responses"  # Those that came after its end.


class UsageRecorder:
    """Reads the parts of one response. It holds its call weakly: that may keep the response."""

    __slots__ = ("_call", "_reader")

    def __init__(self, call: ModelCall, origin: str | None) -> None:
        self._call, self._reader = weakref.ref(call), ResponseReader()
        self._reader.bill.origin = origin

    def __call__(self, part: Any) -> None:
        with suppress(Exception):  # Then it is not a model's response.
            if (call := self._call()) is not None:
                self._read(call, _as_response(part))

    def _read(self, call: ModelCall, part: Any) -> None:
        reader = self._reader
        before = reader.usage, reader.model
        is_chunk, responses = reader.read(part), internal.provider_responses(call)
        if reader not in responses:
            if not (
                is_chunk or reader.finish_reasons or (reader.usage and reader.usage.output_tokens)
            ):
                return  # Such as embeddings, or a count of tokens.
            # One response may be polled for, or pass through two clients.
            if same := next((r for r in responses if reader.id and r.id == reader.id), None):
                self._reader = same
                same.read(part)
            else:
                responses = (*responses, reader)
        elif before == (reader.usage, reader.model) and not reader.finish_reasons:
            return
        if internal.end_ns(call):
            call.state[LATE_RESPONSES] = responses
        else:
            internal.set_provider_responses(call, responses)


def usage_recorder(origin: str | None = None) -> UsageRecorder | None:
    """For a request of the current model call. One that a hook makes is not the call's."""
    call = internal.current()
    if not isinstance(call, ModelCall) or WANTS_RESPONSES not in call.state:
        return None
    is_own = internal.is_sending(call) or call.outcome == outcomes.CANCELLED
    return UsageRecorder(call, origin) if is_own else None


def move_response(call: ModelCall, other: ModelCall) -> None:
    """Give `other`, an earlier attempt, the first of `call`'s responses that fits it."""
    responses = internal.provider_responses(call)
    for reader in responses:
        usage, reported = reader.usage, other.usage
        is_alike = usage and reported.input_tokens == usage.input_tokens
        if usage and reported and (is_alike or reader.model == other.name):
            internal.set_provider_responses(other, (reader,))
            internal.set_provider_responses(call, tuple(r for r in responses if r is not reader))
            record(call, Reading(usage=Usage()))
            return


def _as_response(part: Any) -> Any:
    if type(part) is dict and "eval_count" in part:  # Ollama
        get = fields(part)
        usage = {"input_tokens": get("prompt_eval_count"), "output_tokens": get("eval_count")}
        return {"model": get("model"), "usage": usage}
    return part
