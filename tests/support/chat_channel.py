"""A Slack-style incoming webhook on loopback, which keeps the text of each message."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.answering.wait()
        status = self.server.status
        with self.server.lock:
            if time.monotonic() < self.server.next_at:
                status = 429
            elif status == 200:
                self.server.next_at = time.monotonic() + self.server.seconds_apart
                self.server.messages.append(body["text"])
            self.server.statuses.append(status)
        with suppress(ConnectionError):
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", str(self.server.seconds_apart))
            self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def chat_channel():
    """Clear `answering` to make it hang, set `status` to make it refuse, or set `seconds_apart`
    to make it limit the rate.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.messages, server.status, server.answering = [], 200, threading.Event()
        server.statuses, server.lock = [], threading.Lock()
        server.seconds_apart = server.next_at = 0
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}/services/SECRET"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()
