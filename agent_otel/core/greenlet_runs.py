"""Carries the current run into the greenlets that it spawns, as `threads` does into threads."""

from __future__ import annotations

import contextvars
import sys
from types import FrameType, SimpleNamespace
from typing import Any

from . import context, diagnostics, services


def on_spawn(greenlet: Any) -> None:
    """For `Greenlet.add_spawn_callback`. One that was given a context of its own keeps it."""
    if (op := context.entered()) is None or greenlet.gr_context is not None:
        return
    state = context.handed_on(op)
    if _is_service(greenlet, sys._getframe()):
        state = context.leased(context.Lease(op), state[1])
    own = contextvars.Context()
    own.run(context.swap_in, state)
    greenlet.gr_context = own


def _is_service(greenlet: Any, here: FrameType) -> bool:
    starter = here.f_back
    while starter is not None and starter.f_globals.get("__name__", "").startswith("gevent."):
        starter = starter.f_back
    try:
        # Exit waits for no greenlet. One that a pool starts from its own is no library's, though.
        as_thread: Any = SimpleNamespace(
            _target=greenlet._run,
            _args=greenlet.args,
            _kwargs=greenlet.kwargs,
            daemon=starter is not None,
        )
        return services.is_service_thread(as_thread, starter or here)
    except Exception as error:  # It looks at the app's objects, which must not fail its `spawn`.
        diagnostics.report_crash("threads", error)
        return False
