"""Describes a framework without importing it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata, util
from importlib.machinery import PathFinder
from pkgutil import extend_path

from packaging.version import Version

from ..core.internal import ConfigError
from .capabilities import Capability
from .containment import Containment


@dataclass(frozen=True, eq=False, kw_only=True)
class Framework:
    name: str  # For `skip=`, and in the labels of the adapter's own faults.
    title: str
    adapter: str  # The module whose `ADAPTER` attaches to it.
    targets: str  # What `instrument` takes, for error messages.
    packages: tuple[str, ...]  # Where those classes live. Importing the first means it is in use.
    distribution: str | None = None
    floor: str | None = None
    # Packages that are attached to if they are installed, each with its floor. Importing one also
    # means that the framework is in use.
    optional: Mapping[str, str] = field(default_factory=dict)
    # What no release allows, and why. A route declares what only some releases lack.
    impossible: Mapping[Capability, str] = field(default_factory=dict)
    # A submodule that only the framework has, if an unrelated package may have the same name.
    marker_module: str | None = None

    @property
    def module(self) -> str:
        return self.packages[0]

    @cached_property
    def contain(self) -> Containment:
        return Containment(f"{self.name} adapter")

    def defines(self, kind: type) -> bool:
        prefixes = tuple(f"{package}." for package in self.packages)
        return any(f"{base.__module__}.".startswith(prefixes) for base in kind.__mro__)

    def marked_packages(self) -> list[str]:
        """The installed packages that have `marker_module`. None is imported."""
        found = []
        for package in self.packages if self.marker_module else ():
            spec = util.find_spec(package)
            folders = extend_path([*((spec and spec.submodule_search_locations) or ())], package)
            if PathFinder.find_spec(f"{package}.{self.marker_module}", folders):
                found.append(package)
        return found

    def is_installed(self) -> bool:
        if self.marker_module:
            return bool(self.marked_packages())
        try:
            return util.find_spec(self.module) is not None
        except ModuleNotFoundError:  # Its parent package is missing too.
            return False

    def version(self) -> str | None:
        return _version_of(self.distribution)

    def has(self, optional: str) -> bool:
        return _version_of(optional) is not None

    def release(self) -> str:
        """The installed release, as messages name it."""
        versions = ((name, _version_of(name)) for name in (self.distribution, *self.optional))
        named = " with ".join(f"{name} {version}" for name, version in versions if version)
        return named or f"this release of {self.title}"

    def check_version(self) -> None:
        for name, floor in ((self.distribution, self.floor), *self.optional.items()):
            if floor and (found := _version_of(name)) and Version(found) < Version(floor):
                raise ConfigError(f"{name} {found} is too old: agent-otel needs {floor} or later")


def _version_of(distribution: str | None) -> str | None:
    try:
        return metadata.version(distribution) if distribution else None
    except metadata.PackageNotFoundError:
        return None
