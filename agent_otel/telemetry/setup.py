"""`setup()`, which starts telemetry once for each process."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from agent_otel.core.internal import ConfigError, diagnostics, native, sandbox
from agent_otel.telemetry.export.pipeline import app_meter_provider, resource_variables
from agent_otel.telemetry.handle import Telemetry
from agent_otel.telemetry.process import gevent_compat
from agent_otel.telemetry.process.events import process
from agent_otel.telemetry.runtime import Runtime
from agent_otel.telemetry.settings import SIGTERM_VARIABLE, Prices, Redact, resolve, variable

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

_lock = native.YieldingLock()
_current: Runtime | None = None
# The handle and the arguments of the `setup()` call that started it. None while provisional.
_call: tuple[Telemetry, dict[str, Any]] | None = None


def setup(
    service_name: str | None = None,
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    logger_provider: Any = None,
    prometheus_port: int | None = None,
    prometheus_host: str | None = None,
    registry: CollectorRegistry | None = None,
    capture_content: bool | None = None,
    content_as_json: bool | None = None,
    redact: Redact | None = None,
    prices: Prices | str | os.PathLike[str] | None = None,
    label_cap: int | None = None,
    console: bool | None = None,
    handle_sigterm: bool | None = None,
    capture_errors: bool | None = None,
    labels: Iterable[str] | str | None = None,
) -> Telemetry:
    """Record spans, metrics and logs for every operation, and deliver them until the process ends.

    Providers default to the app's global ones, and where there are none, to an OTLP pipeline set
    by the standard `OTEL_*` variables. `prometheus_port` or `registry` offers metrics by scrape
    instead. Options left out come from the environment; a wrong one raises `ConfigError`.

    A second call returns the same handle, and warns if its arguments differ.
    """
    arguments = {name: value for name, value in locals().items() if value is not None}
    global _call
    with _lock:
        if running() and _call is not None:
            telemetry, earlier = _call
            ignored = [name for name in arguments if arguments[name] != earlier.get(name)]
            if ignored and not sandbox.is_reimporting():
                diagnostics.warn(f"setup() was called before, so it ignores {', '.join(ignored)}")
            return telemetry
        telemetry = Telemetry(_start(arguments))
        _call = telemetry, arguments
        return telemetry


def setup_provisionally(program: str | None) -> None:
    """Sets up for `agent-otel run`. The program may still set providers or call `setup()`."""
    is_named = variable("OTEL_SERVICE_NAME") or "service.name" in resource_variables()
    with _lock:
        if _current is None:
            _start({"service_name": None if is_named else program}, provisional=True)


def running() -> Runtime | None:
    return None if _current is None or _current.is_shut_down else _current


def _start(arguments: dict[str, Any], provisional: bool = False) -> Runtime:
    global _current
    options = dict(arguments)
    objects = {
        name: options.pop(name, None)
        for name in ("tracer_provider", "meter_provider", "logger_provider", "registry")
    }
    settings = resolve(**options)
    scrape_in_code = "prometheus_port" in options or objects["registry"] is not None
    if scrape_in_code and objects["meter_provider"]:
        raise ConfigError(
            "meter_provider cannot be combined with prometheus_port or registry: "
            "metrics go one way or the other, so that nothing counts twice"
        )
    if not scrape_in_code and (objects["meter_provider"] or app_meter_provider()):
        # The standard Prometheus variables are then meant for the app's own meter provider.
        settings = dataclasses.replace(settings, prometheus_port=None)
    if provisional_setup := running():
        provisional_setup.flush(settings.exit_timeout)
        provisional_setup.stop()
        if not settings.handle_sigterm:
            os.environ[SIGTERM_VARIABLE] = "false"  # Spawned workers inherit the choice.
    gevent_compat.expect_late_patch()
    with gevent_compat.forks_without_yielding():
        _current = Runtime(settings, provisional=provisional, **objects)
    process.watch(_current, settings.handle_sigterm)
    gevent_compat.let_idle_greenlets_end()
    return _current


def _renew_lock() -> None:
    global _lock
    _lock = native.YieldingLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
