"""An OTLP/HTTP receiver for the contestants. It decodes only what it is asked to count."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_TOKEN_KEYS = ("gen_ai.usage.input_tokens", "llm.token_count.prompt")


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def counts(self, name):
        """What has come under this contestant's path, to show that the work was done."""
        own = f"/{name}/"
        bodies = [(path.removeprefix(own), body) for path, body in self.bodies if own in path]
        requests = [ExportTraceServiceRequest.FromString(b) for p, b in bodies if "traces" in p]
        spans = [
            span
            for request in requests
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        attributes = (each for span in spans for each in span.attributes)
        tokens = sum(each.value.int_value for each in attributes if each.key in _TOKEN_KEYS)
        return {"spans": len(spans), "tokens": tokens, "paths": {path for path, _ in bodies}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.bodies.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass
