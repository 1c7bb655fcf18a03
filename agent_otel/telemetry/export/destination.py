"""Resolves each signal's endpoint and protocol from the standard `OTEL_*` variables."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from agent_otel.core.internal import ConfigError, diagnostics
from agent_otel.telemetry.settings import exporter_names, first_variable, sdk_disabled, switch

SIGNALS = ("traces", "metrics", "logs")
HTTP = "http/protobuf"
GRPC = "grpc"
DEFAULT_PORTS = {HTTP: 4318, GRPC: 4317}

_PROTOCOLS = {HTTP: HTTP, "http": HTTP, GRPC: GRPC}
_OTLP_NAMES = {"otlp": None, "otlp_proto_http": HTTP, "otlp_proto_grpc": GRPC}
_LOCAL_SUFFIXES = (".local", ".localhost", ".internal", ".svc")


@dataclass(frozen=True)
class Destination:
    signal: str
    protocol: str
    url: str

    def __str__(self) -> str:
        return f"{masked(self.url)} ({self.protocol})"

    def without_secrets(self, complaint: str) -> str:
        """Masks the URL's password and query, and header values, which an error can quote."""
        url = urlsplit(self.url)
        entries = (otlp_variable(self.signal, "HEADERS")[1] or "").split(",")
        values = [unquote(entry.partition("=")[2]) for entry in entries]
        words = [word for value in values for word in value.split() if len(word) > 5]
        for secret in filter(None, (url.password, url.query, *words)):
            complaint = complaint.replace(secret, "***")
        return complaint


def find(signal: str) -> Destination | None:
    """The signal's destination, or None if the environment switches the signal off."""
    names = exporter_names(signal)
    if sdk_disabled() or names == ["none"]:
        return None
    otlp = next((name for name in names if name in _OTLP_NAMES), None)
    if otlp is None:
        raise ConfigError(
            f"OTEL_{signal.upper()}_EXPORTER={','.join(names)!r} is not supported: use otlp or "
            "none, or pass setup() a provider of your own"
        )
    protocol = _OTLP_NAMES[otlp] or _protocol(signal)
    name, text = otlp_variable(signal, "ENDPOINT")
    text = text or f"http://localhost:{DEFAULT_PORTS[protocol]}"
    url = _parse_endpoint(name, text, signal, protocol)
    if protocol == HTTP and name == "OTEL_EXPORTER_OTLP_ENDPOINT":
        url = url._replace(path=f"{url.path.rstrip('/')}/v1/{signal}")
    elif protocol == GRPC:
        url = url._replace(path="")
    return Destination(signal, protocol, url.geturl())


def otlp_variable(signal: str, option: str) -> tuple[str, str | None]:
    prefix = "OTEL_EXPORTER_OTLP"
    return first_variable(f"{prefix}_{signal.upper()}_{option}", f"{prefix}_{option}")


def masked(url: str) -> str:
    """The URL without its credentials or query, either of which may be a secret."""
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    _, at, rest = rest.rpartition("@")
    rest, question_mark, _ = rest.partition("?")
    return f"{scheme}{slashes}{at and '***@'}{rest}{question_mark and '?***'}"


def _protocol(signal: str) -> str:
    name, text = otlp_variable(signal, "PROTOCOL")
    word = (text or HTTP).lower()
    if word == "http/json":
        message = f"agent-otel: {name}={text!r} is not supported, so {HTTP} is sent instead"
        diagnostics.warn_once(name, message)
        return HTTP
    if protocol := _PROTOCOLS.get(word):
        return protocol
    raise ConfigError(f"{name}={text!r} is an unknown protocol: use {HTTP} or {GRPC}")


def _parse_endpoint(name: str, text: str, signal: str, protocol: str) -> SplitResult:
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = url.hostname, url.port
        if not host or url.scheme not in ("", "http", "https") or set(text) & set(" \"'"):
            raise ValueError
    except ValueError:
        raise ConfigError(
            f"{name}={masked(text)!r} is not an endpoint: write it like "
            f"http://localhost:{DEFAULT_PORTS[protocol]}"
        ) from None
    if not url.scheme:
        # Headers may hold API keys, so only hosts on the local network default to plain HTTP.
        plain = port != 443 and _is_local(host)
        insecure_name, insecure = otlp_variable(signal, "INSECURE")
        if insecure:
            plain = switch(insecure_name, insecure)
        url = url._replace(scheme="http" if plain else "https")
        if plain and port is None:
            url = url._replace(netloc=f"{url.netloc}:{DEFAULT_PORTS[protocol]}")
    return url


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_SUFFIXES)
