"""Runs async watchers for sync callers, on an event loop of our own.

Not on the caller's loop: `asyncio.run` would cancel them as it returns, and `flush` could not
wait for them from inside it.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Final

from .. import diagnostics
from ..runtime import greenlets, native
from .sync import discard

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ..node import Subject
    from .background_loops import BackgroundLoop

MAX_PENDING: Final = 1000

# How long exit waits for pending watchers. Telemetry takes this over, with one shared deadline.
exit_grace_seconds = 2.0

_lock = native.RLock()
_loops: Final[dict[type[BackgroundLoop], BackgroundLoop]] = {}
_pending: set[Future[None]] = set()


def submit(work: Awaitable[Any], name: str, subject: Subject | None, quiet: bool = False) -> None:
    """Finish `work` in the background; a failure counts as a crash of the hook called `name`."""

    async def contained() -> None:
        try:
            await work
        except (Exception, SystemExit, KeyboardInterrupt) as error:  # Those two would end the loop.
            if not quiet:
                diagnostics.report_crash(name, error, subject)

    if not has_room(name, subject):
        discard(work)
        return
    try:
        loop = _loop()
    except RuntimeError:  # No new threads while the interpreter shuts down.
        discard(work)
        raise
    track(loop.run(contained()))


def has_room(name: str, subject: Subject | None) -> bool:
    """Whether more work may be left pending. If not, that is reported."""
    if len(_pending) < MAX_PENDING:
        return True
    message = f"over {MAX_PENDING} background hooks are pending; dropping calls of {name!r}"
    diagnostics.report_limit("background_hooks", message, subject)
    return False


def track(work: Future[None]) -> None:
    """Make `drain` wait for `work`."""
    _pending.add(work)
    work.add_done_callback(_pending.discard)


def drain(timeout: float | None) -> bool:
    """Wait for what is pending now; say whether it all finished in time."""
    return not _pending or native.wait(_pending.copy(), timeout)


def _loop() -> BackgroundLoop:
    from .background_loops import GreenletLoop, ThreadLoop

    kind = GreenletLoop if greenlets.are_running_here() else ThreadLoop
    with _lock:
        if kind not in _loops:
            _loops[kind] = kind()
        return _loops[kind]


def _forget_parent_process() -> None:
    global _lock, _pending
    _lock, _pending = native.RLock(), set()
    while _loops:
        _loops.popitem()[1].leave_to_parent_process()


atexit.register(lambda: drain(exit_grace_seconds))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_process)
