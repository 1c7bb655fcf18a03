"""Says so at exit if neither the program nor any process that it started did anything we saw."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from typing import Any, Final

import wrapt

# Names a file that the program's other processes create when they see something.
MARKER: Final = "_AGENT_OTEL_RUN_MARKER"
MESSAGE: Final = (
    "agent-otel: saw no agent run, model call or tool call in this program; "
    "`agent-otel doctor` lists the libraries that it can see"
)


def watch(program_pid: int) -> None:
    """Call in every process."""
    marker, seen = os.environ.get(MARKER, ""), []

    def note_sight() -> None:
        seen.append(True)
        if os.getpid() != program_pid:
            with suppress(OSError):
                os.close(os.open(marker, os.O_CREAT | os.O_EXCL, 0o600))

    def report() -> None:
        if os.getpid() != program_pid:  # A forked child inherits this.
            return
        with suppress(OSError):
            os.unlink(marker)
            seen.append(True)
        if not seen:
            with suppress(Exception):  # The program may have closed the stream.
                sys.stderr.write(f"{MESSAGE}\n")

    def listen(watching: Any) -> None:
        watching.on_first_sight.append(note_sight)

    wrapt.register_post_import_hook(listen, "agent_otel.telemetry.bridge.watching")
    atexit.register(report)
