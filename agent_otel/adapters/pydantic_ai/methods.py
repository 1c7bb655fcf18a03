"""Sees nodes and model requests by wrapping their public methods, for older releases.

Their capabilities cannot wrap a model, and miss the nodes of `async for node in agent_run`. The
model's class is patched because the object itself must stay as it is: tools see it as `ctx.model`.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Final

from pydantic_ai.models import Model

from ...kit import Patches, Seam
from .durable import is_durable
from .models import Requests
from .recovery import detect_replays
from .run import PydanticRun

# Set while a node makes its request, so that one that a tool makes is not taken for it.
_requester: Final[ContextVar[PydanticRun | None]] = ContextVar("agent_otel.requester", default=None)


def seams() -> list[Seam]:
    return [
        Seam("pydantic_ai.agent:UserPromptNode.run", _wrap_node),
        Seam("pydantic_ai.agent:ModelRequestNode.run", _wrap_request_node),
        Seam("pydantic_ai.agent:ModelRequestNode.stream", _wrap_streamed_node),
        Seam("pydantic_ai.agent:CallToolsNode.run", _wrap_node),
        Seam("pydantic_ai.models:Model.request", parameters=("messages",)),
        Seam("pydantic_ai.models:Model.request_stream", parameters=("run_context",)),
    ]


def patch_models(patches: Patches) -> None:
    patches.patch_subclasses(Model, "request", _wrap_request)
    patches.patch_subclasses(Model, "request_stream", _wrap_request_stream)


@contextmanager
def _requesting(active: PydanticRun | None) -> Iterator[None]:
    token = _requester.set(active)
    try:
        yield
    finally:
        _requester.reset(token)


def _wrap_request_node(run: Any) -> Any:
    async def wrapper(node: Any, ctx: Any) -> Any:
        with _requesting(PydanticRun.find(ctx.state)):
            return await run(node, ctx)

    return wrapper


def _wrap_streamed_node(stream: Any) -> Any:
    @asynccontextmanager
    async def wrapper(node: Any, ctx: Any) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            with _requesting(PydanticRun.find(ctx.state)):
                events = await stack.enter_async_context(stream(node, ctx))
            yield events

    return wrapper


def _wrap_node(run: Any) -> Any:
    async def wrapper(node: Any, ctx: Any) -> Any:
        if (active := PydanticRun.find(ctx.state)) is None:
            return await run(node, ctx)
        active.before_node(node)
        return await active.after_node(node, await run(node, ctx))

    return wrapper


def _requests_to(model: Any, active: PydanticRun | None) -> Requests | None:
    """None leaves it alone. A `FallbackModel` keeps no attempts here, so each is its own call."""
    if active is None or active.is_requesting:  # Models nest, and only the outermost reports.
        return None
    requests = Requests(active, model)
    if is_durable(model):
        detect_replays(active.run)
    elif requests.is_chain:
        return None
    return requests


def _wrap_request(request: Any) -> Any:
    async def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        if (requests := _requests_to(model, _requester.get())) is None:
            return await request(model, *args, **kwargs)
        with _outermost(requests.active):
            return await requests.request(partial(request, model), *args, **kwargs)

    return wrapper


def _wrap_request_stream(request_stream: Any) -> Any:
    @asynccontextmanager
    async def watched(requests: Requests, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with _outermost(requests.active):
            async with requests.request_stream(*args, **kwargs) as stream:
                yield stream

    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        # Some releases open the stream only at its first read, which is in the reader's context.
        ctx = args[3] if len(args) > 3 else kwargs.get("run_context")
        active = _requester.get() if ctx is None else PydanticRun.find(ctx)
        if (requests := _requests_to(model, active)) is None:
            return request_stream(model, *args, **kwargs)
        return watched(requests, partial(request_stream, model), *args, **kwargs)

    return wrapper


@contextmanager
def _outermost(active: PydanticRun) -> Iterator[None]:
    active.is_requesting = True  # A run makes one request at a time.
    try:
        yield
    finally:
        active.is_requesting = False
