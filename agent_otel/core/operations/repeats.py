"""Recognises a response that a client's call has counted, when the user goes on to report it."""

from __future__ import annotations

from collections import OrderedDict, deque
from contextlib import suppress
from typing import Any, Final

from ..usage import Usage

MAX_IDS: Final = 10_000
_MAX_PER_RUN: Final = 100
_UNCLAIMED: Final = "agent_otel.unclaimed_usage"

# For each id, whether a run's totals have its tokens.
_ids: Final[OrderedDict[str, bool]] = OrderedDict()


def note_id(response_id: str, is_in_a_run: bool) -> None:
    _ids[response_id] = is_in_a_run
    if len(_ids) > MAX_IDS:
        with suppress(KeyError):
            _ids.popitem(last=False)


def forget(call: Any) -> None:
    """`call` has counted nothing, so the call that reports its response is no repeat."""
    _ids.pop(call.attributes.get("gen_ai.response.id"), None)


def is_known(call: Any) -> bool:
    return call.attributes.get("gen_ai.response.id") in _ids


def is_outside_runs(call: Any) -> bool:
    """Whether `call` reports a response that was counted, but in no run's totals."""
    response_id = call.attributes.get("gen_ai.response.id")
    return type(response_id) is str and _ids.get(response_id) is False


def note(call: Any) -> None:
    """`call` has ended. Its counts stand in for an id where the user assigns a `usage`."""
    if (run := call._run) is not None and (usage := call.usage):
        recent = run.state.setdefault(_UNCLAIMED, deque(maxlen=_MAX_PER_RUN))
        recent.append(_fingerprint(call, usage))


def claim(call: Any) -> bool:
    """Whether `call`'s latest figures are those of a counted response. Each is claimed once."""
    if not (_ids or (call._run is not None and _UNCLAIMED in call._run.state)):
        return False
    response_id = call.attributes.get("gen_ai.response.id")
    if has_id := type(response_id) is str:
        if _ids.pop(response_id, None) is None:
            return False
    elif not call._usage:
        return False
    with suppress(AttributeError, KeyError, ValueError):
        call._run.state[_UNCLAIMED].remove(_fingerprint(call, call._usage))
        return True
    return has_id


def _fingerprint(call: Any, usage: Usage) -> tuple[Any, ...]:
    return call.name if type(call.name) is str else None, usage.input_tokens, usage.output_tokens
