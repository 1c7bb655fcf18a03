"""What several policies need."""

from __future__ import annotations

import contextvars
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final, TypeVar

from ..core.errors import ConfigError
from ..core.operation import Operation
from ..core.selectors import Selector, Target, match

T = TypeVar("T")

# Shipped guards run after the user's hooks, so that they judge the final arguments. Among them,
# nobody is asked about a call that a limit forbids, and only approved calls use up the rate.
LIMIT_PRIORITY: Final = -1_000_000
APPROVAL_PRIORITY: Final = LIMIT_PRIORITY - 1
RATE_PRIORITY: Final = LIMIT_PRIORITY - 2


def selecting(target: Target, default: type[Operation]) -> Selector:
    """`target` as a selector; one that names no class of operation is about `default`."""
    selector = match(target)
    return selector if selector._kinds else match(default, selector)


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
