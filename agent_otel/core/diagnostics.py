"""Reports our own faults and limits: each is logged once, and passed to the listeners."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from .errors import HookError

if TYPE_CHECKING:
    from logging import Logger

    from .node import Subject

crash_listeners: Final[list[Callable[[str, BaseException, Subject | None], None]]] = []
limit_listeners: Final[list[Callable[[str, Subject | None], None]]] = []

# Telemetry sets this to its log processor chain. Without it, diagnostics are written directly.
handler: Callable[[Diagnostic], None] | None = None
# Telemetry sets this to the user's redactor, for content that a policy sends elsewhere.
redact: Callable[[str], str] = str

# The standard levels. Importing `logging` for them would add a quarter to our import time.
_INFO, _WARNING, _ERROR = 20, 30, 40
_MAX_REMEMBERED: Final = 1000
_warned: Final[set[object]] = set()


class Diagnostic(NamedTuple):
    """A message that has passed the `agent_otel` logger's level, and is still to be written."""

    level: int
    text: str
    caller: tuple[str, int, str]  # file, line, function
    exc_info: Any
    # An exception of the app's. Its message is content, so `text` has only `{error}` in its place.
    error: BaseException | None

    def message(self, error_text: str | None = None) -> str:
        """`error_text` is the exception's redacted message, if the user has opted in to content."""
        if self.error is None:
            return self.text
        return self.text.replace("{error}", _describe(self.error, error_text))

    def write(self, message: str, extra: dict[str, Any] | None = None) -> None:
        """Logs even if the logger is `disabled`. Its filters and handlers still apply.

        `logging.config` disables every existing logger by default, and that should not hide a
        warning that telemetry is being lost.
        """
        with suppress(Exception):
            logger, (path, line, function) = _logger(), self.caller
            record = logger.makeRecord(
                logger.name, self.level, path, line, message, (), self.exc_info, function, extra
            )
            if not logger.disabled:
                logger.handle(record)
            elif logger.filter(record):
                logger.callHandlers(record)


def inform(message: str) -> None:
    _log(_INFO, message)


def warn(message: str, *, as_error: bool = False, with_traceback: bool = False) -> None:
    _log(_ERROR if as_error else _WARNING, message, sys.exc_info() if with_traceback else None)


def warn_once(key: object, message: str) -> None:
    if _is_first(key):
        _log(_WARNING, message)


def forget_warnings() -> None:
    _warned.clear()


def report_crash(hook: str, error: BaseException, subject: Subject | None = None) -> None:
    if _is_first((hook, type(error))):
        text = f"agent-otel: hook {hook!r} crashed: {{error}}. Repeats are counted, not logged."
        if isinstance(error, HookError):  # Our own text, which holds no content.
            _log(_WARNING, text.replace("{error}", str(error)))
        else:
            _log(_WARNING, text, error=error)
    for listener in tuple(crash_listeners):
        with suppress(Exception):
            listener(hook, error, subject)


def report_limit(limit: str, message: str, subject: Subject | None = None) -> None:
    warn_once(limit, f"agent-otel: {message}")
    for listener in tuple(limit_listeners):
        with suppress(Exception):
            listener(limit, subject)


def _is_first(key: object) -> bool:
    if key in _warned or len(_warned) >= _MAX_REMEMBERED:
        return False
    _warned.add(key)
    return True


def _logger() -> Logger:
    import logging

    return logging.getLogger("agent_otel")


def _log(level: int, text: str, exc_info: Any = None, error: BaseException | None = None) -> None:
    with suppress(Exception):
        logger = _logger()
        if level < logger.getEffectiveLevel() or level <= logger.manager.disable:
            return
        diagnostic = Diagnostic(level, text, logger.findCaller(stacklevel=3)[:3], exc_info, error)
        if (handle := handler) is not None:
            with suppress(Exception):  # A fault in the chain must not lose the warning.
                handle(diagnostic)
                return
        diagnostic.write(diagnostic.message())


def _describe(error: BaseException, error_text: str | None) -> str:
    text = type(error).__name__
    if error_text is not None:
        text += f"({error_text!r})"
    if (frame := error.__traceback__) is not None:
        while frame.tb_next is not None:
            frame = frame.tb_next
        text += f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}"
    return text
