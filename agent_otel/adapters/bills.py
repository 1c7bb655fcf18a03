"""How an adapter hands over what a model call used.

Frameworks drop much of what a price depends on. So an adapter calls `listen` before the request,
and what the provider's client then receives is read as `record()` would read it. It calls `tell`
with the framework's own figures, which stand in where no client was heard.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from ..core import internal
from ..core.internal import Bill, ModelCall, ResponseReader, Usage, fields, outcomes

# The part for cache writes that may have had either lifetime. No list has its price.
UNKNOWN_LIFETIME: Final = "cache_write_unknown"

# In a call's state.
LISTENING: Final = "agent_otel.listening"
HEARD_LATE: Final = "agent_otel.heard_late"


def tell(
    call: ModelCall,
    usage: Usage,
    model: str | None = None,
    *,
    details: Mapping[str, Any] | None = None,
    parts: Mapping[str, int] | None = None,
) -> None:
    """What else the framework kept goes in `details`, as a response has it, or in `parts`."""
    # With a reader, the core does not take the framework's result for the provider's response.
    reader = call._reader = call._reader or ResponseReader()
    if details or parts:
        reader.bill = Bill()
        reader.bill.read(fields(details))
        for name, count in (parts or {}).items():
            reader.bill.note_part(name, count)
    call._report_usage(usage, model)


def unconfirmed(tier: object) -> str | None:
    """The tier of an answer that names none, given the one asked for. It may have been refused."""
    return None if tier in (None, "auto", "default", "standard", "standard_only") else "unconfirmed"


def hand_over(call: ModelCall, other: ModelCall) -> None:
    """Give `other` the earliest response that `call` has heard from its model, with its tokens."""
    for reader in call._responses:
        usage, told = reader.usage, other.usage
        is_alike = usage and told.input_tokens == usage.input_tokens
        if usage and told and (is_alike or reader.model == other.name):
            other._record_responses((reader,))
            call._record_responses(tuple(each for each in call._responses if each is not reader))
            call._report_usage(Usage())
            return


class Hearer:
    """Takes the parts of one response. It must not keep its call, which may keep the response."""

    __slots__ = ("_call", "_reader")

    def __init__(self, call: ModelCall, origin: str | None) -> None:
        self._call, self._reader = weakref.ref(call), ResponseReader()
        self._reader.bill.origin = origin

    def __call__(self, part: Any) -> None:
        with suppress(Exception):  # Then it is not a model's response.
            if (call := self._call()) is not None:
                self._hear(call, _as_response(part))

    def _hear(self, call: ModelCall, part: Any) -> None:
        reader = self._reader
        before = reader.usage, reader.model
        is_chunk, heard = reader.read(part), call._responses
        if reader not in heard:
            if not (
                is_chunk or reader.finish_reasons or (reader.usage and reader.usage.output_tokens)
            ):
                return  # Such as embeddings, or a count of tokens.
            # One response may be polled for, or pass through two clients.
            if same := next((each for each in heard if reader.id and each.id == reader.id), None):
                self._reader = same
                same.read(part)
            else:
                heard = (*heard, reader)
        elif before == (reader.usage, reader.model) and not reader.finish_reasons:
            return
        if call._end_ns:
            call.state[HEARD_LATE] = heard
        else:
            call._record_responses(heard)


def hearer(origin: str | None = None) -> Hearer | None:
    """For a request of the current model call. One that a hook makes is not the call's."""
    call = internal.current()
    if not isinstance(call, ModelCall) or LISTENING not in call.state:
        return None
    return Hearer(call, origin) if call._is_sending or call.outcome == outcomes.CANCELLED else None


def _as_response(part: Any) -> Any:
    if type(part) is dict and "eval_count" in part:  # Ollama
        get = fields(part)
        usage = {"input_tokens": get("prompt_eval_count"), "output_tokens": get("eval_count")}
        return {"model": get("model"), "usage": usage}
    return part
