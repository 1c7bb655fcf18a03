"""What several policies need."""

from __future__ import annotations

import contextvars
import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final, ParamSpec, TypeVar

from ..core import internal
from ..core.internal import (
    Action,
    ConfigError,
    Hooks,
    ModelCall,
    Operation,
    Run,
    Selector,
    Target,
    match,
)

P = ParamSpec("P")
T = TypeVar("T")

# Shipped guards run after the user's hooks, so that they judge the final arguments. Among them,
# nobody is asked about a call that a limit forbids, and only approved calls use up the rate.
LIMIT_PRIORITY: Final = -1_000_000
APPROVAL_PRIORITY: Final = LIMIT_PRIORITY - 1
RATE_PRIORITY: Final = LIMIT_PRIORITY - 2

_OPENS_CALLS: Final = "agent_otel.opens_model_calls"  # In a run's state.


class _Policy(Hooks):
    """Pickled as the call that made it, since its locks and queues belong to one process."""

    def __init__(self, hooks: Hooks, make_again: Callable[[], Hooks]) -> None:
        super().__init__(hooks)
        self._make_again = make_again

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._make_again, ()

    def __deepcopy__(self, memo: object) -> _Policy:
        return self


def policy(factory: Callable[P, Hooks]) -> Callable[P, Hooks]:
    @functools.wraps(factory)
    def make(*args: P.args, **kwargs: P.kwargs) -> Hooks:
        # The outer collection holds what the user goes on to add.
        return Hooks(_Policy(factory(*args, **kwargs), functools.partial(make, *args, **kwargs)))

    return make


def is_turn_of_stepless_loop(op: Operation) -> bool:
    """A loop's turns are its steps; else the model calls that it opens; else its SDK's requests."""
    around = op.parent
    while isinstance(around, Action):
        around = around.parent
    if not (isinstance(op, ModelCall) and isinstance(around, Run)):
        return False
    if internal.steps_taken(around) or internal.caused_by(op) != internal.caused_by(around):
        return False
    if not internal.is_from_client(op):
        around.state[_OPENS_CALLS] = True
    return not (internal.is_from_client(op) and _OPENS_CALLS in around.state)


def selecting(target: Target, default: type[Operation]) -> Selector:
    """`target` as a selector; one that names no class of operation is about `default`."""
    selector = match(target)
    return selector if internal.names_kinds(selector) else match(default, selector)


def check_amount(name: str, value: Any, *, whole: bool = False, least: float = 0) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and least <= value < math.inf):
        kind = "a whole number" if whole else "a number"
        raise ConfigError(f"{name} must be {kind}, {least:g} or more, not {value!r}")


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start `work` on a daemon thread: unlike a pool's, it cannot hold up the process's exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(
        target=contextvars.copy_context().run, args=(run,), name="agent-otel-policy", daemon=True
    ).start()
    return result
