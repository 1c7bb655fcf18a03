"""Recognises a response that a client's call has counted, when the user goes on to report it."""

from __future__ import annotations

from collections import OrderedDict, deque
from contextlib import suppress
from typing import Any, Final, NamedTuple

from ..usage import NO_USAGE, Usage

MAX_IDS: Final = 10_000
_MAX_PER_RUN: Final = 100
_UNCLAIMED: Final = "agent_otel.unclaimed_usage"  # In a run's state.
_IS_CLAIMED: Final = "agent_otel.is_claimed"  # In the state of a call that is still open.


class Counted(NamedTuple):
    """What was counted for one response. It holds no content."""

    is_in_a_run: bool
    id: str = ""
    models: tuple[str, ...] = ()  # As asked for, and as answered.
    usage: Usage | None = None  # None if only the id is known.
    cost: float | None = None
    unpriced: Usage = NO_USAGE  # What the budgets of the claiming call's run were charged for it.


_ids: Final[OrderedDict[str, Counted]] = OrderedDict()


def note_id(response_id: str, is_in_a_run: bool) -> None:
    _ids[response_id] = Counted(is_in_a_run)
    if len(_ids) > MAX_IDS:
        with suppress(KeyError):
            _ids.popitem(last=False)


def forget(call: Any) -> None:
    """`call` has counted nothing, so the call that reports its response is no repeat."""
    _ids.pop(_id_of(call), None)


def is_known(call: Any) -> bool:
    return _id_of(call) in _ids


def note(call: Any) -> None:
    """`call`, a client's, has ended."""
    if _IS_CLAIMED in call.state:
        return
    counted = _counted(call)
    if counted.id in _ids:
        _ids[counted.id] = counted
    if (run := call._run) is not None and counted.usage:
        recent = run.state.setdefault(_UNCLAIMED, deque(maxlen=_MAX_PER_RUN))
        recent.append(counted._replace(unpriced=call._unpriced_usage()))


def claim(call: Any) -> Counted | None:
    """The counted response that `call`'s latest figures tell of. Each is claimed once.

    A run keeps its own responses, since a server may give several the same id.
    """
    run, response_id = call._run, _id_of(call)
    known = _ids.pop(response_id, None) if response_id else None
    if run is None or not (response_id or call._usage):
        return known
    recent: deque[Counted] = run.state.get(_UNCLAIMED) or deque()
    for counted in tuple(recent):
        if _tells_of(call, counted):
            with suppress(ValueError):  # Another thread has claimed it.
                recent.remove(counted)
                return counted
    for other in tuple(run._open_calls):  # A report may end before the stream that it reads.
        if other._is_from_client and other._run is run and _IS_CLAIMED not in other.state:
            counted = _counted(other)
            if counted.usage and _tells_of(call, counted):
                other.state[_IS_CLAIMED] = True
                return counted
    return known


def _id_of(call: Any) -> str:
    response_id = call.attributes.get("gen_ai.response.id")
    return response_id if type(response_id) is str else ""


def _counted(call: Any) -> Counted:
    models = tuple(_short(name) for name in (call.name, call.response_model) if type(name) is str)
    return Counted(call._run is not None, _id_of(call), models, call.usage, call.cost)


def _tells_of(call: Any, counted: Counted) -> bool:
    """By the id; or, for a `usage` that the user assigns, by the model and both counts."""
    if response_id := _id_of(call):
        return response_id == counted.id
    theirs, ours = call._usage, counted.usage or NO_USAGE
    cached = (ours.cache_read_tokens or 0) + (ours.cache_write_tokens or 0)
    uncached = ours.input_tokens and ours.input_tokens - cached  # Anthropic's `input_tokens`.
    return (
        theirs.output_tokens == ours.output_tokens
        and theirs.input_tokens in (ours.input_tokens, uncached)
        and type(call.name) is str
        and (not call.name or _short(call.name) in counted.models)
    )


def _short(model: str) -> str:
    """Without the provider, which a gateway puts before the model."""
    return model.rpartition("/")[2]
