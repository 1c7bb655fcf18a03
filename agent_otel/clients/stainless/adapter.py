"""`StainlessAdapter`: attaches to a client's `request`.

Every helper, from `create` to `parse` and `stream`, ends there. Resources keep the client's `post`
from when they were made, so that is no seam.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, ClassVar

from ...kit import (
    Attachment,
    ClientAdapter,
    Feature,
    Followed,
    ModelCall,
    Request,
    Response,
    Route,
    Seam,
    field,
    note_retry,
    note_unpriced,
    request_attributes,
    server_attributes,
    set_prompt_parts,
)
from .endpoint import Endpoint
from .hosts import provider_at
from .results import Results
from .sending import Sending


class StainlessAdapter(ClientAdapter):
    endpoints: ClassVar[Mapping[str, Endpoint]]  # By path.
    unread_paths: ClassVar[str]  # A pattern for billed paths whose cost we cannot read.
    # Patterns for the paths that make a model answer where we cannot see it, by what they start.
    unseen_paths: ClassVar[Mapping[str, str]]
    clients: ClassVar[tuple[str, ...]]  # The public sync classes that derive from no other.
    # By a part of the name of a client's class. The first that fits outranks the host.
    providers: ClassVar[Mapping[str, str]]

    def accepts(self, target: object) -> bool:
        return self.framework.defines(type(target)) and hasattr(target, "with_options")

    def features(self) -> list[Feature]:
        module, wrap = self.framework.module, self.requests(self._describe)
        bases = [f"{module}._base_client:{kind}APIClient" for kind in ("Sync", "Async")]
        public = [f"{module}:{kind}{name}" for name in self.clients for kind in ("", "Async")]
        # In place, since an instrumentor that came first holds the function in a wrapper that it
        # has put on a subclass or on a client.
        seam = partial(Seam, wrap=wrap, parameters=("cast_to", "options"))
        routes = [
            Route([seam(f"{kind}.request", in_place=True) for kind in bases]),
            Route([seam(f"{kind}.request") for kind in public]),
        ]
        sleeps = [Seam(f"{kind}._sleep_for_retry", self._noting_retry) for kind in bases]
        return [
            Feature("requests", routes, sees=(ModelCall,)),
            Feature("the count of retries", [Route(sleeps)]),
        ]

    def activate(self, attachment: Attachment) -> None:
        super().activate(attachment)
        if (kind := attachment.target_class) is not None:
            for name in ("copy", "with_options"):
                self.patches.patch_class_of(kind, name, self.copying)

    def provider_of(self, client: Any) -> str:
        names = _class_names(type(client), self.framework.module)  # type: ignore[arg-type]
        for part, provider in self.providers.items():
            if part in names:
                return provider
        return provider_at(client.base_url.host) or self.framework.name

    # Subclasses extend these two.

    def describe_other(self, sending: Sending) -> Followed | None:
        """For a request that is no call."""
        if sending.options.method.lower() != "post":
            return None
        path, patterns = sending.path, self.unseen_paths
        unseen = next((what for what in patterns if re.fullmatch(patterns[what], path)), None)
        if unseen is None and not re.fullmatch(self.unread_paths, path):
            return None
        provider, model = self.provider_of(sending.client), sending.body().get("model")

        def send() -> Any:
            if unseen is not None:
                self.refuse(f"the model calls of {unseen}", sending.client)
            return sending.send()

        return Followed(send, lambda result: note_unpriced(provider, model))

    def part_reader(self, body: Mapping[str, Any]) -> Callable[[Response, Any], None] | None:
        """What reads the parts of this request's response, in place of `Response.read`."""
        return None

    def _describe(
        self, request: Callable[..., Any], client: Any, /, cast_to: Any, options: Any, **rest: Any
    ) -> Request | Followed | None:
        sending = Sending(request, client, cast_to, options, rest)
        endpoint = self.endpoints.get(sending.path)
        if endpoint is None or options.method.lower() != "post":
            return self.describe_other(sending)
        body = sending.body(endpoint.input_key, endpoint.instructions_key, "tools")
        given, url = body.get(endpoint.input_key), client.base_url
        provider, origin = self.provider_of(client), sending.origin
        op = endpoint.kind(body.get("model"), endpoint.provider or provider, given)
        op.attributes |= request_attributes(body) | dict(endpoint.attributes)
        op.attributes |= server_attributes(url.scheme, url.host, url.port)
        if isinstance(op, ModelCall):
            set_prompt_parts(op, body.get(endpoint.instructions_key), _tools_in(body))
        form = Results(sending, endpoint, given, self.part_reader(body))
        return Request(op, form.send, form, None if endpoint.provider else origin)

    def _noting_retry(self, sleep: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_sleep(*args: Any, **kwargs: Any) -> Any:
            with self.framework.contain:
                note_retry(_retry_reason(kwargs.get("response"), sys.exception()))
            return sleep(*args, **kwargs)

        return note_and_sleep


@lru_cache(maxsize=100)
def _class_names(kind: type, module: str) -> str:
    """Of the SDK's own classes that a client derives from."""
    own = (each for each in kind.__mro__ if each.__module__.startswith(f"{module}."))
    return " ".join(each.__name__ for each in own)


def _tools_in(body: Mapping[str, Any]) -> Any:
    """With those that the provider runs, where a parameter of their own turns them on."""
    tools = body.get("tools") or []
    hosted = [{"type": "web_search"}] if body.get("web_search_options") is not None else []
    if body.get("mcp_servers") and not any(field(tool, "type") == "mcp_toolset" for tool in tools):
        hosted.append({"type": "mcp"})
    return [*tools, *hosted] or None


def _retry_reason(response: Any, error: BaseException | None) -> object:
    """The SDK passes the failed response, or else it is handling the exception."""
    response = getattr(error, "response", None) if response is None else response
    return response.status_code if getattr(response, "is_error", False) else type(error).__name__
