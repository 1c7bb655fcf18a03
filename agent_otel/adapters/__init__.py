"""Attaches to other frameworks' agents and to providers' clients. An adapter only translates."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from types import ModuleType
from typing import Any, Final, TypeAlias, TypeVar, overload

from ..clients import CLIENTS
from ..core.internal import ConfigError, as_hooks, diagnostics, sandbox, threads
from ..kit import ClientAdapter, Framework, other_spans
from ..kit.adapter import Adapter, adapter_for
from ..kit.attachment import EXCEPT_MODEL_CALLS, Spans
from . import libraries, skipping, unattached
from .frameworks import FRAMEWORKS, BrokenEntryPoint, all_frameworks
from .importing import is_imported, on_import

__all__ = ["FRAMEWORKS", "attach_everywhere", "instrument", "uninstrument", "watch_clients"]

T = TypeVar("T")
Names: TypeAlias = str | Iterable[str]

_skipped: Final[set[Framework]] = set()
# The installed clients that the program has yet to import, with what `instrument()` was given.
_awaited: Final[dict[Framework, list[tuple[object, Spans]]]] = {}


@overload
def instrument(
    target: None = ..., *, hooks: object = ..., spans: Spans = ..., skip: Names = ...
) -> None: ...
@overload
def instrument(target: T, *, hooks: object = ..., spans: Spans = ...) -> T: ...
def instrument(
    target: Any = None, *, hooks: object = None, spans: Spans = None, skip: Names = ()
) -> Any:
    """Attach to an agent, and return the object to use. Twice is the same as once.

    With no target, attach to every supported framework that is installed, but those in `skip`.
    `hooks` apply to every run of this agent and its sub-agents. `spans=False` leaves spans to the
    framework or another instrumentor; `spans="except_model_calls"` leaves only model calls'.
    """
    if not isinstance(spans, bool | None) and spans != EXCEPT_MODEL_CALLS:
        raise ConfigError(f'spans= must be True, False or "{EXCEPT_MODEL_CALLS}", not {spans!r}')
    threads.install()
    if target is not None:
        if skip:
            raise ConfigError("skip= goes with instrument(), which takes no agent")
        adapter = _adapter_of(target)
        watch_clients()
        return adapter.instrument(target, hooks, spans)
    if sandbox.is_reimporting():
        return None
    for framework in skipping.named("skip", skip) | skipping.from_environment():
        _skipped.add(framework)
        _detach_everywhere(framework)
        if isinstance(client := Adapter.loaded.get(framework.name), ClientAdapter):
            client.stop_watching()
    watch_clients()
    other_spans.are_watched = skipping.OTHER_SPANS not in _skipped
    installed = list(filter(_is_installed, all_frameworks()))
    if not (installed or any(map(libraries.Library.is_watched, libraries.installed()))):
        diagnostics.warn_once(
            "no frameworks", f"agent-otel: instrument() found none of {_supported()}"
        )
    attach_everywhere(installed, hooks, spans)
    return None


@overload
def uninstrument(target: None = ...) -> None: ...
@overload
def uninstrument(target: T) -> T: ...
def uninstrument(target: Any = None) -> Any:
    """Undo `instrument(target)`, and return the object to use."""
    if target is not None:
        return _adapter_of(target).uninstrument(target)
    _skipped.clear()
    other_spans.are_watched = False
    for framework in all_frameworks():
        _detach_everywhere(framework)
    return None


def attach_everywhere(
    frameworks: list[Framework], hooks: object = None, spans: Spans = None
) -> None:
    """Attach to all agents of these. Failure raises only if it would let them past a guard."""
    failures = {}
    for framework in frameworks:
        if framework in _skipped:
            continue
        if framework in _awaited:  # Some clients take seconds to import.
            if (hooks, spans) not in _awaited[framework]:
                _awaited[framework].append((hooks, spans))
        else:
            try:
                adapter_for(framework).instrument_everywhere(hooks, spans)
            except ConfigError as error:
                failures[framework] = str(error)
    if failures:
        unattached.note(failures, as_hooks(hooks))


def watch_clients() -> None:
    """See the calls that providers' SDKs and MCP make inside operations, once each is imported."""
    if sandbox.is_inside():
        return
    _skipped.update(skipping.from_environment())
    for client in CLIENTS:
        if client in _skipped or client in _awaited:
            continue
        if is_imported(client):
            _watch(client)
        elif client.is_installed():
            _awaited[client] = []
            on_import(client, partial(_attach_imported, client))


def _is_installed(framework: Framework) -> bool:
    """The app may have a module of its own with a client's name, such as `mcp`."""
    return framework.is_installed() and (framework not in CLIENTS or bool(framework.version()))


def _attach_imported(client: Framework) -> None:
    requested = _awaited.pop(client, ())
    if client not in _skipped and _watch(client):
        for hooks, spans in requested:
            attach_everywhere([client], hooks, spans)


def _watch(client: Framework) -> bool:
    """Returns False for a module of the app's own that has the client's name."""
    if client.name not in Adapter.loaded and client.version() is None:
        return False
    try:
        adapter = adapter_for(client)
        assert isinstance(adapter, ClientAdapter)
        adapter.watch()
    except ConfigError as error:
        diagnostics.warn_once(client.name, f"agent-otel: not attached: {error}")
    return True


def _detach_everywhere(framework: Framework) -> None:
    _awaited.get(framework, []).clear()
    unattached.forget(framework)
    if (adapter := Adapter.loaded.get(framework.name)) is not None:
        adapter.uninstrument_everywhere()


def _adapter_of(target: object) -> Adapter[Any]:
    for framework in all_frameworks():
        is_its_module = isinstance(target, ModuleType) and target.__name__ in framework.packages
        is_its_own = is_its_module or framework.defines(type(target))
        if is_its_own and (adapter := adapter_for(framework)).accepts(target):
            return adapter
    kind = type(target)
    raise TypeError(
        f"cannot instrument a {kind.__module__}.{kind.__qualname__}. Supported: {_supported()}. "
        "For your own loop, use @agent and @tool."
    )


def _supported() -> str:
    return ", ".join(
        f"not {each.title} ({each.reason})"
        if isinstance(each, BrokenEntryPoint)
        else f"{each.title} ({each.targets})"
        for each in all_frameworks()
    )
