"""What a hook raises cannot reach Claude Code, so that is asked to stop, and the caller told."""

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


class Halt:
    """`error` must end the turn under way, and is then raised in place of its result."""

    def __init__(self, control: ControlChannel, runs: Runs, contain: Containment) -> None:
        self._control, self._runs, self._contain = control, runs, contain
        self.error: Exception | None = None

    @contextmanager
    def catching(self, fail_closed: bool = False, interrupt: bool = True) -> Iterator[list[Any]]:
        """Gives a list, which afterwards holds what was raised if that forbids going on."""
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
            if self._runs.has_outlived_its_turn(error):  # It sticks, and ends only that sub-agent.
                return
            if (main := self._runs.main) is not None:
                internal.stop_run(main.run, error)
        self.error = error
        if interrupt:
            self._control.interrupt_soon(lambda: self.error is not None)
