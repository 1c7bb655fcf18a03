"""The operations that are open now, oldest first."""

from __future__ import annotations

import os
from collections import OrderedDict
from typing import Any, Final

from .runtime import native

MAX_UNATTENDED: Final = 10_000

# Removal is atomic, and the code that removes an operation ends it, so each ends once.
open_operations: Final[dict[Any, bool]] = {}

# Those opened by a callback, whose end may never come.
unattended: Final[OrderedDict[Any, bool]] = OrderedDict()

# The open runs that have hooks of their own, and the thread on which each began.
hooked_runs: Final[dict[Any, int]] = {}


def process_lock() -> native.RLock:
    """A lock for the life of the process. A fork waits for it, or the child would never get it."""
    lock = native.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def _leave_to_parent_process() -> None:
    open_operations.clear()
    unattended.clear()
    hooked_runs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent_process)
