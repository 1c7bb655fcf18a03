"""The parts of OTLP that HTTP and gRPC share: messages, exporter options and kinds of reply."""

from __future__ import annotations

import importlib
import logging
import math
import re
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Literal, Protocol

from opentelemetry.util.re import parse_env_headers

from agent_otel.core.internal import diagnostics
from agent_otel.telemetry import catalog
from agent_otel.telemetry.export.destination import otlp_variable
from agent_otel.telemetry.sdk_compat import import_logs_module
from agent_otel.telemetry.settings import first_variable

USER_AGENT = f"agent-otel/{catalog.VERSION}"
MAX_REQUEST_BYTES = 3 * 1024 * 1024  # Receivers refuse 4 MiB. The margin is for the resource.
NO_ANSWER = "no answer in time"

_TIMEOUT = 10
_LONGEST_TIMEOUT = 1e6
_ENCODERS = "opentelemetry.exporter.otlp.proto.common"
_NAMES = {"traces": "trace", "metrics": "metrics", "logs": "logs"}
_REJECTED = {
    "traces": "rejected_spans",
    "metrics": "rejected_data_points",
    "logs": "rejected_log_records",
}
_ROOT_CAUSE = re.compile(r"(?:\[Errno -?\d+\]|remote host:) ([\w ]+)")
_HEADER_PARSER_LOG = logging.getLogger("opentelemetry.util.re")

Kind = Literal["accepted", "partial", "redirect", "web page", "refused", "busy", "unanswered"]


@dataclass(frozen=True)
class Reply:
    """The result of one export request. `status` is the HTTP code or the gRPC code's name."""

    kind: Kind
    cause: str = ""
    status: int | str | None = None
    rejected: int = 0
    retry_after: float = 0
    # False only if the receiver certainly took none of it, so that sending it again is safe.
    may_have_counted: bool = True

    @property
    def is_retryable(self) -> bool:
        return self.kind in ("busy", "unanswered")


class Transport(Protocol):
    def send(self, body: bytes) -> Reply:
        """Makes one export attempt, which ends within the timeout."""

    def close(self) -> None: ...


class Messages:
    """Encodes one signal's export requests and reads its responses."""

    def __init__(self, signal: str) -> None:
        self._signal = signal
        name = _NAMES[signal]
        package = f"opentelemetry.proto.collector.{name}.v1"
        self.method = f"/{package}.{name.title()}Service/Export"
        module = importlib.import_module(f"{package}.{name}_service_pb2")
        self.response_type = getattr(module, f"Export{name.title()}ServiceResponse")
        if signal == "logs":
            self._encode = import_logs_module(_ENCODERS, "log_encoder").encode_logs
        else:
            encoder = importlib.import_module(f"{_ENCODERS}.{name}_encoder")
            self._encode = encoder.encode_spans if signal == "traces" else encoder.encode_metrics

    def encode(self, batch: Any) -> bytes:
        return bytes(self._encode(batch).SerializePartialToString())

    def reply_to(self, response: Any) -> Reply:
        """Reads `partial_success`. A message with no rejected items is only a warning."""
        message = response.partial_success.error_message
        rejected = getattr(response.partial_success, _REJECTED[self._signal])
        if rejected <= 0:
            return Reply("accepted", message)
        cause = f"partial success: {rejected} rejected" + (message and f": {message}")
        return Reply("partial", cause, rejected=rejected)


def root_cause(error_text: str) -> str:
    found = _ROOT_CAUSE.search(error_text)
    return found[1] if found else error_text


class Options:
    """The `OTEL_EXPORTER_OTLP_*` options that apply to one signal."""

    def __init__(self, signal: str, timeout: float | None = None) -> None:
        self._signal = signal
        self.timeout = timeout or self._timeout()
        self.headers = self._headers()
        self.compression = self._compression()
        self.certificate = otlp_variable(signal, "CERTIFICATE")[1]
        self.client_certificate = otlp_variable(signal, "CLIENT_CERTIFICATE")[1]
        self.client_key = otlp_variable(signal, "CLIENT_KEY")[1]

    def credentials(self, protocol: Literal["HTTP", "GRPC"]) -> Any:
        """A session or channel credentials from the plug-in that the environment names, if any."""
        prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{protocol}"
        variable, name = first_variable(
            f"{prefix}_{self._signal.upper()}_CREDENTIAL_PROVIDER", f"{prefix}_CREDENTIAL_PROVIDER"
        )
        if name is None:
            return None
        for entry in metadata.entry_points(
            group="opentelemetry_otlp_credential_provider", name=name
        ):
            return entry.load()()
        raise ValueError(f"{variable}={name!r} is not installed")

    def _timeout(self) -> float:
        """The timeout is in seconds, as Python's own OTLP exporters read it."""
        name, text = otlp_variable(self._signal, "TIMEOUT")
        try:
            seconds = float(text or _TIMEOUT)
        except ValueError:
            seconds = math.nan
        if seconds > 0:
            return min(seconds, _LONGEST_TIMEOUT)
        _ignoring(name, text, "a number of seconds")
        return _TIMEOUT

    def _compression(self) -> str | None:
        name, text = otlp_variable(self._signal, "COMPRESSION")
        word = (text or "none").lower()
        if word in ("gzip", "deflate"):
            return word
        if word != "none":
            _ignoring(name, text, "gzip, deflate or none")
        return None

    def _headers(self) -> dict[str, str]:
        name, text = otlp_variable(self._signal, "HEADERS")

        def without_the_header(_record: logging.LogRecord) -> bool:
            """Replaces the parser's warning, which quotes the whole header and so its secret."""
            diagnostics.warn_once(
                name, f"agent-otel: part of {name} is not sent; write it as name=value,name=value"
            )
            return False

        _HEADER_PARSER_LOG.addFilter(without_the_header)
        try:
            return dict(parse_env_headers(text or "", liberal=True))
        finally:
            _HEADER_PARSER_LOG.removeFilter(without_the_header)


def _ignoring(name: str, text: str | None, expected: str) -> None:
    diagnostics.warn_once(name, f"agent-otel: {name}={text!r} is ignored: it must be {expected}")
