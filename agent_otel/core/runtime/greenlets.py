"""Detects gevent, which an app may patch in at any time. It is never imported here first.

Under gevent the app's threads are greenlets on one OS thread, and its sockets and queues work only
there. So the app's code is run in greenlets, and nothing may block that thread. Our own work stays
on OS threads: see `native`.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from typing import Any, Final

_NAME: Final = "agent-otel"


def is_patched() -> bool:
    patched = getattr(sys.modules.get("gevent.monkey"), "is_module_patched", None)
    return patched is not None and (patched("threading") or patched("socket"))


def original(module: str, name: str) -> Any:
    """A function of the standard library as it is without gevent."""
    if get_original := getattr(sys.modules.get("gevent.monkey"), "get_original", None):
        return get_original(module, name)
    return getattr(__import__(module), name)


def are_running_here() -> bool:
    """Whether this is the OS thread of the app's greenlets."""
    return is_patched() and bool(sys.modules["gevent"].get_hub().main_hub)


def in_hub() -> bool:
    """Signal handlers and finalisers may run in gevent's scheduler, where nothing can wait."""
    if not is_patched():
        return False
    gevent = sys.modules["gevent"]
    return gevent.getcurrent() is gevent.get_hub()


def can_yield() -> bool:
    return is_patched() and not in_hub()


def spawn(job: Callable[[], object]) -> Any:
    """Start a greenlet that belongs to no run."""
    greenlet = contextvars.Context().run(sys.modules["gevent"].spawn, job)
    greenlet.name = _NAME
    return greenlet


def in_one_of_ours() -> bool:
    return is_patched() and getattr(sys.modules["gevent"].getcurrent(), "name", None) == _NAME


def spawn_from_signal_handler(job: Callable[[], object]) -> None:
    """The hub may be about to sleep, and only this kind of callback wakes it."""
    sys.modules["gevent"].get_hub().loop.run_callback_threadsafe(spawn, job)


def sleep(seconds: float) -> None:
    sys.modules["gevent"].sleep(seconds)
