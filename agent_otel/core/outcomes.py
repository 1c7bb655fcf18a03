"""How an operation can end, and which exceptions mean what."""

from __future__ import annotations

from typing import Final

from .errors import Reject, Signal, Stop
from .node import Node

OK: Final = "ok"
ERROR: Final = "error"
REJECTED: Final = "rejected"
STOPPED: Final = "stopped"
CANCELLED: Final = "cancelled"
PAUSED: Final = "paused"
ABANDONED: Final = "abandoned"

OUTCOMES: Final = (OK, ERROR, REJECTED, STOPPED, CANCELLED, PAUSED, ABANDONED)
FAILED: Final = frozenset(OUTCOMES) - {OK, PAUSED}

# Who stopped a run that reached its framework's own limit on turns, whatever that is called.
STEP_LIMIT: Final = "step_limit"

_control_flow: dict[type[BaseException], str] = {}
_deciders: dict[type[BaseException], str] = {}


def checked(outcome: str) -> str:
    name = str(outcome).strip().lower()
    if name not in OUTCOMES:
        raise ValueError(f"unknown outcome {outcome!r}; use one of {', '.join(OUTCOMES)}")
    return name


def register_control_flow(kind: type[BaseException], outcome: str, by: str | None = None) -> None:
    """Declare that a framework raises `kind` to steer, what that means, and who has decided."""
    _control_flow[kind] = checked(outcome)
    _deciders[kind] = by or kind.__name__


def decider(error: object) -> str | None:
    """Who rejected or stopped the operation that ended with `error`."""
    if isinstance(error, Signal):
        return error.by
    return next((_deciders[kind] for kind in type(error).__mro__ if kind in _deciders), None)


def control_flow(error: BaseException) -> str | None:
    """The outcome that `error` stands for, or None if it is a real fault."""
    for kind in type(error).__mro__:
        if kind in _control_flow:
            return _control_flow[kind]
    if isinstance(error, BaseExceptionGroup):
        meanings = [control_flow(inner) for inner in error.exceptions]
        return None if None in meanings else meanings[0]
    return None if isinstance(error, Exception) else CANCELLED


def claim(signal: Signal, op: Node) -> None:
    """Tie a signal to what it was raised for, unless it is on its way up from there."""
    owner = signal._owner
    if owner is not None and (owner._is_within(op) or op._is_within(owner)):
        return
    if isinstance(signal, Stop):
        run = signal.run or op.run
        signal._owner = run or op
        if run is not None and run._stop is None:
            run._stop = signal
    elif not (signal._is_owned_in_another_process or (owner and _was_unbound_work(owner, op))):
        signal._owner = op


def _was_unbound_work(owner: Node, op: Node) -> bool:
    """Whether `owner` looks like work that `op` sent to a thread without `bind`.

    The alternative is one `Reject` object raised twice: in turn, or for like calls of two runs.
    """
    if not (owner._start_ns and op._start_ns):
        return False
    began_later = owner._start_ns - owner._epoch > op._start_ns - op._epoch
    *_, its_root = owner._lineage()
    is_alike = type(owner) is type(op) and owner.run is not None
    return began_later and not is_alike and not op._is_within(its_root)


def classify(error: BaseException | str, op: Node) -> tuple[str, BaseException | str]:
    """The outcome of an operation that ended with `error`, and the error to record."""
    if not isinstance(error, BaseException):
        return ERROR, error
    if isinstance(error, Reject):
        claim(error, op)
        return (REJECTED if error._owner is op else ERROR), error
    if (stop := stop_behind(error)) is not None:
        claim(stop, op)
        if stop._owner is not None and op._is_within(stop._owner):
            return STOPPED, stop
    return control_flow(error) or ERROR, error


def stop_behind(error: BaseException) -> Stop | None:
    """Task groups and frameworks wrap what they catch."""
    if isinstance(error, Stop):
        return error
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(stop_behind, error.exceptions)), None)
    return error.__cause__ if isinstance(error.__cause__, Stop) else None
