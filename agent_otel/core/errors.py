"""The exceptions that we raise, and the two that hooks raise to steer."""

from __future__ import annotations

from typing import Any

from . import context
from .node import Node, Subject


class ConfigError(ValueError):
    """A setting is wrong. The message is one line that names the cause."""


class HookError(RuntimeError):
    """A hook cannot take effect. The message names the hook and the reason, and has no content."""


class Signal(Exception):
    """A decision rather than a fault: it applies to one operation, its owner."""

    _is_owned_in_another_process = False

    def __init__(self, reason: str, by: str | None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.by = by
        self._owner: Node | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Live operations cannot follow the exception into another process.
        state = {**vars(self), "_owner": None, "run": None}
        if self._owner is not None:
            state["_is_owned_in_another_process"] = True
        return type(self), (self.reason,), state


class Reject(Signal):
    """Say no to one operation.

    `by` names who decided, and defaults to the hook's name. `final` tells the loop not to try
    again.
    """

    def __init__(
        self, reason: str = "rejected", by: str | None = None, final: bool = False
    ) -> None:
        super().__init__(reason, by)
        self.final = final


class Stop(Signal):
    """End the nearest run, or `run` (a run or its name), as `stopped`, with `output` as its result.

    It sticks: even if the exception is swallowed, no further call runs under that run.
    """

    def __init__(
        self,
        reason: str = "stopped",
        output: Any = None,
        run: Node | str | None = None,
        by: str | None = None,
    ) -> None:
        super().__init__(reason, by)
        self.output = output
        self.run = None if run is None else _run_meant(run)


def _run_meant(given: object) -> Node:
    if isinstance(given, Subject) and given.run is not None:
        return given.run
    op = context.entered()
    while op is not None:
        if (run := op.run) is not None and run.name == given:
            return run
        op = op.parent
    raise ValueError(f"run= takes a Run, or the name of one around this call, not {given!r}")
