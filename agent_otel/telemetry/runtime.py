"""The running telemetry of one `setup()` call: its parts, and one deadline for flushing them."""

from __future__ import annotations

import math
import threading
import time
from concurrent.futures import Future
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from agent_otel.core import internal
from agent_otel.core.internal import (
    ConfigError,
    Hooks,
    Operation,
    Run,
    Score,
    background,
    hooks,
    is_score,
    native,
    outcomes,
    phases,
)
from agent_otel.telemetry.bridge import recording
from agent_otel.telemetry.export.destination import SIGNALS
from agent_otel.telemetry.export.pipeline import Pipeline
from agent_otel.telemetry.export.scrape import Scrape
from agent_otel.telemetry.export.worker import AppWorker, Worker
from agent_otel.telemetry.foreign import cleaning
from agent_otel.telemetry.hooks import TelemetryHooks
from agent_otel.telemetry.process.events import process
from agent_otel.telemetry.settings import Settings

_OUTERMOST = 1e12  # A hook priority outside those of `TelemetryHooks`.
_LONGEST_STALL_CHECK = 2  # Seconds between checks.


class Runtime:
    """Connects the hooks to the pipeline, and handles flush, shutdown, exit, SIGTERM and fork."""

    def __init__(
        self,
        settings: Settings,
        *,
        tracer_provider: Any = None,
        meter_provider: Any = None,
        logger_provider: Any = None,
        registry: Any = None,
        provisional: bool = False,
    ) -> None:
        """If `provisional`, the app may still set a tracer provider until its first operation."""
        self.exit_timeout = settings.exit_timeout
        self._exit_time_spent = 0.0
        self._stopping = False
        self.is_shut_down = False
        self._closing_outcome = outcomes.ABANDONED
        self._claiming = native.RLock()
        self._hooks = Hooks()
        self._hooks.on_end(Run, priority=-_OUTERMOST)(self._send_at_once_if_stopping)
        self._scrape = None
        if settings.prometheus_port or registry is not None:
            self._scrape = Scrape(settings, registry)
            self._hooks.on_start(Operation)(self._scrape.note_operation)
        try:
            self._pipeline = Pipeline(
                service_name=settings.service_name,
                tracer_provider=tracer_provider,
                meter_provider=meter_provider,
                logger_provider=logger_provider,
                metrics_by_scrape=self._scrape is not None,
                follow_global_tracer_provider=provisional,
                clean_foreign_span=self._clean_foreign_span,
                count_dropped=self._count_dropped,
            )
            self.telemetry_hooks = TelemetryHooks(
                tracer_provider=self._pipeline.tracer_provider,
                meter_provider=self._pipeline.meter_provider,
                view=self._pipeline.metric_view,
                registry=self._scrape.registry if self._scrape else None,
                logger_provider=self._pipeline.logger_provider,
                capture_content=settings.capture_content,
                content_refused=settings.content_refused,
                content_as_json=settings.content_as_json,
                redact=settings.redact,
                prices=settings.prices,
                label_cap=settings.label_cap,
                capture_errors=settings.capture_errors,
                labels=settings.labels,
                stall_seconds=settings.stall_seconds,
                environment=self._pipeline.environment if self._scrape else None,
            )
            self.telemetry_hooks.install()
        except BaseException:
            if self._scrape:
                self._scrape.close()
            raise
        if settings.console:
            from agent_otel.telemetry.signals.waterfall import console_hooks

            self._hooks.add(console_hooks())
        if provisional:
            self._hooks.on_start(Operation, priority=_OUTERMOST)(self._claim_tracing)
            self._hooks.on_event(where=is_score, priority=_OUTERMOST)(self._claim_tracing)
            self._pipeline.proxy_global_tracer_provider()
        else:
            self._pipeline.claim_global_tracer_provider()
        self._pipeline.start()
        # Ending operations runs the user's watchers, which may block, so it has its own thread.
        self._closer = AppWorker("close", self._close_open_operations)
        interval = min(settings.stall_seconds / 4, _LONGEST_STALL_CHECK)
        self._stall_checker = Worker("stalls", self._report_stalls, interval)
        internal.pin(hooks, self._hooks)

    def flush(self, timeout: float | None) -> bool:
        return not self.is_shut_down and self._deliver(_Deadline(timeout))

    def shutdown(self, timeout: float | None) -> bool:
        deadline = _Deadline(self.exit_timeout if timeout is None else timeout)
        try:
            return self._finish(deadline, outcomes.ABANDONED)
        finally:
            if process.listener is self:  # Nothing is left to flush on SIGTERM.
                process.sigterm.set_listener(None)

    def on_exit(self, outcome: str) -> None:
        background.exit_grace_seconds = 0  # Our deadline covers async hooks too.
        self._finish(_Deadline(self.exit_timeout - self._exit_time_spent), outcome)

    def on_terminate(self) -> None:
        self.on_exit(outcomes.CANCELLED)

    def on_stop_request(self, yielding: bool = True) -> None:
        """Flushes on a SIGTERM that the app handles, as the app may then exit without warning."""
        if self.is_shut_down:
            return
        self._stopping = True
        allowed = self.exit_timeout / 2
        deadline = _Deadline(allowed)
        self._send(deadline, yielding=yielding)
        self._exit_time_spent = 0 if deadline.left() else allowed

    def after_fork(self) -> None:
        if self.is_shut_down:
            return
        self._exit_time_spent = 0
        self._claiming = native.RLock()
        self.telemetry_hooks.after_fork()
        if self._scrape:
            self._scrape.after_fork()
        self._pipeline.after_fork()
        self._closer.start()
        self._stall_checker.start()
        self._hooks.on_start(Operation)(self._watch_sigterm_again)

    def _watch_sigterm_again(self, _operation: Operation) -> None:
        if process.sigterm.watch():
            self._hooks.remove(self._watch_sigterm_again)

    def _send_at_once_if_stopping(self, _run: Run) -> None:
        if self._stopping:
            self._pipeline.flush(*SIGNALS)

    def _finish(self, deadline: _Deadline, outcome: str) -> bool:
        if self.is_shut_down:
            return False
        self.is_shut_down = True
        self._closing_outcome = outcome
        try:
            closed = native.wait([self._closer.request()], deadline.left(1 / 2))
            return self._deliver(deadline, last=True) and closed
        finally:
            self.stop()

    def stop(self) -> None:
        self.is_shut_down = True
        hooks.remove(self._hooks)
        self._closer.stop()
        self._stall_checker.stop()
        self._pipeline.close()
        self.telemetry_hooks.uninstall()
        if self._scrape:
            self._scrape.close()

    def _deliver(self, deadline: _Deadline, last: bool = False) -> bool:
        background.drain(deadline.left(1 / 3))  # First, as async hooks may record more.
        sent = self._send(deadline, last)
        return background.drain(deadline.left()) and sent

    def _send(self, deadline: _Deadline, last: bool = False, yielding: bool = True) -> bool:
        answers = self._pipeline.flush("traces", "logs")
        # Metrics go last, so that they include the count of dropped spans and log records.
        native.wait(answers, deadline.left(1 / 2), yielding)
        answers |= self._pipeline.flush("metrics")
        native.wait(answers, deadline.left(), yielding)
        for answer, sender in answers.items():
            if last and sender and not answer.done():
                sender.warn_undelivered()
        return all(map(_succeeded, answers))

    def _close_open_operations(self) -> bool:
        phases.close_all(self._closing_outcome)
        recording.close_all(self._closing_outcome)
        return True

    def _report_stalls(self) -> bool:
        if self.telemetry_hooks.report_stalls():
            self._pipeline.hurry_traces()
        return True

    def _claim_tracing(self, _subject: Operation | Score) -> None:
        with self._claiming:
            if self._hooks.has(self._claim_tracing):
                self._pipeline.claim_global_tracer_provider()
            while self._hooks.has(self._claim_tracing):
                self._hooks.remove(self._claim_tracing)

    def _count_dropped(self, signal: str, count: int) -> None:
        self.telemetry_hooks.count_dropped(signal, count)

    def _clean_foreign_span(self, span: ReadableSpan) -> ReadableSpan:
        return cleaning.cleaned(span, self.telemetry_hooks.content.for_one_operation())


class _Deadline:
    def __init__(self, timeout: float | None) -> None:
        seconds = math.inf if timeout is None else timeout
        if not isinstance(seconds, int | float) or math.isnan(seconds):
            raise ConfigError(f"timeout must be a number of seconds, not {timeout!r}")
        self._at = time.monotonic() + min(seconds, threading.TIMEOUT_MAX / 2)

    def left(self, share: float = 1) -> float:
        return max(self._at - time.monotonic(), 0) * share


def _succeeded(answer: Future[bool]) -> bool:
    return answer.done() and answer.result()
