"""Keeps LiteLLM's callbacks out of the call that they report, and its worker out of any run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from typing import Any, Final, TypeAlias

from ...core.internal import context
from ...kit import Feature, ProviderCall, Route, Seam, entered

Method: TypeAlias = Callable[..., Any]

_LOGGING: Final = "litellm.litellm_core_utils.litellm_logging:Logging"
_WORKER: Final = "litellm.litellm_core_utils.logging_worker:LoggingWorker"


def features() -> list[Feature]:
    handlers = [
        Seam(f"{_LOGGING}.{way}{ending}_handler", _beside_the_call, is_undocumented=True)
        for way in ("", "async_")
        for ending in ("success", "failure")
    ]
    worker = [
        Seam(f"{_WORKER}.start", _outside_any_run, is_undocumented=True),
        Seam(f"{_WORKER}.enqueue", _leasing, is_undocumented=True),
    ]
    return [
        Feature("separate calls for the requests of LiteLLM's callbacks", [Route(handlers)]),
        Feature(
            "the freeing of runs that LiteLLM's worker holds", [Route(worker)], only_if=_WORKER
        ),
    ]


def _beside_the_call(handler: Method) -> Method:
    """A callback's own request would otherwise join the call, and so pass no guard."""

    def function(*args: Any, **kwargs: Any) -> Any:
        with _in_the_parent():
            return handler(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with _in_the_parent():
            return await handler(*args, **kwargs)

    return coroutine if iscoroutinefunction(handler) else function


@contextmanager
def _in_the_parent() -> Iterator[None]:
    if not isinstance(call := entered(), ProviderCall):
        yield
        return
    before = context.snapshot()
    context.swap_in(context.handed_on(call.parent))
    try:
        yield
    finally:
        context.swap_in(before)


def _outside_any_run(start: Method) -> Method:
    return lambda *args, **kwargs: context.call_in(context.OUTSIDE_ANY_RUN, start, *args, **kwargs)


def _leasing(enqueue: Method) -> Method:
    """A job keeps a copy of this context, and the worker keeps its last job."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (op := entered()) is None:
            return enqueue(*args, **kwargs)
        owner = op.parent if isinstance(op, ProviderCall) else op
        state = context.OUTSIDE_ANY_RUN
        if owner is not None:
            state = context.leased(context.Lease(owner), context.snapshot()[1])
        return context.call_in(state, enqueue, *args, **kwargs)

    return wrapper
