"""A real OTLP receiver on loopback, over HTTP or gRPC, that keeps what it is sent.

with OtlpReceiver() as receiver:
    subprocess.run([sys.executable, "app.py"], env=receiver.env(), check=True)
    assert receiver.span("execute_tool search").attributes["agent_otel.outcome"] == "ok"
    assert receiver.total("agent_otel.runs", outcome="ok") == 1
"""

import atexit
import gzip
import os
import socket
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

MAX_REQUEST_BYTES = 4 * 1024 * 1024  # gRPC's default, and so the Collector's

_REQUEST_TYPES = {
    "traces": ExportTraceServiceRequest,
    "metrics": ExportMetricsServiceRequest,
    "logs": ExportLogsServiceRequest,
}
_RESPONSE_TYPES = {
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "metrics": (ExportMetricsServiceResponse, "rejected_data_points"),
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
}
_GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
_SPAN_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_STATUS_CODES = ("UNSET", "OK", "ERROR")


@dataclass
class Request:
    signal: str
    body: bytes = field(repr=False)
    headers: dict
    message: object = field(repr=False)


@dataclass
class SpanEvent:
    name: str
    attributes: dict


@dataclass
class Span:
    name: str
    kind: str  # "INTERNAL", "CLIENT", ...
    trace_id: str
    span_id: str
    parent_id: str | None
    status: str  # "UNSET", "OK" or "ERROR"
    status_message: str
    start_ns: int
    end_ns: int
    attributes: dict
    events: list[SpanEvent]
    scope: str
    schema_url: str = field(repr=False)
    resource: dict = field(repr=False)
    proto: object = field(repr=False)


@dataclass
class Point:
    """One data point. For a histogram, `value` is its count and `sum` its sum."""

    name: str
    kind: str  # "sum", "gauge", "histogram" or "exponential_histogram"
    unit: str
    attributes: dict
    value: float
    sum: float | None
    cumulative: bool
    resource: dict = field(repr=False)
    proto: object = field(repr=False)


@dataclass
class Log:
    body: object
    event_name: str
    severity: str
    trace_id: str | None
    span_id: str | None
    attributes: dict
    scope: str
    resource: dict = field(repr=False)
    proto: object = field(repr=False)


def free_port():
    """A loopback port that nothing listens on, and that no parallel test will be given.

    The port stays bound, so the kernel assigns it to no one. Linux still lets a server that sets
    SO_REUSEADDR, as all ours do, listen on it. Other systems do not, so there it is released.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(reservation.close)
    else:
        reservation.close()
    return port


def clean_env(**extra):
    """This process's environment without any telemetry or proxy settings, plus `extra`."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OTEL_", "AGENT_OTEL_")) and not name.lower().endswith("_proxy")
    }
    return kept | {name: str(value) for name, value in extra.items()}


def wait_until(condition, timeout=60):
    """Return `condition()` once it is true."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s: {condition}"
        time.sleep(0.02)
    return result


class OtlpReceiver:
    """`protocol` is "http/protobuf" or "grpc".

    `mode` is "accept", "refuse" (the port is closed) or "silent" (connections are accepted and
    never answered). Set `status` to an HTTP code such as 401 or 503, at any time, to turn requests
    down with it or its gRPC twin. Requests over `max_bytes` are turned down too. `tls` is a
    (certificate, key) pair of paths, and with `clients`, the path of an authority, TLS is mutual.

    Set `retry_after` to send that wish with a refusal, and `partial` to a (rejected, message) pair
    to answer with a partial success. Over gRPC, `status` may also be the name of a code.
    """

    def __init__(
        self,
        protocol="http/protobuf",
        *,
        mode="accept",
        status=200,
        max_bytes=MAX_REQUEST_BYTES,
        tls=None,
        clients=None,
        port=0,
    ):
        assert protocol in ("http/protobuf", "grpc")
        assert mode in ("accept", "refuse", "silent")
        self.protocol = protocol
        self.mode = mode
        self.status = status
        self.max_bytes = max_bytes
        self.tls = tls
        self.clients = clients
        self.requests = []  # the accepted ones
        self.turned_down = []  # status codes
        self.turned_down_at = []
        self.paths = []
        self.retry_after = None
        self.partial = None
        self.port = port

    def __enter__(self):
        if self.mode == "refuse":
            self.port, self._stop = free_port(), lambda: None
        elif self.mode == "silent":
            self._listen_only()
        elif self.protocol == "grpc":
            self._serve_grpc()
        else:
            self._serve_http()
        return self

    def __exit__(self, *exc_info):
        self._stop()

    @property
    def endpoint(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def variables(self):
        """The standard variables that point an exporter here."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
        }

    def env(self, **extra):
        """A whole environment for a child process that exports here."""
        return clean_env(**(self.variables | extra))

    @property
    def raw(self):
        """Every accepted byte, for asserting that something never left the process."""
        return b"".join(request.body for request in self.requests)

    @property
    def spans(self):
        return [
            _span(span, scoped, _attributes(batch.resource))
            for message in self._messages("traces")
            for batch in message.resource_spans
            for scoped in batch.scope_spans
            for span in scoped.spans
        ]

    @property
    def logs(self):
        return [
            _log(record, scoped, _attributes(batch.resource))
            for message in self._messages("logs")
            for batch in message.resource_logs
            for scoped in batch.scope_logs
            for record in scoped.log_records
        ]

    @property
    def all_points(self):
        """Every data point of every export, oldest first."""
        return self._points_named(None)

    def _points_named(self, name):
        return [
            point
            for message in self._messages("metrics")
            for batch in message.resource_metrics
            for scoped in batch.scope_metrics
            for metric in scoped.metrics
            if name in (None, metric.name)
            for point in _points(metric, _attributes(batch.resource))
        ]

    def spans_named(self, name):
        return [span for span in self.spans if span.name == name]

    def span(self, name):
        """The one span with this name."""
        found = self.spans_named(name)
        assert len(found) == 1, f"{len(found)} named {name!r} in {[s.name for s in self.spans]}"
        return found[0]

    def children(self, parent):
        found = [span for span in self.spans if span.parent_id == parent.span_id]
        return sorted(found, key=lambda span: span.start_ns)

    def points(self, name=None, labels=None, /, **more_labels):
        """The newest point of each series (of each process) with this OTLP name and these labels.

        Keyword labels may be spelt with underscores for dots: `gen_ai_tool_name="search"`.
        """
        wanted = _underscored((labels or {}) | more_labels).items()
        newest = {}
        for point in self._points_named(name):
            if wanted <= _underscored(point.attributes).items():
                writer = point.resource.get("service.instance.id")
                newest[writer, point.name, repr(sorted(point.attributes.items()))] = point
        return list(newest.values())

    def total(self, name, labels=None, /, **more_labels):
        """The sum over `points(...)`: a counter's total, or a histogram's count."""
        return sum(point.value for point in self.points(name, labels, **more_labels))

    def wait_for_spans(self, count, timeout=60):
        wait_until(lambda: len(self.spans) >= count, timeout)
        return self.spans

    def clear(self):
        self.requests.clear()
        self.turned_down.clear()

    def _messages(self, signal):
        return [request.message for request in list(self.requests) if request.signal == signal]

    def _receive(self, signal, body, headers):
        status = self.status
        if signal not in _REQUEST_TYPES:
            status = 404
        elif self.max_bytes is not None and len(body) > self.max_bytes:
            status = 413
        if status == 200:
            message = _REQUEST_TYPES[signal].FromString(body)
            headers = {name.lower(): value for name, value in headers}
            self.requests.append(Request(signal, body, headers, message))
        else:
            self.turned_down_at.append(time.monotonic())
            self.turned_down.append(status)
        return status

    def _response(self, signal):
        if not self.partial:
            return b""
        kind, counter = _RESPONSE_TYPES[signal]
        rejected, message = self.partial
        return kind(
            partial_success={counter: rejected, "error_message": message}
        ).SerializeToString()

    def _listen_only(self):
        # The kernel completes connections that are never accepted.
        listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = listener.getsockname()[1]
        self._stop = listener.close

    def _serve_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                elif self.headers.get("Content-Encoding") == "deflate":
                    body = zlib.decompress(body)
                receiver.paths.append(self.path)
                signal = self.path.removeprefix("/v1/").removesuffix("/")
                status = receiver._receive(signal, body, self.headers.items())
                answer = receiver._response(signal) if status == 200 else b""
                self.send_response(status)
                if 300 <= status < 400:
                    self.send_header("Location", "/login?next=SECRET")
                if status != 200 and receiver.retry_after is not None:
                    self.send_header("Retry-After", str(receiver.retry_after))
                self.send_header("Content-Type", "application/x-protobuf")
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *args):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, request, client_address):
                pass  # senders get killed on purpose

        server = Server(("127.0.0.1", self.port), Handler)
        if self.tls:
            import ssl

            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self.tls)
            if self.clients:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(self.clients)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.port = server.server_port
        self._stop = lambda: (server.shutdown(), server.server_close())

    def _serve_grpc(self):
        import grpc

        codes = {
            401: grpc.StatusCode.UNAUTHENTICATED,
            403: grpc.StatusCode.PERMISSION_DENIED,
            404: grpc.StatusCode.UNIMPLEMENTED,
            413: grpc.StatusCode.RESOURCE_EXHAUSTED,
            429: grpc.StatusCode.RESOURCE_EXHAUSTED,
            503: grpc.StatusCode.UNAVAILABLE,
            **grpc.StatusCode.__members__,
        }

        def service(signal):
            def export(body, context):
                status = self._receive(signal, body, context.invocation_metadata())
                if status == 200:
                    return self._response(signal)
                code = codes.get(status, grpc.StatusCode.INVALID_ARGUMENT)
                if self.retry_after is not None:
                    details = Status(code=code.value[0], message=str(status))
                    details.details.add().Pack(RetryInfo(retry_delay={"seconds": self.retry_after}))
                    trailer = ("grpc-status-details-bin", details.SerializeToString())
                    context.set_trailing_metadata([trailer])
                return context.abort(code, str(status))

            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(_GRPC_SERVICES[signal], methods)

        server = grpc.server(
            ThreadPoolExecutor(4),
            handlers=[service(signal) for signal in _GRPC_SERVICES],
            options=[("grpc.max_receive_message_length", -1)],  # _receive enforces and records it
        )
        if self.tls:
            certificate, key = (path.read_bytes() for path in self.tls)
            clients = self.clients and self.clients.read_bytes()
            credentials = grpc.ssl_server_credentials([(key, certificate)], clients, bool(clients))
            self.port = server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        else:
            self.port = server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        self._stop = lambda: server.stop(None).wait()


def _underscored(labels):
    return {name.replace(".", "_"): value for name, value in labels.items()}


def _value(any_value):
    kind = any_value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in any_value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: _value(pair.value) for pair in any_value.kvlist_value.values}
    return getattr(any_value, kind) if kind else None


def _attributes(message):
    return {pair.key: _value(pair.value) for pair in message.attributes}


def _span(span, scoped, resource):
    return Span(
        name=span.name,
        kind=_SPAN_KINDS[span.kind],
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        status=_STATUS_CODES[span.status.code],
        status_message=span.status.message,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        attributes=_attributes(span),
        events=[SpanEvent(event.name, _attributes(event)) for event in span.events],
        scope=scoped.scope.name,
        schema_url=scoped.schema_url,
        resource=resource,
        proto=span,
    )


def _log(record, scoped, resource):
    return Log(
        body=_value(record.body),
        event_name=record.event_name,
        severity=record.severity_text,
        trace_id=record.trace_id.hex() or None,
        span_id=record.span_id.hex() or None,
        attributes=_attributes(record),
        scope=scoped.scope.name,
        resource=resource,
        proto=record,
    )


def _points(metric, resource):
    kind = metric.WhichOneof("data")
    data = getattr(metric, kind)
    cumulative = kind != "gauge" and data.aggregation_temporality == 2
    for point in data.data_points:
        if kind in ("sum", "gauge"):
            value, total = getattr(point, point.WhichOneof("value")), None
        else:
            value, total = point.count, point.sum
        attributes = _attributes(point)
        yield Point(
            metric.name, kind, metric.unit, attributes, value, total, cumulative, resource, point
        )
