"""Counts the retries that `num_retries=` makes LiteLLM itself do."""

from __future__ import annotations

import sys
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

from ...kit import Feature, Route, Seam, note_retry
from ...kit.recorders import sending_call

Method: TypeAlias = Callable[..., Any]


def feature() -> Feature:
    seams = [Seam(f"litellm:{way}completion_with_retries", _retrying) for way in ("", "a")]
    return Feature("the count of LiteLLM's own retries", [Route(seams)])


def _retrying(with_retries: Method) -> Method:
    """LiteLLM calls this while it handles the first failure."""
    is_async = iscoroutinefunction(with_retries)

    def counted(kwargs: dict[str, Any]) -> dict[str, Any]:
        if sending_call() is None or (error := sys.exception()) is None:
            return kwargs
        send = kwargs.get("original_function") or sys.modules["litellm.main"].completion
        reason = _reason(error)

        def again(*args: Any, **kwargs: Any) -> Any:
            nonlocal reason
            note_retry(reason)
            try:
                return send(*args, **kwargs)
            except Exception as error:
                reason = _reason(error)
                raise

        async def again_async(*args: Any, **kwargs: Any) -> Any:
            nonlocal reason
            note_retry(reason)
            try:
                return await send(*args, **kwargs)
            except Exception as error:
                reason = _reason(error)
                raise

        return {**kwargs, "original_function": again_async if is_async else again}

    def function(*args: Any, **kwargs: Any) -> Any:
        return with_retries(*args, **counted(kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await with_retries(*args, **counted(kwargs))

    return coroutine if is_async else function


def _reason(error: BaseException) -> object:
    return getattr(error, "status_code", None) or type(error).__name__
