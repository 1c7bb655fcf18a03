"""Reports our own faults and limits: each is logged once, and passed to the listeners."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from .errors import HookError

if TYPE_CHECKING:
    from .node import Subject

crash_listeners: Final[list[Callable[[str, BaseException, Subject | None], None]]] = []
limit_listeners: Final[list[Callable[[str, Subject | None], None]]] = []

# Exception messages are content, and an app may export its logs. Telemetry sets this to its
# redactor when the user has opted in.
reveal: Callable[[str], str] | None = None
# The same redactor whatever that switch says, for content that the user sends elsewhere.
redact: Callable[[str], str] = str

_MAX_REMEMBERED: Final = 1000
_warned: Final[set[object]] = set()


def warn_once(key: object, message: str) -> None:
    if key not in _warned and len(_warned) < _MAX_REMEMBERED:
        _warned.add(key)
        warn(message)


def warn(message: str, *, as_error: bool = False, with_traceback: bool = False) -> None:
    """Logs even if our logger is `disabled`. Its level, filters and handlers still apply.

    `logging.config` by default disables every logger that exists, which nobody means as "do not
    tell me that telemetry is lost".
    """
    with suppress(Exception):
        import logging  # Here, as it would be a quarter of the time it takes to import us.

        logger = logging.getLogger("agent_otel")
        level = logging.ERROR if as_error else logging.WARNING
        if level < logger.getEffectiveLevel() or level <= logger.manager.disable:
            return
        path, line, function, _ = logger.findCaller(stacklevel=2)
        error = sys.exc_info() if with_traceback else None
        record = logger.makeRecord(logger.name, level, path, line, message, (), error, function)
        if not logger.disabled:
            logger.handle(record)
        elif logger.filter(record):
            logger.callHandlers(record)


def forget_warnings() -> None:
    _warned.clear()


def report_crash(hook: str, error: BaseException, subject: Subject | None = None) -> None:
    warn_once(
        (hook, type(error)),
        f"agent-otel: hook {hook!r} crashed: {_describe(error)}. Repeats are counted, not logged.",
    )
    for listener in tuple(crash_listeners):
        with suppress(Exception):
            listener(hook, error, subject)


def report_limit(limit: str, message: str, subject: Subject | None = None) -> None:
    warn_once(limit, f"agent-otel: {message}")
    for listener in tuple(limit_listeners):
        with suppress(Exception):
            listener(limit, subject)


def _describe(error: BaseException) -> str:
    if isinstance(error, HookError):
        return str(error)
    text = type(error).__name__
    if reveal is not None:
        with suppress(Exception):
            text += f"({reveal(str(error))!r})"
    if (frame := error.__traceback__) is not None:
        while frame.tb_next is not None:
            frame = frame.tb_next
        text += f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}"
    return text
