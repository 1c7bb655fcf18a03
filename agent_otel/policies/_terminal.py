"""Asks the person at the terminal."""

from __future__ import annotations

import os
import select
import sys
import threading
from typing import Final

from ..core.internal import Operation, Plan, Reject, diagnostics, printable

_MAX_LINE: Final = 2000
_POLL_SECONDS: Final = 0.05

_one_question: Final = threading.Lock()
_last_unanswered = False


def ask_terminal(op: Operation, withdrawn: threading.Event) -> str:
    """The line typed in answer, or "" if the question is withdrawn first."""
    global _last_unanswered
    if sys.stdin is None or sys.stdin.closed or not sys.stdin.isatty():
        diagnostics.warn_once(
            "no terminal",
            "agent-otel: approval has no terminal to ask on, so it says no; pass ask=",
        )
        raise Reject("there is no terminal to ask for approval on")
    import termios

    keyboard = sys.stdin.fileno()
    with _one_question:
        if _last_unanswered:
            # A late yes to the last question must not approve this one.
            termios.tcflush(keyboard, termios.TCIFLUSH)
        _last_unanswered = True
        print(_question(op), end="", file=sys.stderr, flush=True)
        # Polling, because a read left blocked would steal the app's next line of input.
        while not withdrawn.is_set():
            if select.select([keyboard], [], [], _POLL_SECONDS)[0] and not withdrawn.is_set():
                _last_unanswered = False
                return os.read(keyboard, 1024).decode(errors="replace")
        print("(no answer)", file=sys.stderr, flush=True)
        return ""


def _question(op: Operation) -> str:
    who = "The agent" if op.run is None else f"Agent {op.run.name}"
    if isinstance(op, Plan):
        lines = [f"{who} proposes this plan:"]
        lines += [f"  {number}. {step}" for number, step in enumerate(op.steps or [op.text], 1)]
    else:
        lines = [f"{who} wants to run {op.name}:"]
        lines += [f"  {key} = {value!r}" for key, value in getattr(op, "args", {}).items()]
    return "".join(f"\n{printable(line, limit=_MAX_LINE)}" for line in lines) + "\nApprove? [y/N] "
