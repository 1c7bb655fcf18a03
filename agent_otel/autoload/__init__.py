"""Attaches to an untouched program, for `agent-otel run` and `opentelemetry-instrument`."""

from __future__ import annotations

import os
import sys
from functools import cache, partial

from agent_otel import adapters
from agent_otel.adapters.frameworks import BrokenEntryPoint, all_frameworks
from agent_otel.adapters.importing import on_import
from agent_otel.core.internal import ConfigError, diagnostics
from agent_otel.kit import Adapter, Framework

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
            adapters.skipping.from_environment()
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


@cache
def _attach_on_import() -> None:
    try:
        skipped = adapters.skipping.from_environment()
    except ConfigError as error:
        diagnostics.warn_once("skip", f"agent-otel: nothing is skipped: {error}")
        skipped = set()
    for framework in all_frameworks():
        if framework in skipped:
            continue
        if isinstance(framework, BrokenEntryPoint):  # There is no import to wait for.
            adapters.attach_everywhere([framework])
        else:
            on_import(framework, partial(_attach, framework))


def _attach(framework: Framework) -> None:
    if not (framework.version() if framework.distribution else framework.is_installed()):
        return  # the app's own module of that name, such as `agents`
    adapter_is_importing_it = (
        framework.adapter in sys.modules and framework.name not in Adapter.loaded
    )
    if adapter_is_importing_it:
        return  # the app is calling instrument() itself
    try:
        adapters.watch_clients()
        _set_up_or_warn()
    except Exception as error:  # telemetry must not fail the app's import statement
        diagnostics.report_crash(f"{framework.name} adapter", error)
    adapters.attach_everywhere([framework])  # raises only if a guard would be lost
