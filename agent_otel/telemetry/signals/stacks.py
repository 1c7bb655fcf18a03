"""Formats stacks as files, lines and functions. Values, messages and source can hold content."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Iterable, Iterator
from itertools import islice
from traceback import walk_tb
from types import FrameType
from typing import Final, NamedTuple

from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.json_text import Cleared

MAX_FRAMES: Final = 50
_MAX_CAUSES: Final = 5

_PACKAGE: Final = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Our wrappers would be most of a stack.
_OURS: Final = tuple(
    os.path.join(_PACKAGE, part, "") for part in ("adapters", "clients", "core", "kit", "telemetry")
)
_STANDARD: Final = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen ")


class Line(NamedTuple):
    path: str
    number: int
    function: str


def lines_of(frames: Iterable[tuple[FrameType, int]]) -> list[Line]:
    lines = [Line(f.f_code.co_filename, number or 0, f.f_code.co_name) for f, number in frames]
    return [line for line in lines if not line.path.startswith(_OURS)] or lines


def apps_own(lines: list[Line]) -> Line | None:
    """The innermost line outside the libraries; else outside the standard library."""
    installed = None
    for line in reversed(lines):
        if "site-packages" in line.path or "dist-packages" in line.path:
            installed = installed or line
        elif not line.path.startswith(_STANDARD):
            return line
    return installed


def of_stacks(stacks: Iterable[tuple[str, list[Line]]]) -> str:
    return _text(text for heading, lines in stacks for text in _formatted(heading, lines))


def of_exception(error: BaseException) -> str:
    """As Python prints it, causes first. Empty if nothing was raised."""
    parts: list[str] = []
    for each in reversed(list(islice(_with_causes(error), _MAX_CAUSES))):
        if each.__traceback__ is not None:
            parts += ["", "That led to:", ""] if parts else []
            parts += _formatted("Traceback", lines_of(walk_tb(each.__traceback__)))
            parts.append(sanitise.name(type(each).__name__))
    return _text(parts)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _formatted(heading: str, lines: list[Line]) -> Iterator[str]:
    yield f"{heading} (most recent call last):"
    for path, number, function in lines[-MAX_FRAMES:]:
        yield f'  File "{sanitise.name(_short(path))}", line {number}, in {sanitise.name(function)}'


def _short(path: str) -> str:
    """A library's file without where it is installed, which makes each line wrap in Jaeger."""
    for prefix in (f"site-packages{os.sep}", f"dist-packages{os.sep}", _STANDARD[0]):
        if prefix in path:
            return os.path.join("...", path.rpartition(prefix)[2])
    return path


def _text(lines: Iterable[str]) -> str:
    return Cleared("\n".join(lines)[-sanitise.MAX_TEXT :])
