"""Makes sure that a blocked main thread wakes up to handle SIGTERM.

Python runs a handler only when the main thread next runs bytecode. If the signal arrives just
before that thread blocks, the handler never runs, and a process that would have died lives on. A
pool that terminates such a worker waits for ever. So a thread reads the signal wake-up descriptor
and sends SIGTERM again. It gives way to any other user of that descriptor.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_otel.core.internal import greenlets, native

_PAUSE_SECONDS = 0.1
_NONE = -1


class Wakeup:
    """Owns the wake-up pipe and the thread that reads it. Call it on the main thread."""

    def __init__(self, is_fatal: Callable[[], bool]) -> None:
        """`is_fatal` says whether SIGTERM will end the process, in which case resending is safe."""
        self._is_fatal = is_fatal
        self._reader = self._writer = _NONE
        self._set_descriptor: Any = None

    def listen(self) -> None:
        if self._writer != _NONE or os.name != "posix" or not self._is_fatal():
            return
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        if self._set_descriptor is None:
            self._set_descriptor, signal.set_wakeup_fd = signal.set_wakeup_fd, self._set_wakeup_fd
        self._replace_descriptor(_NONE, self._writer)
        native.start_thread(partial(self._resend_sigterm, self._reader, native.thread_id()))

    def stop(self) -> None:
        writer, self._reader, self._writer = self._writer, _NONE, _NONE
        if writer != _NONE:
            self._replace_descriptor(writer, _NONE)
            _close(writer)
        if signal.set_wakeup_fd == self._set_wakeup_fd:
            signal.set_wakeup_fd, self._set_descriptor = self._set_descriptor, None

    def after_fork(self) -> None:
        """Closes the inherited pipe, so that the child's signals do not wake the parent."""
        if self._reader != _NONE:
            _close(self._reader)
        self.stop()

    def _set_wakeup_fd(self, descriptor: int, /, **options: bool) -> int:
        """Wraps `signal.set_wakeup_fd` to report ours as unset, as Trio warns if it finds one."""
        if descriptor == _NONE:
            descriptor, options = self._writer, {"warn_on_full_buffer": False}
        found = int(self._set_descriptor(descriptor, **options))
        return _NONE if found == self._writer else found

    def _replace_descriptor(self, expected: int, new: int) -> None:
        """Swaps only if `expected` is set. Python reveals the descriptor only by replacing it."""
        if (found := self._set_descriptor(new, warn_on_full_buffer=False)) != expected:
            self._set_descriptor(found)

    def _resend_sigterm(self, reader: int, main_thread: int) -> None:
        while numbers := os.read(reader, 512):
            if signal.SIGTERM in numbers:
                native.sleep(_PAUSE_SECONDS)
                if self._is_fatal():
                    signal.pthread_kill(main_thread, signal.SIGTERM)
        _close(reader)


def _close(descriptor: int) -> None:
    # gevent's `close` may yield, even in a new child.
    greenlets.original("os", "close")(descriptor)
