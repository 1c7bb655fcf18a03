"""Finds out why an OTLP endpoint does not accept a request."""

from __future__ import annotations

import re
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

from ..telemetry.export.destination import DEFAULT_PORTS, GRPC, HTTP, Destination, otlp_variable
from ..telemetry.export.otlp import Reply
from ..telemetry.export.sender import Connection
from ..telemetry.settings import first_variable
from .checks import Finding

TIMEOUT = 5  # seconds

_REFUSED_CREDENTIALS = {401: 401, "UNAUTHENTICATED": 401, 403: 403, "PERMISSION_DENIED": 403}
_NO_SUCH_PATH = (404, 405, "UNIMPLEMENTED")


def check_delivery(to: Destination, batch: Any) -> Finding:
    reply = _try(to, batch)
    endpoint, _ = otlp_variable(to.signal, "ENDPOINT")
    if reply.kind == "accepted":
        advice = reply.cause and f", and says: {reply.cause}"
        return Finding("ok", f"{to} accepted {to.signal}{advice}")
    if reply.kind == "web page":
        return Finding(
            "FAIL",
            f"{_address(to)} is a web page, such as Jaeger's, and ignores what it is sent",
            f"point {endpoint} at the OTLP port, usually 4318",
        )
    if reply.kind == "redirect":
        return Finding(
            "FAIL",
            f"{to} did not take {to.signal}: {reply.cause}",
            f"redirects are not followed, so set {endpoint} to the final address; "
            f"if that is a login page, put a key in {otlp_variable(to.signal, 'HEADERS')[0]}",
        )
    if reply.kind == "partial":
        return Finding(
            "FAIL",
            f"{to} accepted {to.signal} only in part ({reply.cause})",
            "check that back end's limits and quota, and read its log",
        )
    return Finding("FAIL", *_explain(to, batch, reply))


def _explain(to: Destination, batch: Any, reply: Reply) -> tuple[str, str]:
    """The cause and the fix. Each step rules out one layer, from the socket upwards."""
    url, address = urlsplit(to.url), _address(to)
    endpoint, _ = otlp_variable(to.signal, "ENDPOINT")
    if doubled := re.search(r"(/v1/(traces|metrics|logs))/v1/\w+$", url.path):
        return (
            f"{endpoint} ends in {doubled[1]}, and exporters add that themselves, so it is doubled",
            f"remove {doubled[1]} from it",
        )
    if reply.status == 429 or reply.retry_after:
        return (
            f"{address} asks senders to slow down ({reply.cause})",
            "an agent waits and tries again; if this lasts, raise that back end's limits",
        )
    try:
        uses_tls = _answers_tls(url.hostname or "", _port(to))
    except (socket.gaierror, UnicodeError):
        return f"there is no host called {url.hostname}", f"correct {endpoint}"
    except OSError as error:
        return (
            f"nothing is listening at {address} ({error.strerror or error})",
            f"start a Collector there (`agent-otel stack DIR` writes one out), or set {endpoint}",
        )
    if uses_tls is not None and uses_tls != (url.scheme == "https"):
        scheme = "https" if uses_tls else "http"
        fact = "requires TLS" if uses_tls else "does not use TLS"
        return f"{address} {fact}", f"start {endpoint} with {scheme}://"
    if "CERTIFICATE_VERIFY_FAILED" in reply.cause:
        fix = "set OTEL_EXPORTER_OTLP_CERTIFICATE to the file of the authority that signed it"
        overriding, bundle = first_variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        if bundle and to.protocol == HTTP:
            fix = f"add the authority that signed it to {bundle}, which {overriding} selects"
        return f"the TLS certificate of {address} is not trusted, or is for another name", fix
    if status := _REFUSED_CREDENTIALS.get(reply.status or 0):
        return (
            f"{address} refuses the credentials ({status})",
            f"put a valid key in {otlp_variable(to.signal, 'HEADERS')[0]}, "
            "such as authorization=Bearer%20KEY",
        )
    other = GRPC if to.protocol == HTTP else HTTP
    path = f"/v1/{to.signal}" if other == HTTP else ""
    by_other = Destination(to.signal, other, f"{url.scheme}://{address}{path}")
    if _try(by_other, batch).kind == "accepted":
        return (
            f"{address} speaks {other}, but the protocol is {to.protocol}",
            f"set {otlp_variable(to.signal, 'PROTOCOL')[0]}={other}, "
            f"or use the {to.protocol} port, usually {DEFAULT_PORTS[to.protocol]}",
        )
    if reply.status in _NO_SUCH_PATH:
        if to.protocol == HTTP and not url.path.endswith(f"/v1/{to.signal}"):
            return f"{to} is not found (404)", f"end {endpoint} with /v1/{to.signal}"
        return (
            f"{to} does not take {to.signal} (404)",
            f"send to a Collector, or, if this back end is not meant for {to.signal}, "
            f"set OTEL_{to.signal.upper()}_EXPORTER=none",
        )
    return f"{to} did not take {to.signal}: {reply.cause}", "read that server's log"


def _try(to: Destination, batch: Any) -> Reply:
    connection = Connection(to, TIMEOUT)
    try:
        return connection.send(connection.messages.encode(batch))
    finally:
        connection.close()


def _answers_tls(host: str, port: int) -> bool | None:
    """Tries a TLS handshake. Returns None if the server does not respond."""
    with socket.create_connection((host, port), TIMEOUT) as connection:
        try:
            ssl.create_default_context().wrap_socket(connection, server_hostname=host).close()
        except ssl.SSLError as error:
            return isinstance(error, ssl.SSLCertVerificationError) or "ALERT" in str(error)
        except TimeoutError:
            return None
        except OSError:
            return False
    return True


def _port(to: Destination) -> int:
    url = urlsplit(to.url)
    return url.port or (443 if url.scheme == "https" or to.protocol == GRPC else 80)


def _address(to: Destination) -> str:
    host = urlsplit(to.url).hostname or ""
    return f"[{host}]:{_port(to)}" if ":" in host else f"{host}:{_port(to)}"
