"""Wraps a method as it is looked up, so that a program cannot replace the wrapper."""

from __future__ import annotations

from functools import update_wrapper
from types import MethodType
from typing import Any

from ...kit import Patches
from ...kit.patching import Wrap
from .run import AdkRun


def wrap_on_lookup(patches: Patches, base: type, name: str, wrap: Wrap) -> None:
    """Inside a run, `instance.name` is wrapped, for an instance of `base` or of any subclass.

    Programs and other libraries assign to the method on an instance or a class, at any time.
    Nothing is stored on the instance, so its copies and later assignments are not affected.
    """

    def look_up_in_bases(instance: Any, attribute: str) -> Any:
        """A subclass may have a mixin that comes between `base` and `object`."""
        return super(base, instance).__getattribute__(attribute)  # type: ignore[arg-type]

    def wrap_lookup(original: Any) -> Any:
        look_up = original if "__getattribute__" in vars(base) else look_up_in_bases

        def __getattribute__(instance: Any, attribute: str) -> Any:
            found = look_up(instance, attribute)
            if attribute != name or AdkRun.current() is None:
                return found
            return wrap_bound(instance, found, wrap)

        return __getattribute__

    patches.patch(base, "__getattribute__", wrap_lookup)


def wrap_bound(instance: Any, method: Any, wrap: Wrap) -> Any:
    """Apply `wrap`, which expects a function that takes `self`, to one that does not."""

    def unbound(_: Any, /, *args: Any, **options: Any) -> Any:
        return method(*args, **options)

    is_method = type(method) is MethodType and method.__self__ is instance
    function = method.__func__ if is_method else update_wrapper(unbound, method, updated=())
    return MethodType(update_wrapper(wrap(function), function), instance)
