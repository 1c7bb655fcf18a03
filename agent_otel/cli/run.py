"""`agent-otel run`: trace a program without editing it."""

from __future__ import annotations

import os
import sys
import tempfile
import uuid
from pathlib import Path

import click

from .. import autoload
from ..autoload import silence
from ..core.internal import ConfigError

_BOOT_FOLDER = Path(autoload.__file__).with_name("boot")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--console", is_flag=True, help="Print each run as a waterfall, on standard error.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as in `python -m`.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(console: bool, is_module: bool, program: str, arguments: tuple[str, ...]) -> None:
    """Run a Python program, and trace every supported framework that it imports.

    Everything after PROGRAM is passed on to it. Settings come from the environment.
    """
    if not is_module and not os.path.exists(program):
        raise ConfigError(
            f"no such file: {program!r}. Give a script (agent-otel run app.py) or a module "
            "(agent-otel run -m uvicorn app:app)"
        )
    search_path = [str(_BOOT_FOLDER), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        autoload.PROGRAM_PID: str(os.getpid()),
        autoload.PROGRAM_NAME: program if is_module else Path(program).resolve().stem,
        silence.MARKER: os.path.join(tempfile.gettempdir(), f"agent-otel-{uuid.uuid4().hex}"),
    }
    if console:
        environment["AGENT_OTEL_CONSOLE"] = "true"
    # exec keeps the process, so streams, signals and the exit status need no forwarding.
    command = [sys.executable, "-m" if is_module else "--", program, *arguments]
    os.execve(sys.executable, command, environment)
