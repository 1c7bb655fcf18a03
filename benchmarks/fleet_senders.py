"""Who sends to the fleet's Collectors: real processes, and their exports under other identities."""

import gzip
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from stack.native import HOST, ROOT, loopback


def post(collector, body):
    url = collector.url("OTLP_HTTP_PORT") + "/v1/metrics"
    loopback.open(
        Request(url, body, {"Content-Type": "application/x-protobuf"}), timeout=300
    ).close()


@contextmanager
def _endpoint(deliver):
    """Hands each export of metrics to `deliver`, and discards spans and logs."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/metrics":
                deliver(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def real_process(argument, temporality, deliver):
    """Runs fleet_agent.py to its end."""
    with _endpoint(deliver) as url:
        env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ} | {
            "OTEL_SERVICE_NAME": "fleet",
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "120",
            "OTEL_METRIC_EXPORT_INTERVAL": "3600000",
            "AGENT_OTEL_EXIT_TIMEOUT": "120",
        }
        command = [sys.executable, "-m", "benchmarks.fleet_agent", argument]
        subprocess.run(command, env=env, cwd=ROOT, check=True)


@cache
def _first_export(argument, temporality):
    bodies = []
    real_process(argument, temporality, bodies.append)
    return bodies[0]


def simulated(argument, temporality, instance, *, times=1, usd_before=0):
    """A real process's export, as `instance` would send it after doing all that `times` over.

    With `usd_before` the process is a day old, and has spent that much more.
    """
    request = ExportMetricsServiceRequest.FromString(_first_export(argument, temporality))
    (resource,) = request.resource_metrics
    for attribute in resource.resource.attributes:
        if attribute.key == "service.instance.id":
            attribute.value.string_value = str(instance)
    for metric in resource.scope_metrics[0].metrics if times > 1 or usd_before else ():
        for point in metric.histogram.data_points:
            point.count, point.sum = point.count * times, point.sum * times
            point.bucket_counts[:] = [count * times for count in point.bucket_counts]
        for point in metric.sum.data_points:
            more = usd_before * (metric.name == "agent_otel.cost.usd")
            point.as_double = (point.as_double + point.as_int) * times + more
        if usd_before and metric.name == "agent_otel.start.time":
            for point in metric.gauge.data_points:
                point.as_double = point.as_double + point.as_int - 86400
    return request.SerializeToString()
