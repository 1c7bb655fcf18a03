"""Keeps a hook's exception, which cannot be raised in Claude Code, and interrupts the turn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...core import internal
from ...kit import (
    Stop,
    is_from_hook,
)
from ...kit.containment import Containment
from .control import ControlChannel
from .runs import Runs


class PendingError:
    """`error` ends the current turn, and is raised to the user in place of the turn's result."""

    def __init__(self, control: ControlChannel, runs: Runs, contain: Containment) -> None:
        self._control, self._runs, self._contain = control, runs, contain
        self.error: Exception | None = None

    @contextmanager
    def catching(self, fail_closed: bool = False, interrupt: bool = True) -> Iterator[list[Any]]:
        """Keep a hook's exception, or with `fail_closed` any exception, and contain the rest.

        Yields a list, which afterwards has the exception if it was kept.
        """
        raised: list[Exception] = []
        try:
            yield raised
        except Exception as error:
            if fail_closed or is_from_hook(error):
                raised.append(error)
                self._begin(error, interrupt)
            else:
                with self._contain:
                    raise

    def take(self) -> Exception | None:
        error, self.error = self.error, None
        return error

    def _begin(self, error: Exception, interrupt: bool) -> None:
        if self.error is not None:
            return
        if isinstance(error, Stop):
            if self._runs.has_outlived_its_turn(error):  # It ends only that sub-agent.
                return
            if (main := self._runs.main) is not None:
                internal.stop_run(main.run, error)
        self.error = error
        if interrupt:
            self._control.interrupt_soon(lambda: self.error is not None)
