"""Makes sure that the main thread hears SIGTERM.

Python runs a handler only when the main thread next runs. If the signal comes just as that thread
blocks, as when a pool terminates the worker that has sent its last result, it never does, and the
pool waits for ever. gevent's hub misses it in the same way. So in `multiprocessing` workers and
under gevent we listen on the process's one wake-up descriptor, whenever nobody else wants it.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_otel.core.internal import greenlets, native

_PAUSE_SECONDS = 0.1
_NONE = -1


class Wakeup:
    """Call its methods on the main thread."""

    def __init__(self, is_fatal: Callable[[], bool]) -> None:
        """`is_fatal` says whether SIGTERM is to end the process, so that a repeat does no harm."""
        self._is_fatal = is_fatal
        self._reader = self._writer = _NONE
        self._set_descriptor: Any = None

    def listen(self) -> None:
        is_needed = (_is_worker() or greenlets.is_patched()) and self._is_fatal()
        if self._writer != _NONE or os.name != "posix" or not is_needed:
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
        """A child's signals must not pass for its parent's."""
        if self._reader != _NONE:
            _close(self._reader)
        self.stop()

    def _set_wakeup_fd(self, descriptor: int, /, **options: bool) -> int:
        """`signal.set_wakeup_fd`, with ours passing for none: Trio warns if it finds one."""
        if descriptor == _NONE:
            descriptor, options = self._writer, {"warn_on_full_buffer": False}
        found = int(self._set_descriptor(descriptor, **options))
        return _NONE if found == self._writer else found

    def _replace_descriptor(self, expected: int, new: int) -> None:
        """One that an event loop has set stays. Python tells which it is only by replacing it."""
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
    greenlets.original("os", "close")(descriptor)  # gevent's may yield, even in a new child.


def _is_worker() -> bool:
    # A spawned worker imports the main module before it learns of its parent.
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_starting or multiprocessing.parent_process() is not None
