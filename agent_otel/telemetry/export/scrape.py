"""The /metrics endpoint. It covers one process, and answers 503 if forked workers run agents."""

from __future__ import annotations

import errno
import mmap
import os
from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, make_wsgi_app

from agent_otel.core.internal import ConfigError, diagnostics
from agent_otel.telemetry.export.scrape_server import ScrapeServer
from agent_otel.telemetry.settings import Settings

_USE_OTLP = (
    "With several worker processes, send metrics by OTLP: leave out prometheus_port and registry, "
    "and set OTEL_EXPORTER_OTLP_ENDPOINT to a Collector"
)


class Scrape:
    def __init__(self, settings: Settings, registry: CollectorRegistry | None) -> None:
        if registry is not None and not isinstance(registry, CollectorRegistry):
            raise ConfigError("registry must be a prometheus_client CollectorRegistry")
        if registry is not None and os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            raise ConfigError(
                f"prometheus_client's multiprocess mode is not supported. {_USE_OTLP}"
            )
        self.registry = CollectorRegistry() if registry is None else registry
        self._server: ScrapeServer | None = None
        self._counted_elsewhere = mmap.mmap(-1, 1)  # A flag shared with forked children.
        # gunicorn sets this variable. Its workers may call setup() after they were forked.
        self._maybe_one_of_many = settings.prometheus_port is None and os.environ.get(
            "SERVER_SOFTWARE", ""
        ).startswith("gunicorn")
        self._port = settings.prometheus_port
        if self._port is not None:
            self._listen(settings.prometheus_host, self._port)

    def after_fork(self) -> None:
        self._maybe_one_of_many = True
        if self._server:
            self._server.socket.close()  # Otherwise the child would keep the port open.
            self._server = None

    def note_operation(self, _operation: object) -> None:
        if not self._maybe_one_of_many:
            return
        self._maybe_one_of_many = False
        if self._port is None:
            diagnostics.warn(
                f"A scrape of `registry` shows only the worker that answers. {_USE_OTLP}."
            )
        else:
            self._counted_elsewhere[0] = 1
            message = f"Port {self._port} cannot show a forked worker's metrics. {_USE_OTLP}."
            diagnostics.warn(message, as_error=True)

    def close(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    def _listen(self, host: str, port: int) -> None:
        show_metrics: Any = make_wsgi_app(self.registry)

        def show_or_refuse(request: Any, respond: Any) -> Iterable[bytes]:
            if not self._counted_elsewhere[0]:
                return show_metrics(request, respond)  # type: ignore[no-any-return]
            respond("503 Forked workers need OTLP", [("Content-Type", "text/plain")])
            return [
                f"Forked workers have run agents that are not counted here. {_USE_OTLP}.\n".encode()
            ]

        try:
            self._server = ScrapeServer(host, port, show_or_refuse)
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                cause = f"the port is in use; choose another. {_USE_OTLP}"
            else:
                cause = getattr(error, "strerror", None) or str(error)
            raise ConfigError(f"cannot serve metrics on {host}:{port}: {cause}") from None
