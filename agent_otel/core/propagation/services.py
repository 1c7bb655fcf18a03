"""Classifies a thread as a service, which serves many runs, or as one run's own work.

Both may outlive the run that starts them. The run's own work must stay under its guards, and a
service must not put later runs under them.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import os
import threading
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, Final

from .queues import is_followed

_STANDARD_LIBRARY: Final = os.path.join(os.path.dirname(os.__file__), "")
_OUR_PACKAGE: Final = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "")

_app_packages: Final[set[str]] = set()


def is_service_thread(thread: threading.Thread, starter: FrameType) -> bool:
    """Whether it is a server, a library's daemon, or reads a queue whose jobs we cannot follow."""
    if type(thread).__module__.startswith("anyio."):
        return True  # Its workers are no daemons in some releases. Each job brings its own context.
    entry: Any = getattr(thread, "_target", None)
    args, keywords = getattr(thread, "_args", ()), getattr(thread, "_kwargs", {})
    if entry is None:
        entry, args, keywords = type(thread).run, (thread,), {}
    while isinstance(entry, functools.partial):
        entry, args, keywords = entry.func, (*entry.args, *args), {**entry.keywords, **keywords}
    if inspect.ismethod(entry):
        entry, args = entry.__func__, (entry.__self__, *args)
    entry = inspect.unwrap(entry)
    if not inspect.isfunction(entry):  # Such as `Context.run`, which brings its own context.
        return thread.daemon and _is_library(starter.f_code)
    if entry.__name__ in ("run_forever", "serve_forever"):
        return True
    is_a_librarys = _is_library(starter.f_code) and _is_library(entry.__code__)
    if is_a_librarys and (thread.daemon or _is_standard(starter.f_code)):
        return True
    return _reads_a_queue(entry, args, keywords)


def note_app(caller: FrameType | None) -> None:
    """The code that calls us is the app's, even if it is installed as a package."""
    while caller is not None and caller.f_code.co_filename.startswith(_OUR_PACKAGE):
        caller = caller.f_back
    if caller is not None and (package := _installed_package(caller.f_code)):
        _app_packages.add(package)


def _installed_package(code: CodeType) -> str:
    return code.co_filename.partition(f"-packages{os.sep}")[2].partition(os.sep)[0]


def _is_library(code: CodeType) -> bool:
    if package := _installed_package(code):
        return package not in _app_packages
    return code.co_filename.startswith((_STANDARD_LIBRARY, _OUR_PACKAGE))


def _is_standard(code: CodeType) -> bool:
    return code.co_filename.startswith(_STANDARD_LIBRARY) and not _installed_package(code)


def _reads_a_queue(function: Any, args: Any, keywords: Mapping[str, Any]) -> bool:
    code = function.__code__
    if not (sources := _sources(code)):
        return False
    variables = {**dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)), **keywords}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            variables[name] = cell.cell_contents
    return _any_is_queue(sources, ChainMap(variables, function.__globals__))


@functools.lru_cache(maxsize=1024)
def _sources(code: CodeType) -> frozenset[str]:
    """Each `x` of an `x.get` or `self.x.get` in this code.

    Read from the code, since the queues written in C cannot be watched.
    """
    if "get" not in code.co_names and "get_nowait" not in code.co_names:
        return frozenset()
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    loaded = (
        first.argval
        for first, second in itertools.pairwise(steps)
        if second.opname in ("LOAD_ATTR", "LOAD_METHOD") and second.argval in ("get", "get_nowait")
    )
    # Python 3.13 loads two variables in one instruction.
    names = (name[-1] if isinstance(name, tuple) else name for name in loaded)
    return frozenset(name for name in names if isinstance(name, str))


def _any_is_queue(names: frozenset[str], variables: Mapping[str, Any]) -> bool:
    owner = variables.get("self")
    kinds = {
        type(value)
        for name in names
        for value in (variables.get(name), inspect.getattr_static(owner, name, None))
    }
    return any(kind.__name__.endswith("Queue") and not is_followed(kind) for kind in kinds)
