"""Simulated traffic for the dashboards, and incidents that cause each alert's real condition."""

from __future__ import annotations

import itertools
import os
import threading
from contextlib import suppress
from pathlib import Path

import agent_otel as ao
from agent_otel import reference
from agent_otel.cli.support_agent import LABELS, Mix, Ticket
from agent_otel.telemetry.settings import variable

_SERVICE = "agent-otel-demo"
_SECONDS_BETWEEN_RUNS = 1
# The reference agent's script makes two mistakes in every run, so frequent runs would alert.
_REFERENCE_AGENT_EVERY = 300

INCIDENTS = {
    "tool-failures": Mix(tool_fails_every=2),
    "plan-rejections": Mix(plan_rejected_every=1),
    "run-failures": Mix(run_fails_every=2),
    "model-errors": Mix(model_fails_every=1),
    "slow-runs": Mix(slow_every=2),
    "spend": Mix(costly_model=("claude-sonnet-4-5", "anthropic")),
    "unpriced-spend": Mix(costly_model=("in-house-70b", "vllm")),
    "stalled-run": Mix(first_run="hangs"),
    "looping-run": Mix(first_run="loops"),
    "hook-errors": Mix(hook_crashes_every=3),
    "dropped-telemetry": Mix(span_burst_every=5),
}


def _ask_reference_agent() -> None:
    folder = Path(reference.__file__).parent
    reference.ReferenceAgent(folder, read_only=True).run("Where is the critic?")


def run_traffic(incident: str | None, seconds: float | None) -> bool:
    """Starts a run every second, for `seconds` or until interrupted. True if all was exported."""
    if incident is not None and incident not in INCIDENTS:
        raise ao.ConfigError(f"no incident is called {incident!r}: try {', '.join(INCIDENTS)}")
    mix = Mix() if incident is None else INCIDENTS[incident]
    if mix.span_burst_every:
        os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "64"
    telemetry = ao.setup(variable("OTEL_SERVICE_NAME") or _SERVICE, labels=LABELS)

    over = threading.Event()
    if seconds is not None:
        timer = threading.Timer(seconds, over.set)
        timer.daemon = True
        timer.start()
    runs: list[threading.Thread] = []
    with suppress(KeyboardInterrupt):
        for number in itertools.count(1):
            run = threading.Thread(target=Ticket(number, mix, over).handle, daemon=True)
            run.start()
            runs = [*filter(threading.Thread.is_alive, runs), run]
            if number % _REFERENCE_AGENT_EVERY == 1:
                _ask_reference_agent()
            if over.wait(_SECONDS_BETWEEN_RUNS):
                break
    over.set()
    for run in runs:
        run.join()
    return telemetry.flush()
