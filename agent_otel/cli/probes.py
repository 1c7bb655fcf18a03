"""The doctor's probes: sent through the real exporters, then looked up in the back ends."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ..core.internal import ConfigError
from ..telemetry.export.destination import Destination, masked
from ..telemetry.export.pipeline import logs_api, process_resource
from ..telemetry.sdk_compat import import_logs_module
from .checks import Finding
from .diagnosis import TIMEOUT, check_delivery

# A separate service name keeps probes out of the agents' dashboards and alerts.
SERVICE = "agent-otel-doctor"


class Probe:
    """One span, one metric and one log record, all marked with the span's trace id."""

    def __init__(self) -> None:
        self._resource = process_resource({"service.name": SERVICE})
        self._delivered: set[str] = set()
        tracers = TracerProvider(ALWAYS_ON, self._resource, shutdown_on_exit=False)
        self._span = tracers.get_tracer(SERVICE).start_span("probe")
        self._span.end()
        self._id = f"{self._span.get_span_context().trace_id:032x}"

    def send(self, destinations: list[Destination]) -> Iterator[Finding]:
        with ThreadPoolExecutor() as pool:
            findings = pool.map(lambda to: check_delivery(to, self._batch(to.signal)), destinations)
            reported = set()
            for to, finding in zip(destinations, findings, strict=True):
                if finding.verdict == "ok":
                    self._delivered.add(to.signal)
                if finding not in reported:  # One cause often affects all three signals.
                    reported.add(finding)
                    yield finding

    def find_in_jaeger(self, url: str, timeout: float) -> Finding:
        if "traces" not in self._delivered:
            return Finding("FAIL", "no probe trace went out, so Jaeger was not asked")
        return _look_for(
            f"the probe trace {self._id}",
            "Jaeger",
            url,
            lambda: (
                _get(f"{url}/api/v3/services") is not None
                and bool(_get(f"{url}/api/v3/traces/{self._id}", may_be_absent=True))
            ),
            timeout,
            "check that the Collector's traces pipeline exports to this Jaeger, and read its log",
        )

    def find_in_prometheus(self, url: str, timeout: float) -> Finding:
        if "metrics" not in self._delivered:
            return Finding("FAIL", "no probe metric went out, so Prometheus was not asked")
        query = f'agent_otel_doctor_probe{{probe="{self._id}"}}'
        return _look_for(
            "the probe metric",
            "Prometheus",
            url,
            lambda: _has_series(url, query),
            timeout,
            f"check that {masked(url)}/targets shows the Collector as up; "
            "if it is scraped rarely, raise --timeout",
        )

    def _batch(self, signal: str) -> Any:
        if signal == "traces":
            assert isinstance(self._span, ReadableSpan)
            return [self._span]
        if signal == "logs":
            now = time.time_ns()
            record = logs_api.LogRecord(timestamp=now, body="probe", attributes={"probe": self._id})
            logs_sdk = import_logs_module("opentelemetry.sdk", "logs")
            return [logs_sdk.ReadableLogRecord(record, self._resource)]
        reader = InMemoryMetricReader()
        meter = MeterProvider([reader], self._resource, shutdown_on_exit=False).get_meter(SERVICE)
        meter.create_gauge("agent_otel.doctor.probe").set(1, {"probe": self._id})
        return reader.get_metrics_data()


def find_scrape_in_prometheus(url: str, port: int, timeout: float) -> Finding:
    """Looks for a healthy scrape target. The agent owns the port, so no probe can be sent."""
    return _look_for(
        f"a working target on port {port}",
        "Prometheus",
        url,
        lambda: _has_series(url, f'up{{instance=~".*:{port}"}} == 1'),
        timeout,
        "start the agent and add it to scrape_configs; from another host or a container, "
        "it also needs OTEL_EXPORTER_PROMETHEUS_HOST=0.0.0.0",
    )


def server_url(option: str, text: str) -> str:
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username:
            return url._replace(path=url.path.rstrip("/"), query="", fragment="").geturl()
    except ValueError:
        pass
    raise ConfigError(f"{option} must be like http://host:port, not {masked(text)!r}")


def _look_for(
    what: str, server: str, url: str, is_there: Callable[[], bool], timeout: float, fix: str
) -> Finding:
    deadline = time.monotonic() + timeout
    try:
        while not is_there():
            if time.monotonic() > deadline:
                return Finding("FAIL", f"{server} does not have {what} after {timeout:g} s", fix)
            time.sleep(0.5)
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        reason = error if isinstance(error, OSError) else "the answer is something else"
        return Finding(
            "FAIL",
            f"{url} does not answer as {server}: {reason}",
            f"start {server}, and give the address at which you open it in a browser",
        )
    return Finding("ok", f"{server} has {what}")


def _has_series(url: str, query: str) -> bool:
    return bool(_get(f"{url}/api/v1/query?{urlencode({'query': query})}")["data"]["result"])


def _get(url: str, may_be_absent: bool = False) -> Any:
    try:
        with urlopen(url, timeout=2 * TIMEOUT) as response:
            return json.load(response)
    except HTTPError as error:
        error.close()
        if error.code == 404 and may_be_absent:
            return None
        raise
