"""Keeps urllib3 and the OpenTelemetry SDK, which we import, from breaking a gevent app."""

from __future__ import annotations

import concurrent.futures
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import wrapt

from agent_otel.core.internal import greenlets


@cache
def expect_late_patch() -> None:
    """gevent may patch the process after `setup()`, as in gunicorn's preloaded workers."""
    wrapt.register_post_import_hook(_subscribe, "gevent.events")


def _subscribe(events: Any) -> None:
    def on_event(event: Any) -> None:
        if isinstance(event, events.GeventWillPatchModuleEvent) and event.module_name == "ssl":
            _replace_in_urllib3(event.target.SSLContext, event.source.SSLContext)
        elif isinstance(event, events.GeventWillPatchAllEvent):
            # Reading these settings imports the modules that a hub needs. After patching, imports
            # take gevent's locks, and two threads that each create their first hub would deadlock.
            config = sys.modules["gevent"].config
            _ = config.loop, config.format_context

    events.subscribers.append(on_event)


def _replace_in_urllib3(original: type, patched: type) -> None:
    """Updates urllib3's `SSLContext`. After patching, the original class recurses without end."""
    for name, module in list(sys.modules.items()):
        if (
            name.startswith("urllib3.")
            and getattr(module, "__dict__", {}).get("SSLContext") is original
        ):
            vars(module)["SSLContext"] = patched


def let_idle_greenlets_end() -> None:
    """Yields, so that idle greenlets of SDK 1.45 end and cannot swallow a later `SystemExit`."""
    if greenlets.can_yield():
        greenlets.sleep(0.001)


@contextmanager
def forks_without_yielding() -> Iterator[None]:
    """Makes the fork handlers of SDK providers that are built in this block run inline.

    Those handlers wait for a thread pool. Under gevent the app's greenlets would run during the
    wait, and so repeat their work in each child, even one that `subprocess` starts.
    """
    set_aside: list[Any] = []

    def replace_pool() -> None:
        if greenlets.is_patched():
            set_aside.append(concurrent.futures.ThreadPoolExecutor)
            vars(concurrent.futures)["ThreadPoolExecutor"] = _InlineExecutor

    def put_pool_back() -> None:
        if set_aside:
            vars(concurrent.futures)["ThreadPoolExecutor"] = set_aside.pop()

    _after_fork(replace_pool)
    try:
        yield
    finally:
        _after_fork(put_pool_back)


def _after_fork(handler: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=handler)


class _InlineExecutor(concurrent.futures.Executor):
    def __init__(self, *_arguments: object, **_options: object) -> None:
        pass

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            result.set_result(fn(*args, **kwargs))
        except Exception as error:
            result.set_exception(error)
        return result
