"""Keeps a guard from being passed by over a WebSocket, whose answers we do not read."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Final

import wrapt

from ...kit import Patches, note_unpriced
from ..stainless import StainlessAdapter

_WHAT: Final = "the model calls on a WebSocket of OpenAI's SDK"
# The SDK imports each at its first use. Importing them here would slow the program's start.
_MODULES: Final = (
    "beta.realtime.realtime",
    "beta.responses.responses",
    "live.forks",
    "live.live",
    "live.sideband",
    "realtime.realtime",
    "realtime.translations.translations",
    "responses.responses",
)


class Sockets:
    def __init__(self, adapter: StainlessAdapter) -> None:
        self._adapter = adapter
        self._awaited: set[str] = set()

    def install(self, patches: Patches) -> None:
        for name in {f"openai.resources.{name}" for name in _MODULES} - self._awaited:
            self._awaited.add(name)
            wrapt.register_post_import_hook(partial(self._patch, name, patches), name)

    def _patch(self, name: str, patches: Patches, module: ModuleType) -> None:
        self._awaited.discard(name)
        with self._adapter.framework.contain:
            for kind in list(vars(module).values()):
                if not (inspect.isclass(kind) and kind.__module__ == name):
                    continue
                if kind.__name__.endswith("Connection"):
                    patches.patch_class_of(kind, "send", self._sending)
                    patches.patch_class_of(kind, "send_raw", self._sending)
                else:
                    patches.patch_class_of(kind, "connect", self._connecting)

    def _connecting(self, connect: Callable[..., Any]) -> Callable[..., Any]:
        def refuse_or_connect(resource: Any, /, *args: Any, **kwargs: Any) -> Any:
            adapter, client = self._adapter, getattr(resource, "_client", None)
            adapter.refuse(_WHAT, client)
            if adapter.attachment_for(client) is not None:
                with adapter.framework.contain:
                    note_unpriced(adapter.provider_of(client), kwargs.get("model"))
            return connect(resource, *args, **kwargs)

        return refuse_or_connect

    def _sending(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """A connection may have been opened before the run whose guards it would pass by."""

        def refuse_or_send(*args: Any, **kwargs: Any) -> Any:
            self._adapter.refuse(_WHAT, None)
            return send(*args, **kwargs)

        async def refuse_or_send_async(*args: Any, **kwargs: Any) -> Any:
            return await refuse_or_send(*args, **kwargs)

        return refuse_or_send_async if inspect.iscoroutinefunction(send) else refuse_or_send
