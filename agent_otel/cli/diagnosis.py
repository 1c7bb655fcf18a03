"""Why an OTLP endpoint does not take what it is sent."""

from __future__ import annotations

import re
import socket
import ssl
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit
from urllib.request import urlopen

from ..telemetry.destination import DEFAULT_PORTS, GRPC, HTTP, Destination, otlp_variable
from ..telemetry.sender import export
from ..telemetry.settings import first_variable
from .checks import Finding

PATIENCE = 5  # seconds

_REFUSED_CREDENTIALS = re.compile(r"code: (40[13]|StatusCode\.(UNAUTHENTICATED|PERMISSION_DENIED))")
_NO_SUCH_PATH = re.compile(r"code: (40[45]|StatusCode\.UNIMPLEMENTED)")


def check_delivery(to: Destination, batch: Any) -> Finding:
    complaint = _try(to, batch)
    if complaint is not None:
        return Finding("FAIL", *_explain(to, batch, complaint))
    if to.protocol == HTTP and _is_web_page(to.url):
        return Finding(
            "FAIL",
            f"{_address(to)} is a web page, such as Jaeger's, and ignores what it is sent",
            f"point {otlp_variable(to.signal, 'ENDPOINT')[0]} at the OTLP port, usually 4318",
        )
    return Finding("ok", f"{to} accepted {to.signal}")


def _explain(to: Destination, batch: Any, complaint: str) -> tuple[str, str]:
    """The cause and the fix. Each step rules out one layer, from the socket upwards."""
    url, address = urlsplit(to.url), _address(to)
    endpoint, _ = otlp_variable(to.signal, "ENDPOINT")
    if doubled := re.search(r"(/v1/(traces|metrics|logs))/v1/\w+$", url.path):
        return (
            f"{endpoint} ends in {doubled[1]}, and exporters add that themselves, so it is doubled",
            f"remove {doubled[1]} from it",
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
    if "CERTIFICATE_VERIFY_FAILED" in complaint:
        fix = "set OTEL_EXPORTER_OTLP_CERTIFICATE to the file of the authority that signed it"
        overriding, bundle = first_variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        if bundle and to.protocol == HTTP:
            fix = f"add the authority that signed it to {bundle}, which {overriding} puts in force"
        return f"the TLS certificate of {address} is not trusted, or is for another name", fix
    if _REFUSED_CREDENTIALS.search(complaint):
        status = "403" if re.search("code: 403|PERMISSION_DENIED", complaint) else "401"
        return (
            f"{address} refuses the credentials ({status})",
            f"put a valid key in {otlp_variable(to.signal, 'HEADERS')[0]}, "
            "such as authorization=Bearer%20KEY",
        )
    other = GRPC if to.protocol == HTTP else HTTP
    path = f"/v1/{to.signal}" if other == HTTP else ""
    if _try(Destination(to.signal, other, f"{url.scheme}://{address}{path}"), batch) is None:
        return (
            f"{address} speaks {other}, but the protocol is {to.protocol}",
            f"set {otlp_variable(to.signal, 'PROTOCOL')[0]}={other}, "
            f"or use the {to.protocol} port, usually {DEFAULT_PORTS[to.protocol]}",
        )
    if _NO_SUCH_PATH.search(complaint):
        if to.protocol == HTTP and not url.path.endswith(f"/v1/{to.signal}"):
            return f"{to} is not found (404)", f"end {endpoint} with /v1/{to.signal}"
        return (
            f"{to} does not take {to.signal} (404)",
            f"send to a Collector, or, if this back end is not meant for {to.signal}, "
            f"set OTEL_{to.signal.upper()}_EXPORTER=none",
        )
    return f"{to} did not take {to.signal}: {complaint}", "read that server's log"


def _try(to: Destination, batch: Any) -> str | None:
    """The exporter's complaint, or None if the batch was taken."""
    exporter = to.new_exporter(PATIENCE)
    complaints: list[str] = []
    try:
        return None if export(exporter, batch, complaints) else to.without_secrets(complaints[0])
    finally:
        exporter.shutdown()


def _answers_tls(host: str, port: int) -> bool | None:
    """None if the server says nothing. Only a handshake is sent."""
    with socket.create_connection((host, port), PATIENCE) as connection:
        try:
            ssl.create_default_context().wrap_socket(connection, server_hostname=host).close()
        except ssl.SSLError as error:
            return isinstance(error, ssl.SSLCertVerificationError) or "ALERT" in str(error)
        except TimeoutError:
            return None
        except OSError:
            return False
    return True


def _is_web_page(url: str) -> bool:
    """A single-page app answers 200 to anything, which an exporter takes for success."""
    try:
        with urlopen(url, timeout=PATIENCE) as response:
            return bool(response.headers.get_content_type() == "text/html")
    except (OSError, HTTPException):
        return False


def _port(to: Destination) -> int:
    url = urlsplit(to.url)
    return url.port or (443 if url.scheme == "https" or to.protocol == GRPC else 80)


def _address(to: Destination) -> str:
    host = urlsplit(to.url).hostname or ""
    return f"[{host}]:{_port(to)}" if ":" in host else f"{host}:{_port(to)}"
