"""Attaches to an untouched program, for `agent-otel run` and `opentelemetry-instrument`."""

from __future__ import annotations

import os
import sys
from functools import cache, partial

import wrapt

from agent_otel import adapters
from agent_otel.adapters import libraries
from agent_otel.adapters.frameworks import BrokenEntryPoint, all_frameworks
from agent_otel.adapters.importing import on_import
from agent_otel.autoload import silence
from agent_otel.core.internal import ConfigError, diagnostics
from agent_otel.kit import Adapter, Framework, other_spans, requests

# From `agent-otel run` to the program and to the Python processes that it starts.
PROGRAM_PID = "_AGENT_OTEL_RUN_PID"
PROGRAM_NAME = "_AGENT_OTEL_RUN_NAME"

_WORKER_COMMANDS = ("from multiprocessing.spawn", "from multiprocessing.forkserver")
# Tools such as the AWS CLI import these for work that has nothing to do with models.
_GENERAL_PACKAGES = {"boto3", "botocore"}


class Instrumentor:
    """The `opentelemetry_instrumentor` entry point."""

    def instrument(self, **_loader_options: object) -> None:
        _set_up_or_warn()
        _attach_on_import()


def start() -> None:
    """Runs as each Python process under `agent-otel run` starts."""
    program_pid = os.environ.get(PROGRAM_PID, "")
    if program_pid.isdecimal():
        silence.watch(int(program_pid))
    if program_pid == str(os.getpid()):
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


def _set_up_contained() -> None:
    """For a set-up in the middle of the app's own work, which it must not fail."""
    try:
        _set_up_or_warn()
    except Exception as error:
        diagnostics.report_crash("telemetry", error)


@cache
def _attach_on_import() -> None:
    try:
        skipped = adapters.skipping.from_environment()
    except ConfigError as error:
        diagnostics.warn_once("skip", f"agent-otel: nothing is skipped: {error}")
        skipped = set()
    if adapters.skipping.OTHER_SPANS not in skipped:
        other_spans.are_watched = True
        for module in libraries.SPAN_MODULES:
            wrapt.register_post_import_hook(lambda module: _set_up_contained(), module)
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
    except Exception as error:  # telemetry must not fail the app's import statement
        diagnostics.report_crash(f"{framework.name} adapter", error)
    if _GENERAL_PACKAGES.isdisjoint(package.partition(".")[0] for package in framework.packages):
        _set_up_contained()
    else:
        requests.before_first_request.append(_set_up_contained)
    adapters.attach_everywhere([framework])  # raises only if a guard would be lost
