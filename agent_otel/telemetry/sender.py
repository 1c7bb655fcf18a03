"""One exporter, with its complaints turned into one warning an outage."""

from __future__ import annotations

import importlib
import logging
import math
import re
import threading
import time
from typing import Any

from opentelemetry import context

from agent_otel.core import native
from agent_otel.telemetry import sanitise
from agent_otel.telemetry.destination import Destination

log = logging.getLogger("agent_otel")

_QUIET_SECONDS = 300
_GRPC_LOGGER = "opentelemetry.exporter.otlp.proto.grpc.exporter"
_ROOT_CAUSE = re.compile(r"(?:\[Errno -?\d+\]|remote host:) ([\w ]+)")
_sending = threading.local()


class LossWarning:
    """Shared by all signals, since one outage hits them all."""

    def __init__(self) -> None:
        self._quiet_until = -math.inf
        self._turn = native.RLock()

    def __call__(self, cause: str) -> None:
        if not self._turn.acquire(blocking=False):
            return
        try:
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
                log.warning(
                    "agent-otel is dropping telemetry: %s. The agent is unaffected; "
                    "`agent-otel doctor` finds the cause.",
                    cause,
                )
        finally:
            self._turn.release()


class Sender:
    def __init__(self, destination: Destination, warn: LossWarning) -> None:
        self.destination = destination
        self.warn = warn
        self._exporter = destination.new_exporter()
        # The first request imports these. A child forked meanwhile would inherit their lock, held.
        for module in ("netrc", "encodings.idna"):
            importlib.import_module(module)
        self._inherited: list[Any] = []
        self._complaints: list[str] = []
        self._failing = False

    def send(self, batch: Any) -> bool:
        """Blocks while the exporter retries. True if the receiver took the batch."""
        self._complaints = []
        self._exporter = self._exporter or self.destination.new_exporter()
        delivered = export(self._exporter, batch, self._complaints)
        if not delivered and not self._failing:
            self.warn_undelivered()
        self._failing = not delivered
        return delivered

    def warn_undelivered(self) -> None:
        reason = self._complaints[0] if self._complaints else "no answer in time"
        if root_cause := _ROOT_CAUSE.search(reason):
            reason = root_cause[1]
        to = self.destination
        self.warn(f"{to.signal} did not reach {to} ({to.without_secrets(reason)})")

    def after_fork(self) -> None:
        # The connection is the parent's: neither use it nor let a finaliser close it.
        self._inherited.append(self._exporter)
        self._exporter = None  # until needed, as many children only go on to exec

    def close(self) -> None:
        if self._exporter:
            self._exporter.shutdown()


def export(exporter: Any, batch: Any, complaints: list[str]) -> bool:
    """What the exporter would log goes to `complaints`, and its requests stay out of traces."""
    for name in (type(exporter).__module__, _GRPC_LOGGER):
        if _divert not in (filters := logging.getLogger(name).filters):
            filters.insert(0, _divert)  # ahead of the SDK's, which hides repeats
    _sending.complaints = complaints
    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    try:
        if exporter.export(batch).name == "SUCCESS":
            return True
        complaints.append("the export failed")
    except Exception as error:
        complaints.append(type(error).__name__)
    finally:
        context.detach(token)
        _sending.complaints = None
    return False


def _divert(record: logging.LogRecord) -> bool:
    complaints = getattr(_sending, "complaints", None)
    if complaints is None:
        return True  # the app's own exporter
    if record.levelno >= logging.WARNING:
        complaints.append(sanitise.line(" ".join(record.getMessage().split())))
    return False
