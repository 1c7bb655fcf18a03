"""`setup()`: telemetry, and with it the requests that providers' SDKs make inside operations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final, ParamSpec, TypeVar

from .adapters import watch_clients
from .telemetry import setup as telemetry

P = ParamSpec("P")
T = TypeVar("T")


def _watching_clients(start: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(start)
    def start_and_watch(*args: P.args, **kwargs: P.kwargs) -> T:
        watch_clients()
        return start(*args, **kwargs)

    return start_and_watch


setup: Final = _watching_clients(telemetry.setup)
