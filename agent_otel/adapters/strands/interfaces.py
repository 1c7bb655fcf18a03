"""Attaches to Strands' hook events, and to the classes that implement its interfaces."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from ...kit import Patches, Seam

_WRAPPED: Final = "_agent_otel_wrapped"


def after_callbacks(**handlers: Callable[[Any], object]) -> Seam:
    """Call each handler with the events of its name, once the agent's own callbacks have run.

    A registered callback could not be removed, and a later one could swap the tool that it saw.
    """

    def wrap(invoke: Any) -> Any:
        async def invoke_callbacks(registry: Any, event: Any) -> Any:
            result = await invoke(registry, event)
            if handler := handlers.get(type(event).__name__.removeprefix("Bidi")):
                handler(event)
            return result

        return invoke_callbacks

    return Seam("strands.hooks:HookRegistry.invoke_callbacks_async", wrap, ("event",))


class Method:
    """An abstract method, whose implementations are wrapped as runs come to use them.

    Wrappers on instances are never removed. Outside a run they do nothing.
    """

    def __init__(self, base: type, name: str, wrap: Callable[[Any], Any]) -> None:
        self._base, self._name, self._wrap = base, name, wrap

    def wrap_subclasses(self, patches: Patches, *others: type) -> None:
        """`others` have the method without being subclasses."""
        for other in others:
            self._wrap_class(patches, other)
        patches.patch_subclasses(self._base, self._name, self._marked)

    def wrap_for(self, patches: Patches, value: Any) -> None:
        """Also covers a method that is set on the instance, or that `__getattr__` supplies."""
        self._wrap_class(patches, type(value))
        method = getattr(value, self._name, None)
        if method is not None and patches.is_active and not _is_wrapped(method):
            unbound = functools.wraps(method)(lambda _, *args, **options: method(*args, **options))
            bound = functools.update_wrapper(functools.partial(self._wrap(unbound), value), method)
            vars(bound)[_WRAPPED] = True
            vars(value)[self._name] = bound

    def _wrap_class(self, patches: Patches, kind: type) -> None:
        if not _is_wrapped(getattr(kind, self._name, None)):
            patches.patch_class_of(kind, self._name, self._marked)

    def _marked(self, original: Any) -> Any:
        wrapper = self._wrap(original)
        setattr(wrapper, _WRAPPED, True)
        return wrapper


def _is_wrapped(method: Any) -> bool:
    return getattr(method, _WRAPPED, False) is True  # A mock has every attribute.
