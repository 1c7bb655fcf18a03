"""Runs async watchers for sync callers, on an event loop and a thread of our own.

Not on the caller's loop: `asyncio.run` would cancel them as it returns, and `flush` could not
wait for them from inside it.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Final

from . import diagnostics
from .bridge import discard

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

    from .subject import Subject

MAX_PENDING: Final = 1000

# How long exit waits for pending watchers. Telemetry takes this over, with one shared deadline.
exit_grace_seconds = 2.0

_lock = threading.RLock()
_loop: asyncio.AbstractEventLoop | None = None
_pending: set[Future[None]] = set()


def start() -> asyncio.AbstractEventLoop:
    import asyncio

    global _loop
    with _lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="agent-otel-hooks", daemon=True).start()
            _loop = loop
        return _loop


def submit(work: Awaitable[Any], name: str, subject: Subject | None, quiet: bool = False) -> None:
    """Finish `work` in the background; a failure counts as a crash of the hook called `name`."""
    import asyncio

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
        loop = start()
    except RuntimeError:  # No new threads while the interpreter shuts down.
        discard(work)
        raise
    track(asyncio.run_coroutine_threadsafe(contained(), loop))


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
    if not _pending:
        return True
    from concurrent.futures import wait

    return not wait(_pending.copy(), timeout).not_done


def _forget_parent_process() -> None:
    global _lock, _loop, _pending
    _lock, _loop, _pending = threading.RLock(), None, set()


atexit.register(lambda: drain(exit_grace_seconds))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_process)
