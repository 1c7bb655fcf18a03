"""Keeps calls under a rate."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator

from pyrate_limiter import InMemoryBucket, Rate, RateItem

from ..core.internal import Hooks, Operation, Reject, SyncAsyncHook, Target, ToolCall
from . import _waiting
from ._shared import RATE_PRIORITY, check_amount, policy, selecting


@policy
def rate_limit(
    selector: Target,
    calls: int,
    seconds: float = 1,
    *,
    max_wait: float | None = None,
    name: str = "rate_limit",
) -> Hooks:
    """Let at most `calls` selected operations begin in any `seconds`, in this process.

    The others wait their turn, or are rejected if that would take more than `max_wait` seconds.
    """
    check_amount("calls", calls, whole=True, least=1)
    check_amount("seconds", seconds, least=0.001)
    if max_wait is not None:
        check_amount("max_wait", max_wait)
    # The bucket alone: the library's Limiter would add a thread, and block under its own lock.
    bucket = InMemoryBucket([Rate(calls, round(seconds * 1000))])
    lock = threading.RLock()

    def take_slot() -> float:
        """0 if a slot was taken, else the seconds until one frees."""
        with lock:
            item = RateItem(name, time.monotonic_ns() // 1_000_000)
            bucket.leak(item.timestamp)
            if bucket.put(item):
                return 0
            milliseconds = bucket.waiting(item)
        assert isinstance(milliseconds, int)
        return max(milliseconds, 1) / 1000

    def pauses(op: Operation) -> Iterator[float]:
        waited = 0.0
        while pause := take_slot():
            waited += pause
            if max_wait is not None and waited > max_wait:
                raise Reject(f"over the limit of {calls} calls in {seconds:g} s; try again later")
            op.attributes["agent_otel.delayed_by"] = name
            op.attributes["agent_otel.delay"] = waited
            yield pause

    def blocking(op: Operation) -> None:
        for pause in pauses(op):
            time.sleep(pause)

    async def awaiting(op: Operation) -> None:
        for pause in pauses(op):
            await _waiting.sleep(pause)

    hooks = Hooks()
    register = hooks.before(selecting(selector, ToolCall), priority=RATE_PRIORITY, name=name)
    register(SyncAsyncHook(blocking, awaiting))
    return hooks
