"""Keeps an adapter's own mistakes out of the framework."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..core.internal import diagnostics

F = TypeVar("F", bound=Callable[..., Any])


class Containment:
    """Swallows an exception, which is logged once and counted.

    Use it as `with contain:` or `@contain`, but not around a call that runs the user's guards,
    whose exceptions must get through.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def report(self, error: Exception) -> None:
        diagnostics.report_crash(self._name, error)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.report(error)
        return isinstance(error, Exception)

    def __call__(self, fn: F) -> F:
        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await fn(*args, **kwargs)

        def function(*args: Any, **kwargs: Any) -> Any:
            with self:
                return fn(*args, **kwargs)

        wrapper = coroutine if inspect.iscoroutinefunction(fn) else function
        return cast(F, functools.update_wrapper(wrapper, fn))
