"""What is made from an instrumented runnable keeps its hooks."""

from __future__ import annotations

from functools import wraps
from typing import Any, Final

from langchain_core.runnables import Runnable
from langchain_core.runnables.configurable import RunnableConfigurableFields

from ...kit import Patches, Seam, joined
from .run import Method, adapter, attachment_of, contain
from .runnables import GRAPHS, is_call, is_langgraphs

# `|`, `pipe`, `pick` and `assign` all make a sequence, which has its own seams.
_COPYING: Final = (
    "bind",
    "bind_tools",
    "configurable_alternatives",
    "configurable_fields",
    "map",
    "with_alisteners",
    "with_config",
    "with_fallbacks",
    "with_listeners",
    "with_retry",
    "with_structured_output",
    "with_types",
)


def watch(patches: Patches) -> None:
    for name in _COPYING:
        patches.patch_subclasses(Runnable, name, _copying, lambda kind: not is_langgraphs(kind))


@contain
def _pass_on(copy: Any, *sources: Any) -> None:
    """A graph needs none of this: it opens its own run, wherever it is."""
    found = [
        attachment
        for source in sources
        if (attachment := attachment_of(source)) and not isinstance(source, GRAPHS)
    ]
    if not found or not isinstance(copy, Runnable) or any(copy is source for source in sources):
        return
    found += filter(None, [adapter().copied_attachment(copy)])
    if (union := joined([*found])) is not None:
        if union not in found and all(is_call(each.target_class) for each in found):
            union.target_class = found[0].target_class
        adapter().mark_as_copy(copy, union)


def _copying(method: Method) -> Method:
    def wrapper(runnable: Any, /, *args: Any, **options: Any) -> Any:
        copy = method(runnable, *args, **options)
        _pass_on(copy, runnable)
        return copy

    return wrapper


def _joining(method: Method) -> Method:
    """A sequence takes the steps of another, and never calls that one."""

    def wrapper(sequence: Any, other: Any) -> Any:
        copy = method(sequence, other)
        _pass_on(copy, sequence, other)
        return copy

    return wrapper


def _initialising(initialise: Method) -> Method:
    def wrapper(sequence: Any, /, *steps: Any, **options: Any) -> None:
        initialise(sequence, *steps, **options)
        _pass_on(sequence, *steps)

    return wrapper


def _forwarding(get: Method) -> Method:
    """These classes answer `bind_tools` and the like with the method of the model inside."""

    def wrapper(runnable: Any, name: str) -> Any:
        found = get(runnable, name)
        if name not in _COPYING or attachment_of(runnable) is None:
            return found

        @wraps(found)
        def method(*args: Any, **options: Any) -> Any:
            copy = found(*args, **options)
            _pass_on(copy, runnable)
            return copy

        return method

    return wrapper


def _preparing(prepare: Method) -> Method:
    """Configurable fields make a new model for each call."""

    def wrapper(runnable: Any, /, *args: Any, **options: Any) -> Any:
        prepared = prepare(runnable, *args, **options)
        if isinstance(runnable, RunnableConfigurableFields):
            _pass_on(prepared[0], runnable.default)
        return prepared

    return wrapper


_RUNNABLES: Final = "langchain_core.runnables"
SEAMS: Final = (
    Seam(f"{_RUNNABLES}:RunnableSequence.__init__", _initialising),
    Seam(f"{_RUNNABLES}:RunnableSequence.__or__", _joining),
    Seam(f"{_RUNNABLES}:RunnableSequence.__ror__", _joining),
    Seam(f"{_RUNNABLES}:RunnableBinding.__getattr__", _forwarding),
    Seam(f"{_RUNNABLES}:RunnableWithFallbacks.__getattr__", _forwarding),
    Seam(f"{_RUNNABLES}.configurable:DynamicRunnable.__getattr__", _forwarding),
    Seam(f"{_RUNNABLES}.configurable:DynamicRunnable.prepare", _preparing),
)
