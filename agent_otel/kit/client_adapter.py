"""`ClientAdapter`: attaches to a provider's SDK, whose requests any code may make."""

from __future__ import annotations

import re
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

from ..core.internal import (
    ConfigError,
    ModelCall,
    ToolCall,
    diagnostics,
    entered,
    has_scope_with_hooks,
    refuse_unseen,
    run_sync,
    when_imported,
)
from .active_run import ActiveRun
from .adapter import Adapter
from .attachment import Attachment
from .durable import support_activities
from .framework import Framework
from .patching import Wrap, attach_lock
from .recorders import is_serving_remote_call, sending_call
from .requests import Followed, Request, note_unpriced, perform
from .seams import Feature, Route
from .wrappers import is_kind

# Takes the original function and its arguments. None leaves the call alone.
Describe: TypeAlias = Callable[..., Request | Followed | None]


class ClientAdapter(Adapter[Any]):
    """Besides what `instrument` attaches, it can `watch` the requests made inside operations."""

    def __init__(self, framework: Framework, run_class: type[ActiveRun] = ActiveRun) -> None:
        super().__init__(framework, run_class)
        self.in_operations = Attachment(self)
        support_activities()

    def choose_routes(self) -> None:
        """A client has no run to refuse later, so one whose requests are lost does not attach."""
        super().choose_routes()
        for what, kinds in self.choice.unseen:
            if ModelCall in kinds:
                raise ConfigError(f"we cannot see {what}: upgrade agent-otel")
            diagnostics.warn_once(what, f"agent-otel: not recorded or guarded: {what}")

    def watch(self) -> None:
        with attach_lock:
            if not self.in_operations.active:
                self.activate(self.in_operations)
                self.in_operations.active = True

    def stop_watching(self) -> None:
        with attach_lock:
            self.in_operations.detach()

    def attachment_for(self, target: Any) -> Attachment | None:
        """The client's own; else the process-wide one; else, in an operation, the watching one."""
        if own := self.own_attachment(target) or self.copied_attachment(target):
            return own
        if self.everywhere.active:
            return self.everywhere
        is_inside = entered() is not None or has_scope_with_hooks()
        return self.in_operations if self.in_operations.active and is_inside else None

    def refuse(self, what: str, client: Any) -> None:
        """Call this before a model answers by a route that opens no call. A guard fails closed."""
        is_judged = sending_call() is not None or is_serving_remote_call()
        if not is_judged and (attachment := self.attachment_for(client)) is not None:
            refuse_unseen(what, ModelCall, hooks=attachment.hooks)

    def note_unseen(self, client: Any, what: str, provider: str | None, model: object) -> None:
        """As `refuse`, and the request counts as unpriced."""
        self.refuse(what, client)
        if self.attachment_for(client) is not None:
            note_unpriced(provider, model)

    def unseen_tools(self, path: str) -> Feature:
        """For a method, whose first argument is a client, that runs tools where we cannot see."""
        module, kind, method = re.split(r":|\.(?=\w+$)", path)
        what = f"the tools that {kind} runs"

        def wrap(start: Callable[..., Any]) -> Callable[..., Any]:
            def refuse(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
                client = args[1] if len(args) > 1 else kwargs.get("client")
                if (attachment := self.attachment_for(client)) is not None:
                    refuse_unseen(what, ToolCall, hooks=attachment.hooks)

            def function(*args: Any, **kwargs: Any) -> Any:
                refuse(args, kwargs)
                return start(*args, **kwargs)

            async def coroutine(*args: Any, **kwargs: Any) -> Any:
                return await function(*args, **kwargs)

            return coroutine if iscoroutinefunction(start) else function

        def patch(loaded: Any) -> None:
            if hasattr(owner := getattr(loaded, kind, None), method):
                self.patches.patch_once(owner, method, wrap)

        # Such modules are slow to import, and few programs use them.
        return Feature(what, [Route(install=lambda _: when_imported(module, patch))])

    def requests(
        self,
        describe: Describe,
        is_async: bool | None = None,
        client_of: Callable[[Any], Any] | None = None,
    ) -> Wrap:
        """Make each call of a function the request that `describe` returns.

        `client_of` takes the first argument, and gives the object that `instrument` attaches to.
        `is_async` is for a plain function that returns a coroutine.
        """
        described = self.contained(ModelCall, describe)

        def prepare(
            original: Any, args: Any, kwargs: Any
        ) -> tuple[Attachment, Request | Followed] | None:
            client = args[0] if args else None
            attachment = self.attachment_for(client_of(client) if client_of else client)
            if attachment is None or (request := described(original, *args, **kwargs)) is None:
                return None
            return attachment, request

        def wrap(original: Any) -> Any:
            def function(*args: Any, **kwargs: Any) -> Any:
                if (found := prepare(original, args, kwargs)) is None:
                    return original(*args, **kwargs)
                return perform(*found, True) if is_async else run_sync(perform(*found, False))

            async def coroutine(*args: Any, **kwargs: Any) -> Any:
                if (found := prepare(original, args, kwargs)) is None:
                    return await original(*args, **kwargs)
                return await perform(*found, True)

            return coroutine if is_kind(iscoroutinefunction, original) else function

        return wrap
