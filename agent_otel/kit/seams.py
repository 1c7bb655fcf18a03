"""Declares where an adapter attaches, and chooses by what the installed release has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from importlib import import_module
from typing import Any

from ..core.internal import ConfigError, Operation, Run, diagnostics
from .capabilities import Capability
from .framework import Framework
from .patching import Patches, Wrap, can_patch_in_place


@dataclass(eq=False)
class Seam:
    """A name of the framework's that an adapter depends on, as `module:Class.name` or `module`."""

    path: str
    wrap: Wrap | None = None  # None if it is only read, as `value`.
    parameters: tuple[str, ...] = ()  # Those that the adapter relies on.
    _: KW_ONLY
    is_undocumented: bool = False  # Marks a seam as private although its path looks public.
    in_place: bool = False  # For a function that programs import by name.
    value: Any = field(default=None, init=False, repr=False)

    @property
    def is_private(self) -> bool:
        names = self.path.replace(":", ".").split(".")
        return self.is_undocumented or any(
            "internal" in name or (name.startswith("_") and not name.endswith("__"))
            for name in names
        )

    def resolve(self) -> bool:
        """Set `value`. Returns whether the installed release has this seam."""
        self.value = None
        try:
            value = look_up(self.path)
            if self.parameters and not inspect.signature(value).parameters.keys() >= {
                *self.parameters
            }:
                return False
            if self.in_place and not can_patch_in_place(value):
                return False
        except (ImportError, AttributeError):
            return False
        self.value = value
        return True

    def install(self, patches: Patches) -> None:
        if self.wrap is not None and self.in_place:
            patches.patch_in_place(self.value, self.wrap)
        elif self.wrap is not None:
            module, _, path = self.path.partition(":")
            owner, _, name = path.rpartition(".")
            patches.patch(look_up(f"{module}:{owner}"), name, self.wrap)


@dataclass(eq=False)
class Route:
    """One way to provide a feature. It can be chosen only if all its seams resolve."""

    seams: Sequence[Seam] = ()
    _: KW_ONLY
    # What this route cannot do, and why. A hook that needs it fails closed with that reason.
    lacks: Mapping[Capability, str] = field(default_factory=dict)
    # The detail that it misses besides, as a noun phrase for the warning that it is a fallback.
    loses: str | None = None
    # Registers callbacks with the framework. It passes what removes them to `on_undo`.
    install: Callable[[Patches], object] | None = None
    is_chosen: bool = field(default=False, init=False)


@dataclass(eq=False)
class Feature:
    """Something that an adapter provides, by the first of its routes that the release allows.

    One that `sees` kinds of operation is essential: without it, a guard of those kinds refuses
    each run, and if they include `Run`, attaching fails. Any other is a detail, whose loss costs a
    warning and the capabilities that it `gives`.
    """

    name: str  # A noun phrase, for messages.
    routes: Sequence[Route]
    _: KW_ONLY
    sees: tuple[type[Operation], ...] = ()
    gives: tuple[Capability, ...] = ()
    # A public path. A release that lacks it has nothing for this feature to see, and loses nothing.
    only_if: str | None = None

    @property
    def is_present(self) -> bool:
        return any(route.is_chosen for route in self.routes)


class Choice:
    """The routes chosen for the installed release, and what it loses."""

    def __init__(self, framework: Framework, features: Sequence[Feature]) -> None:
        self.features = features
        self.routes: list[Route] = []
        self.impossible = dict(framework.impossible)
        # For each essential feature that is lost: its description, and the kinds that it sees.
        self.unseen: list[tuple[str, tuple[type[Operation], ...]]] = []
        self._framework = framework
        for feature in features:
            for route in feature.routes:
                route.is_chosen = False
            if feature.only_if is None or Seam(feature.only_if).resolve():
                self._choose(feature)

    def install(self, patches: Patches) -> None:
        patches.is_active = True
        for route in self.routes:
            for seam in route.seams:
                seam.install(patches)
            if route.install is not None:
                route.install(patches)

    def _choose(self, feature: Feature) -> None:
        missing: list[Seam] = []
        for route in feature.routes:
            if absent := next((seam for seam in route.seams if not seam.resolve()), None):
                missing.append(absent)
                continue
            route.is_chosen = True
            self.routes.append(route)
            self.impossible = {**route.lacks, **self.impossible}
            if missing and route.lacks:
                lost = "; ".join(capability.value.lower() for capability in route.lacks)
                self._warn(feature, f"{self._cause(missing[0])}, so we cannot: {lost}")
            elif missing and route.loses:
                self._warn(feature, f"{self._cause(missing[0])}, so we lose {route.loses}")
            return
        cause = self._cause(missing[-1])
        if Run in feature.sees:
            raise ConfigError(f"{cause}: upgrade agent-otel")
        self.impossible = {**dict.fromkeys(feature.gives, cause), **self.impossible}
        if feature.sees:
            self.unseen.append((f"{feature.name} ({cause})", feature.sees))
        else:
            self._warn(feature, f"{cause}, so we lose {feature.name}")

    def _cause(self, missing: Seam) -> str:
        return f"{self._framework.release()} has no {missing.path} that we can use"

    def _warn(self, feature: Feature, message: str) -> None:
        diagnostics.warn_once((self._framework.name, feature.name), f"agent-otel: {message}")


def look_up(path: str) -> Any:
    module, _, names = path.partition(":")
    return reduce(getattr, filter(None, names.split(".")), import_module(module))
