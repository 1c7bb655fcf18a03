"""LiteLLM: a gateway, which sends each request with a provider's SDK or with httpx."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any, Final

from ...kit import (
    Attachment,
    ClientAdapter,
    ConfigError,
    EmbeddingCall,
    Feature,
    ModelCall,
    ProviderCall,
    Route,
    Seam,
    entered,
    joined,
)
from ...kit.patching import Wrap
from .. import LITELLM
from . import background, endpoints, retries, routers, unread
from .endpoints import Endpoint

_LITELLM: Final = import_module("litellm")


class LiteLLMAdapter(ClientAdapter):
    def accepts(self, target: object) -> bool:
        return target is _LITELLM or isinstance(target, _LITELLM.Router)

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if target is not _LITELLM and not self._routers.is_present:
            raise ConfigError(
                f"agent-otel cannot tell one Router's requests in {self.framework.release()}: "
                "use instrument(litellm), or upgrade agent-otel"
            )
        return super().attach(target, attachment)

    def attachment_for(self, target: Any) -> Attachment | None:
        """`target` is the router that makes the request, if one does."""
        of_module = super().attachment_for(_LITELLM)
        if target is None:
            return of_module
        own = self.own_attachment(target) or self.copied_attachment(target)
        return joined([own, of_module]) if own else of_module

    def features(self) -> list[Feature]:
        self._routers = routers.feature()
        return [
            *(self._feature(endpoint) for endpoint in endpoints.ALL),
            self._routers,
            retries.feature(),
            *background.features(),
            *unread.features(self),
        ]

    def _feature(self, endpoint: Endpoint) -> Feature:
        """Programs import these functions by name, from the package or from its modules."""
        wrap = self._wrap(endpoint)

        def seams(module: str) -> list[Seam]:
            return [Seam(f"{module}{name}", wrap, in_place=True) for name in endpoint.functions]

        public = seams(endpoint.path)
        routes = [Route(public)]
        if endpoint.inner_path:
            routes.insert(0, Route(public + seams(endpoint.inner_path)))
        return Feature(
            f"calls of {endpoint.functions[0]}",
            routes,
            sees=(EmbeddingCall if endpoint.operation == "embeddings" else ModelCall,),
        )

    def _wrap(self, endpoint: Endpoint) -> Wrap:
        describe = partial(endpoints.describe, endpoint, self.patches)

        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            def watched(router: Any, is_async: bool = False) -> Any:
                return self.requests(describe, is_async, lambda _: router)(original)

            plain = watched(None)

            def function(*args: Any, **kwargs: Any) -> Any:
                # LiteLLM's async functions call the sync one with a flag, and get a coroutine.
                if kwargs.get(endpoint.async_flag) is True:
                    is_seen = isinstance(entered(), ProviderCall)
                    return (original if is_seen else watched(None, True))(*args, **kwargs)
                if (routing := routers.current()) is None:
                    return plain(*args, **kwargs)
                with routing.attempt():
                    return watched(routing.router)(*args, **kwargs)

            async def coroutine(*args: Any, **kwargs: Any) -> Any:
                if (routing := routers.current()) is None:
                    return await plain(*args, **kwargs)
                with routing.attempt():
                    return await watched(routing.router)(*args, **kwargs)

            return coroutine if iscoroutinefunction(original) else function

        return wrap


ADAPTER: Final = LiteLLMAdapter(LITELLM)
