"""Makes sure that a `multiprocessing` worker's main thread hears SIGTERM.

Python runs a handler only when the main thread next runs. If the signal comes just as that thread
blocks, as when a pool terminates the worker that has sent its last result, it never does, and the
pool waits for ever. A process has one wake-up descriptor, which Trio expects to find free, so we
take it only in workers.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable

_PAUSE_SECONDS = 0.1
_NONE = -1


class Wakeup:
    def __init__(self, is_fatal: Callable[[], bool]) -> None:
        """`is_fatal` says whether SIGTERM is to end the process, so that a repeat does no harm."""
        self._is_fatal = is_fatal
        self._pipe: tuple[int, int] | None = None

    def listen(self) -> None:
        """Call on the main thread."""
        if self._pipe or os.name != "posix" or not (_is_worker() and self._is_fatal()):
            return
        reader, writer = self._pipe = os.pipe()
        os.set_blocking(writer, False)
        _replace_descriptor(_NONE, writer)
        threading.Thread(
            target=self._repeat, args=(reader,), name="agent-otel-wakeup", daemon=True
        ).start()

    def after_fork(self) -> None:
        """A child's signals must not pass for its parent's."""
        pipe, self._pipe = self._pipe, None
        if pipe:
            _replace_descriptor(pipe[1], _NONE)
            for end in pipe:
                os.close(end)

    def _repeat(self, reader: int) -> None:
        main = threading.main_thread().ident
        while main and (numbers := os.read(reader, 512)):
            if signal.SIGTERM in numbers:
                time.sleep(_PAUSE_SECONDS)
                if self._is_fatal():
                    signal.pthread_kill(main, signal.SIGTERM)


def _is_worker() -> bool:
    # A spawned worker imports the main module before it learns of its parent.
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_starting or multiprocessing.parent_process() is not None


def _replace_descriptor(expected: int, new: int) -> None:
    """One that an event loop has set stays. Python tells which it is only by replacing it."""
    if (found := signal.set_wakeup_fd(new, warn_on_full_buffer=False)) != expected:
        signal.set_wakeup_fd(found)
