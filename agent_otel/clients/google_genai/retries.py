"""Notices the SDK's retries. It passes the same request object to each attempt."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from google.genai.errors import APIError

from ...kit import Feature, Route, Seam, entered, note_retry

_REASON: Final = "_agent_otel_failure"


def feature() -> Feature:
    client = "google.genai._api_client:BaseApiClient"
    seams = [
        Seam(f"{client}._request_once", _attempting, ("http_request",)),
        Seam(f"{client}._async_request_once", _aattempting, ("http_request",)),
    ]
    return Feature("the count of retries", [Route(seams)])


def _attempting(send: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(client: Any, http_request: Any, *args: Any, **kwargs: Any) -> Any:
        if entered() is None:
            return send(client, http_request, *args, **kwargs)
        with _attempt(http_request):
            return send(client, http_request, *args, **kwargs)

    return wrapper


def _aattempting(send: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(client: Any, http_request: Any, *args: Any, **kwargs: Any) -> Any:
        if entered() is None:
            return await send(client, http_request, *args, **kwargs)
        with _attempt(http_request):
            return await send(client, http_request, *args, **kwargs)

    return wrapper


@contextmanager
def _attempt(request: Any) -> Iterator[None]:
    notes = getattr(request, "__dict__", {})
    if _REASON in notes:
        note_retry(notes.pop(_REASON))
    try:
        yield
    except Exception as error:
        notes[_REASON] = error.code if isinstance(error, APIError) else type(error).__name__
        raise
