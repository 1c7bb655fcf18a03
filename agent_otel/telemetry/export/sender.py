"""Sends one signal's export requests, with retries and rate-limited warnings about outages."""

from __future__ import annotations

import dataclasses
import math
import time

from opentelemetry import context

from agent_otel.core.internal import ConfigError, backoff, diagnostics, native
from agent_otel.telemetry import sdk_compat
from agent_otel.telemetry.export.destination import GRPC, Destination
from agent_otel.telemetry.export.otlp import NO_ANSWER, Messages, Options, Reply, Transport
from agent_otel.telemetry.native_queue import Empty, SimpleQueue
from agent_otel.telemetry.privacy import sanitise

_QUIET_SECONDS = 300
# A shorter outage, such as a Collector's restart, is not logged.
_WARN_AFTER_SECONDS = 10
_MAX_CAUSE = 500


class Warnings:
    """Rate-limits outage warnings. All signals share one, since an outage affects them all."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}
        self._lock = native.RLock()

    def dropping(self, cause: str) -> None:
        self._warn("is dropping telemetry", cause)

    def holding(self, cause: str) -> None:
        self._warn("is holding telemetry, and will try again", cause)

    def _warn(self, trouble: str, cause: str) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            if time.monotonic() >= self._quiet_until.get(trouble, -math.inf):
                self._quiet_until[trouble] = time.monotonic() + _QUIET_SECONDS
                diagnostics.warn(
                    f"agent-otel {trouble}: {cause}. The agent is unaffected; "
                    "`agent-otel doctor` finds the cause."
                )
        finally:
            self._lock.release()


class Connection:
    def __init__(self, destination: Destination, timeout: float | None = None) -> None:
        self._destination = destination
        self.messages = Messages(destination.signal)
        self._options = Options(destination.signal, timeout)
        self._transport: Transport | None = self._new_transport()
        self._inherited: list[Transport | None] = []

    def send(self, body: bytes) -> Reply:
        """Makes one untraced attempt. The reply's cause has no secrets and is safe to log."""
        token = context.attach(sdk_compat.uninstrumented_context())
        try:
            self._transport = self._transport or self._new_transport()
            reply = self._transport.send(body)
        except Exception as error:
            reply = Reply("refused", type(error).__name__)
        finally:
            context.detach(token)
        if not reply.cause:
            return reply
        cause = " ".join(self._destination.without_secrets(reply.cause).split())
        return dataclasses.replace(reply, cause=sanitise.line(cause[:_MAX_CAUSE]))

    def after_fork(self) -> None:
        # The connection is the parent's. Keep a reference, so that no finaliser closes it.
        self._inherited.append(self._transport)
        self._transport = None  # Reconnect only when needed, as many children only call exec.

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def _new_transport(self) -> Transport:
        to = self._destination
        try:
            if to.protocol == GRPC:
                from agent_otel.telemetry.export.otlp_grpc import GrpcTransport

                return GrpcTransport(to.url, self.messages, self._options)
            from agent_otel.telemetry.export.otlp_http import HttpTransport

            return HttpTransport(to.url, self.messages, self._options)
        except Exception as error:
            raise ConfigError(f"cannot export {to.signal} to {to}: {error}") from None


class Sender:
    """Sends with back-off. Only the export thread may call `send` and `wait_to_retry`."""

    def __init__(self, destination: Destination, warnings: Warnings) -> None:
        self.destination = destination
        self.warnings = warnings
        self.connection = Connection(destination)
        self._gave_up = False
        self._reset()

    def _reset(self) -> None:
        self._reply = Reply("accepted")
        self._failures = 0
        self._trying_since = math.inf
        self._interruptions: SimpleQueue[None] = SimpleQueue()

    def send(self, body: bytes) -> Reply:
        while not self._interruptions.empty():
            self._interruptions.get()
        self._trying_since = min(self._trying_since, time.monotonic())
        reply = self._reply = self.connection.send(body)
        if self._gave_up:
            return reply
        if reply.is_retryable:
            self._failures += 1
            if time.monotonic() - self._trying_since >= _WARN_AFTER_SECONDS:
                self.warnings.holding(self._trouble())
            return reply
        self._failures, self._trying_since = 0, math.inf
        if reply.kind != "accepted":
            self.warn_undelivered()
        elif reply.cause:
            to = self.destination
            diagnostics.warn_once(to, f"agent-otel: {to} took {to.signal}, but says: {reply.cause}")
        return reply

    def wait_to_retry(self) -> bool:
        """Waits out the back-off, and returns False after `give_up`.

        `retry_now` ends our own back-off early, but not the receiver's `Retry-After`.
        """
        now = time.monotonic()
        allowed_at = now + backoff.bounded(self._reply.retry_after)
        due_at = allowed_at + backoff.pause(1 if allowed_at > now else self._failures)
        while not self._gave_up and (left := due_at - time.monotonic()) > 0:
            try:
                self._interruptions.get(timeout=left)
            except Empty:
                break
            due_at, self._failures = allowed_at, 0
        return not self._gave_up

    def retry_now(self) -> None:
        """Ends the current back-off. Safe in a signal handler."""
        if self._interruptions.empty():
            self._interruptions.put(None)

    def give_up(self) -> None:
        self._gave_up = True
        self._interruptions.put(None)

    def warn_undelivered(self) -> None:
        self.warnings.dropping(self._trouble())

    def after_fork(self) -> None:
        self._reset()
        self.connection.after_fork()

    def _trouble(self) -> str:
        to, reply = self.destination, self._reply
        cause = NO_ANSWER if reply.kind == "accepted" else reply.cause
        return f"{to.signal} did not reach {to} ({cause})"
