"""Carries the current run into the greenlets that it spawns, as `threads` does into threads."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

from .. import context, diagnostics
from . import services


def on_spawn(greenlet: Any) -> None:
    """For `Greenlet.add_spawn_callback`."""
    entry = getattr(greenlet, "_run", None)  # Gone if it was killed before its start.
    _carry_run(greenlet, entry, greenlet.args, greenlet.kwargs, sys._getframe())


def spawning_raw(spawn_raw: Callable[..., Any]) -> Callable[..., Any]:
    def spawn_in_run(function: Any, *args: Any, **kwargs: Any) -> Any:
        greenlet = spawn_raw(function, *args, **kwargs)
        _carry_run(greenlet, function, args, kwargs, sys._getframe())
        return greenlet

    return spawn_in_run


def _carry_run(greenlet: Any, entry: Any, args: Any, kwargs: Any, here: FrameType) -> None:
    """One that was given a context of its own keeps it."""
    op = context.entered()
    if (op is None and context.is_empty()) or greenlet.gr_context is not None:
        return
    state = context.handed_on(op)
    if _is_service(entry, args, kwargs, here):
        if op is None:
            return
        state = context.leased(context.Lease(op), state[1])
    own = contextvars.Context()
    own.run(context.swap_in, state)
    greenlet.gr_context = own


def _is_service(entry: Any, args: Any, kwargs: Any, here: FrameType) -> bool:
    starter = here.f_back
    while starter is not None and starter.f_globals.get("__name__", "").startswith("gevent."):
        starter = starter.f_back
    try:
        # Exit waits for no greenlet. One that a pool starts from its own is no library's, though.
        as_thread: Any = SimpleNamespace(
            _target=entry,
            _args=args,
            _kwargs=kwargs,
            daemon=starter is not None,
        )
        return services.is_service_thread(as_thread, starter or here)
    except Exception as error:  # It looks at the app's objects, which must not fail its `spawn`.
        diagnostics.report_crash("threads", error)
        return False
