"""A `Router` calls LiteLLM's functions, so each of its attempts is a call with the real model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import iscoroutinefunction
from typing import Any, Final

from ...kit import Feature, HookError, Route, Seam, Signal, is_from_hook


class _Refusal(BaseException):
    """Takes a hook's exception past a router, which retries and falls back on any `Exception`."""


class Routing:
    """One request to a router, until it returns. Tasks that it starts may keep this for longer."""

    def __init__(self, router: Any) -> None:
        self.router = router

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """What hooks and LiteLLM's callbacks ask meanwhile is not the router's request."""
        token = _routing.set(None)
        try:
            yield
        except Exception as error:
            is_refusal = isinstance(error, Signal | HookError) or is_from_hook(error)
            if is_refusal and self.router is not None:
                raise _Refusal(error) from None
            raise
        finally:
            _routing.reset(token)


_routing: Final[ContextVar[Routing | None]] = ContextVar("agent_otel_routing", default=None)


def current() -> Routing | None:
    routing = _routing.get()
    return None if routing is None or routing.router is None else routing


def feature() -> Feature:
    core = [f"litellm.router_rust.core:RustCore.{name}" for name in ("_run", "_run_sync")]
    own = [
        f"litellm.router:Router.{name}"
        for name in (
            "async_function_with_fallbacks",
            "text_completion",
            "_generic_api_call_with_fallbacks",
        )
    ]
    return Feature(
        "a Router's own hooks, and its stopping at a guard's refusal",
        [Route([Seam(path, _routed) for path in paths]) for paths in (core, own)],
    )


def _routed(method: Callable[..., Any]) -> Callable[..., Any]:
    def function(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _request_to(owner):
            return method(owner, *args, **kwargs)

    async def coroutine(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _request_to(owner):
            return await method(owner, *args, **kwargs)

    return coroutine if iscoroutinefunction(method) else function


@contextmanager
def _request_to(owner: Any) -> Iterator[None]:
    if current() is not None:  # A fallback.
        yield
        return
    facade = vars(owner).get("_core_owner")  # In newer releases, a `Router` only fronts its core.
    routing = Routing((facade and facade()) or owner)
    token = _routing.set(routing)
    try:
        yield
    except _Refusal as refusal:
        error = refusal.args[0]
    else:
        return
    finally:
        routing.router = None
        _routing.reset(token)
    raise error
