"""The state of one run of an Exo agent or swarm."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Final

from ...kit import ActiveRun, Halt
from ..frameworks import EXO

PACKAGES: Final = EXO.marked_packages()


class ExoRun(ActiveRun):
    carrier = Halt  # Exo retries a model call on an `Exception`.
    defers_tool_errors = True
    rewrites_step_output = False

    @property
    def package(self) -> str:
        """Which of `exo` and `orbiter` the agent comes from."""
        packages = (kind.__module__.partition(".")[0] for kind in type(self.run.instance).__mro__)
        return next(each for each in packages if each in PACKAGES)

    def module(self, name: str) -> Any:
        return import_module(f"{self.package}.{name}")
