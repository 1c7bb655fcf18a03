"""The server behind /metrics. Unlike prometheus_client's, it stays on OS threads under gevent."""

from __future__ import annotations

import socket
from contextlib import suppress
from functools import partial
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from agent_otel.core.internal import greenlets, native

_PAUSE_SECONDS = 0.1


class ScrapeServer(WSGIServer):
    def __init__(self, host: str, port: int, app: Any) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family, *_, address = found[0]
        super().__init__((str(address[0]), port), _QuietHandler)
        self.set_app(app)
        # gevent's sockets work only on the thread that made them.
        plain_socket = greenlets.original("_socket", "socket")
        self.socket = plain_socket(fileno=self.socket.detach())
        self.socket.setblocking(True)
        self._stopped = False
        native.start_thread(self._accept)

    def stop(self) -> None:
        self._stopped = True
        with suppress(OSError):  # Wakes the thread, and stops listening at once.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _accept(self) -> None:
        while not self._stopped:
            try:
                # The C socket class has no public `accept`.
                descriptor, address = self.socket._accept()  # type: ignore[attr-defined]  # noqa: SLF001
                native.start_thread(partial(self._answer, descriptor, address))
            except (OSError, RuntimeError):  # Out of descriptors or threads, or stopped.
                native.sleep(_PAUSE_SECONDS)

    def _answer(self, descriptor: int, address: Any) -> None:
        connection = socket.socket(fileno=descriptor)
        try:
            with suppress(OSError):  # The client has left.
                self.finish_request(connection, address)
        finally:
            self.shutdown_request(connection)


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass
