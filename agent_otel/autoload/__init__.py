"""Attaches to an untouched program, for `agent-otel run` and `opentelemetry-instrument`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, NamespaceLoader, PathFinder
from types import ModuleType

import wrapt

from agent_otel import adapters
from agent_otel.adapters.frameworks import FRAMEWORKS, Framework
from agent_otel.core import diagnostics
from agent_otel.core.errors import ConfigError

# From `agent-otel run` to the program and to the Python processes that it starts.
PROGRAM_PID = "_AGENT_OTEL_RUN_PID"
PROGRAM_NAME = "_AGENT_OTEL_RUN_NAME"

_WORKER_COMMANDS = ("from multiprocessing.spawn", "from multiprocessing.forkserver")


class Instrumentor:
    """The `opentelemetry_instrumentor` entry point."""

    def instrument(self, **_loader_options: object) -> None:
        _set_up_or_warn()
        _attach_on_import()


def start() -> None:
    """Runs as each Python process under `agent-otel run` starts."""
    if os.environ.get(PROGRAM_PID) == str(os.getpid()):
        try:
            _set_up()
        except ConfigError as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            os._exit(2)  # SystemExit, this early, is a fatal error with a traceback
    elif any(argument.startswith(_WORKER_COMMANDS) for argument in sys.orig_argv):
        _set_up_or_warn()
    # Any other process may be a mere tool, and is left alone until it imports a framework.
    _attach_on_import()


def _set_up() -> None:
    from agent_otel.telemetry.setup import setup_provisionally

    setup_provisionally(os.environ.get(PROGRAM_NAME))


def _set_up_or_warn() -> None:
    try:
        _set_up()
    except ConfigError as error:
        diagnostics.warn_once("autoload", f"agent-otel: nothing is recorded: {error}")


def _attach_on_import() -> None:
    if _NamespaceFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _NamespaceFinder)
        for framework in FRAMEWORKS:
            for name in framework.packages if framework.hallmark else [framework.module]:
                wrapt.register_post_import_hook(partial(_attach, framework), name)


def _attach(framework: Framework, module: ModuleType) -> None:
    if not (framework.version() if framework.distribution else framework.is_installed()):
        return  # the app's own module of that name, such as `agents`
    adapter_is_importing_it = (
        f"{adapters.__name__}.{framework.name}" in sys.modules
        and framework.name not in adapters.base.Adapter.loaded
    )
    if adapter_is_importing_it:
        return  # the app is calling instrument() itself
    try:
        _set_up_or_warn()
        adapters.attach_everywhere(framework)
    except Exception as error:  # the app's import statement must not fail
        diagnostics.report_crash(f"{framework.name} adapter", error)


class _NamespaceFinder:
    """wrapt sees only modules that have a loader, which a namespace package (LangGraph) lacks."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(name == framework.module for framework in FRAMEWORKS):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader is None and spec.submodule_search_locations:
            folders = spec.submodule_search_locations
            spec.loader = NamespaceLoader(name, folders, PathFinder.find_spec)
        return spec
