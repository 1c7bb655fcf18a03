"""A Slack-style incoming webhook on loopback, which keeps the text of each message."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.answering.wait()
        self.server.messages.append(body["text"])
        with suppress(ConnectionError):
            self.send_response(self.server.status)
            self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def chat_channel():
    """Clear `answering` to make it hang, or set `status` to make it refuse."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.messages, server.status, server.answering = [], 200, threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}/services/SECRET"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()
