"""Billed requests that open no call. They count as unpriced, and text does not pass a guard."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Final, TypeAlias

from ...kit import ClientAdapter, Feature, ModelCall, Route, Seam, note_unpriced, refuse_hosted
from ...kit.wrappers import is_kind
from .requests import api_of, provider_of

# Takes the owner of a method, and the keywords that it was called with.
Act: TypeAlias = Callable[[Any, dict[str, Any]], None]

_BILLED: Final = {
    ("models", "Models"): (
        "generate_images edit_image upscale_image recontext_image segment_image generate_videos"
    ),
    ("batches", "Batches"): "create create_embeddings",
    ("caches", "Caches"): "create",
}


def features(adapter: ClientAdapter) -> list[Feature]:
    def count(owner: Any, arguments: dict[str, Any]) -> None:
        if adapter.attachment_for(owner) is not None:
            note_unpriced(provider_of(owner), arguments.get("model"))

    def refuse(name: str, owner: Any, arguments: dict[str, Any]) -> None:
        if adapter.attachment_for(owner) is not None:
            refuse_hosted(arguments.get("tools"))
            model = arguments.get("model")
            adapter.note_unseen(owner, f"a request of Gemini's {name}", provider_of(owner), model)

    def resource(name: str, getter: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """These classes are slow to import and move between releases, so they are found late."""

        def wrapper(client: Any) -> Any:
            found = getter(client)
            with suppress(TypeError):
                vars(found).setdefault("_api_client", api_of(client))
            for method in ("create", "connect"):
                adapter.patches.patch_class_of(found, method, _checking(partial(refuse, name)))
            return found

        return wrapper

    billed = {
        f"google.genai.{module}:{kind}{owner}.{method}": partial(_counting, count)
        for (module, owner), methods in _BILLED.items()
        for method in methods.split()
        for kind in ("", "Async")
    }
    texts = {
        f"google.genai.client:{kind}Client.{name}": partial(resource, name)
        for name in ("interactions", "decisions")
        for kind in ("", "Async")
    }
    live = {"google.genai.live:AsyncLive.connect": _checking(partial(refuse, "Live API"))}
    return [
        Feature(path, [Route([Seam(path, wrap)])], sees=sees, only_if=path)
        for wraps, sees in ((billed, ()), (texts, (ModelCall,)), (live, (ModelCall,)))
        for path, wrap in wraps.items()
    ]


def _checking(check: Act) -> Callable[[Any], Any]:
    def wrap(method: Any) -> Any:
        def function(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            check(owner, kwargs)
            return method(owner, *args, **kwargs)

        async def coroutine(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            return await function(owner, *args, **kwargs)

        return coroutine if is_kind(iscoroutinefunction, method) else function

    return wrap


def _counting(count: Act, method: Any) -> Any:
    """A request that fails is not billed."""

    def function(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = method(owner, *args, **kwargs)
        count(owner, kwargs)
        return result

    async def coroutine(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = await method(owner, *args, **kwargs)
        count(owner, kwargs)
        return result

    return coroutine if is_kind(iscoroutinefunction, method) else function
