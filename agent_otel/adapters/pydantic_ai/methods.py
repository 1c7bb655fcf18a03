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

from ...kit import Patches, Seam, is_from_hook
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


@asynccontextmanager
async def _sending(
    active: PydanticRun,
    model: Any,
    /,
    messages: Any,
    model_settings: Any,
    model_request_parameters: Any,
    *more: Any,
    **options: Any,
) -> AsyncIterator[tuple[Requests | None, tuple[Any, ...], dict[str, Any]]]:
    """Yields what reports a request, and the arguments to make it with.

    Models nest, and only the outermost reports. A `FallbackModel` keeps no attempts here, so it
    leaves that to each of its models. The step begins outside it, so that they all get the step's
    messages.
    """
    was_in_chain, active.is_requesting = active.is_in_chain, True  # A run makes one at a time.
    try:
        if was_in_chain:
            active.raise_deferred()
        else:
            messages = await active.before_request(messages, model_request_parameters)
        args = (messages, model_settings, model_request_parameters, *more)
        requests = Requests(active, model)
        if is_durable(model):
            detect_replays(active.run)
        elif requests.is_chain:
            active.is_requesting, active.is_in_chain = False, True
        yield requests if active.is_requesting else None, args, options
    except Exception as error:
        if was_in_chain and is_from_hook(error):
            active.defer(error)  # `fallback_on` may match it, but no other model is to be asked.
        elif not was_in_chain and active.is_in_chain:
            active.raise_deferred()  # In place of the chain's exception group.
        raise
    finally:
        active.is_requesting, active.is_in_chain = False, was_in_chain


def _wrap_request(request: Any) -> Any:
    async def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        if (active := _requester.get()) is None or active.is_requesting:
            return await request(model, *args, **kwargs)
        async with _sending(active, model, *args, **kwargs) as (requests, args, kwargs):
            send = partial(request, model)
            return await (partial(requests.request, send) if requests else send)(*args, **kwargs)

    return wrapper


def _wrap_request_stream(request_stream: Any) -> Any:
    @asynccontextmanager
    async def watched(
        active: PydanticRun, model: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async with _sending(active, model, *args, **kwargs) as (requests, args, kwargs):
            send = partial(request_stream, model)
            send = partial(requests.request_stream, send) if requests else send
            async with send(*args, **kwargs) as stream:
                yield stream

    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        # Some releases open the stream only at its first read, which is in the reader's context.
        ctx = args[3] if len(args) > 3 else kwargs.get("run_context")
        active = _requester.get() if ctx is None else PydanticRun.find(ctx)
        if active is None or active.is_requesting:
            return request_stream(model, *args, **kwargs)
        return watched(active, model, *args, **kwargs)

    return wrapper
