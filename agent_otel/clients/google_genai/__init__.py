"""Google's Gen AI SDK, for the Gemini API and Vertex AI."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Final

from google.genai.client import AsyncClient, Client

from ...kit import (
    Attachment,
    ClientAdapter,
    EmbeddingCall,
    Feature,
    ModelCall,
    Request,
    Route,
    Seam,
    Spans,
    ToolCall,
    field,
    refuse_unseen,
)
from ...kit.wrappers import is_kind
from .. import GOOGLE_GENAI
from . import functions, requests, retries, unread
from .entries import Entry, has_functions
from .requests import api_of

_MODELS: Final = "google.genai.models:"
_ARGUMENTS: Final = ("model", "contents", "config")


class GoogleAdapter(ClientAdapter):
    """An attachment is kept on the object that a client, its `aio` and its chats all share."""

    def accepts(self, target: object) -> bool:
        return isinstance(target, Client | AsyncClient)

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        super().instrument(api_of(target), hooks, spans)
        return target

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(api_of(target))
        return target

    def attachment_for(self, target: Any) -> Attachment | None:
        return super().attachment_for(api_of(target))

    def features(self) -> list[Feature]:
        # A public method may make several requests. The private ones make one each.
        private = self._generating("_", requests.generation)
        public = self._generating("", self._whole_generation)
        embedding = self.requests(requests.embedding)
        embeddings = [
            Seam(f"{_MODELS}{kind}Models.embed_content", embedding, _ARGUMENTS)
            for kind in ("", "Async")
        ]
        self._functions = functions.feature()
        routes = [Route(private), Route(public, loses="the earlier requests of function calling")]
        return [
            Feature("Gemini's requests", routes, sees=(ModelCall,)),
            Feature("Gemini's embeddings", [Route(embeddings)], sees=(EmbeddingCall,)),
            self._functions,
            *self._entries("models", "Models", "generate_content", "contents"),
            *self._entries("chats", "Chat", "send_message", "message"),
            retries.feature(),
            *unread.features(self),
        ]

    def _generating(self, prefix: str, describe: Callable[..., Request]) -> list[Seam]:
        return [
            Seam(
                f"{_MODELS}{kind}Models.{prefix}generate_content{form}",
                self.requests(partial(describe, bool(form))),
                _ARGUMENTS,
            )
            for kind in ("", "Async")
            for form in ("", "_stream")
        ]

    def _whole_generation(
        self, is_stream: bool, call: Any, models: Any, /, **given: Any
    ) -> Request:
        if has_functions(given.get("config")) and (attachment := self.attachment_for(models)):
            what = "the requests that automatic function calling makes in this google-genai"
            refuse_unseen(what, ModelCall, hooks=attachment.hooks)
        return requests.generation(is_stream, call, models, is_lazy=True, **given)

    def _entries(self, module: str, owner: str, method: str, key: str) -> list[Feature]:
        seams = [
            Seam(
                f"google.genai.{module}:{kind}{owner}.{method}{form}",
                partial(self._entering, key, bool(form)),
                (key, "config"),
            )
            for kind in ("", "Async")
            for form in ("", "_stream")
        ]
        return [Feature(f"the function calls of {method}", [Route(seams)], sees=(ToolCall,))]

    def _entering(self, key: str, is_stream: bool, original: Any) -> Any:
        def entry_for(owner: Any, args: Any, kwargs: dict[str, Any]) -> Entry | None:
            if (attachment := self.attachment_for(owner)) is None:
                return None
            config = args[1] if len(args) > 1 else kwargs.get("config")
            is_loop = self.framework.contain(has_functions)(config or field(owner, "_config"))
            if is_loop and not self._functions.is_present:
                what = "the functions that this release of google-genai calls"
                refuse_unseen(what, ToolCall, hooks=attachment.hooks)
            return Entry(attachment, partial(original, owner), args, kwargs, key, bool(is_loop))

        def function(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (entry := entry_for(owner, args, kwargs)) is None:
                return original(owner, *args, **kwargs)
            return entry.stream_sync() if is_stream else entry.call_sync()

        async def coroutine(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (entry := entry_for(owner, args, kwargs)) is None:
                return await original(owner, *args, **kwargs)
            return await (entry.stream() if is_stream else entry.call())

        return coroutine if is_kind(iscoroutinefunction, original) else function


ADAPTER: Final = GoogleAdapter(GOOGLE_GENAI)
