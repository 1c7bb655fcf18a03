"""Attaches to agents built with other frameworks. An adapter only translates."""

from __future__ import annotations

from typing import Any, TypeVar, overload

from ..core import diagnostics, threads
from ..core.errors import ConfigError
from .base import EXCEPT_MODEL_CALLS, Adapter, Spans, adapter_for
from .frameworks import FRAMEWORKS, Framework

__all__ = ["FRAMEWORKS", "attach_everywhere", "instrument", "uninstrument"]

T = TypeVar("T")


@overload
def instrument(target: None = ..., *, hooks: object = ..., spans: Spans = ...) -> None: ...
@overload
def instrument(target: T, *, hooks: object = ..., spans: Spans = ...) -> T: ...
def instrument(target: Any = None, *, hooks: object = None, spans: Spans = None) -> Any:
    """Attach to an agent, and return the object to use. Twice is the same as once.

    With no target, attach to every supported framework that is installed. `hooks` apply to this
    agent and its sub-agents. `spans=False` leaves spans to the framework or another instrumentor;
    `spans="except_model_calls"` leaves only those of model calls.
    """
    if not isinstance(spans, bool | None) and spans != EXCEPT_MODEL_CALLS:
        raise ConfigError(f'spans= must be True, False or "{EXCEPT_MODEL_CALLS}", not {spans!r}')
    threads.install()
    if target is not None:
        return _adapter_of(target).instrument(target, hooks, spans)
    installed = [framework for framework in FRAMEWORKS if framework.is_installed()]
    if not installed:
        diagnostics.warn_once(
            "no frameworks", f"agent-otel: instrument() found none of {_supported()}"
        )
    for framework in installed:
        attach_everywhere(framework, hooks, spans)
    return None


@overload
def uninstrument(target: None = ...) -> None: ...
@overload
def uninstrument(target: T) -> T: ...
def uninstrument(target: Any = None) -> Any:
    """Undo `instrument(target)`, and return the object to use."""
    if target is not None:
        return _adapter_of(target).uninstrument(target)
    for adapter in Adapter.loaded.values():
        adapter.uninstrument_everywhere()
    return None


def attach_everywhere(framework: Framework, hooks: object = None, spans: Spans = None) -> None:
    """Attach to all agents of one framework. Nobody asked for it by name, so failure only warns."""
    try:
        adapter = adapter_for(framework)
    except (ConfigError, ImportError) as error:
        diagnostics.warn_once(framework.name, f"agent-otel: not attached: {error}")
    else:
        adapter.instrument_everywhere(hooks, spans)


def _adapter_of(target: object) -> Adapter:
    for framework in FRAMEWORKS:
        if framework.defines(type(target)) and (adapter := adapter_for(framework)).accepts(target):
            return adapter
    kind = type(target)
    raise TypeError(
        f"cannot instrument a {kind.__module__}.{kind.__qualname__}. Supported: {_supported()}. "
        "For your own loop, use @agent and @tool."
    )


def _supported() -> str:
    return ", ".join(f"{framework.title} ({framework.targets})" for framework in FRAMEWORKS)
