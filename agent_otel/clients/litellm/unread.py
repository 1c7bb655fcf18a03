"""Billed requests that open no call. They count as unpriced, and text does not pass a guard."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Final

from ...kit import ClientAdapter, Feature, Route, Seam
from ...kit.requests import unpriced_request
from . import routers
from .endpoints import model_and_provider

# Each has an async form too. The number is the place of `model` among its arguments.
_MEDIA: Final = {
    "image_generation": 1,
    "image_edit": 2,
    "image_variation": 1,
    "video_generation": 1,
    "speech": 0,
    "transcription": 0,
    "rerank": 0,
    "ocr": 0,
}
_TEXTS: Final = {"generate_content": 0, "generate_content_stream": 0}


def features(adapter: ClientAdapter) -> list[Feature]:
    wraps = {
        f"{module}:{way}{name}": partial(_counting, adapter, name, place)
        for module, functions in (("litellm", _MEDIA), ("litellm.google_genai", _TEXTS))
        for name, place in functions.items()
        for way in ("", "a")
    }
    return [
        Feature(f"the count of {path}", [Route([Seam(path, wrap, in_place=True)])], only_if=path)
        for path, wrap in wraps.items()
    ]


def _counting(adapter: ClientAdapter, name: str, place: int, send: Callable[..., Any]) -> Any:
    @contextmanager
    def counted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
        router = (routing := routers.current()) and routing.router
        if adapter.attachment_for(router) is None:
            yield
            return
        model = provider = None
        with adapter.framework.contain:
            given = {"model": args[place], **kwargs} if place < len(args) else kwargs
            model, provider = model_and_provider(given)
        if name in _TEXTS:
            adapter.refuse(f"a request of LiteLLM's {name}", router)
        with unpriced_request(provider, model):
            yield

    def function(*args: Any, **kwargs: Any) -> Any:
        with counted(args, kwargs):
            return send(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with counted(args, kwargs):
            return await send(*args, **kwargs)

    return coroutine if iscoroutinefunction(send) else function
