"""Acts when the program imports a framework, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, NamespaceLoader, PathFinder
from types import ModuleType
from typing import ClassVar

import wrapt

from ..kit import Framework


def on_import(framework: Framework, act: Callable[[], None]) -> None:
    """Call `act` once the framework's import is over, or at once if it is already."""
    _NamespaceFinder.modules.update((framework.module, *framework.optional))
    if _NamespaceFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _NamespaceFinder)
    for name in _entry_modules(framework):
        wrapt.register_post_import_hook(lambda module: act(), name)


def is_imported(framework: Framework) -> bool:
    """A broken entry point names no packages, so we must assume that its framework is in use."""
    if not framework.packages:
        return True
    return any(name in sys.modules for name in _entry_modules(framework))


def _entry_modules(framework: Framework) -> Sequence[str]:
    if framework.marker_module:
        return framework.packages
    return [framework.module, *framework.optional]


class _NamespaceFinder:
    """wrapt sees only modules that have a loader, which a namespace package (LangGraph) lacks."""

    modules: ClassVar[set[str]] = set()

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _NamespaceFinder.modules:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader is None and spec.submodule_search_locations:
            folders = spec.submodule_search_locations
            spec.loader = NamespaceLoader(name, folders, PathFinder.find_spec)
        return spec
