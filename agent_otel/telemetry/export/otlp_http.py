"""OTLP over HTTP. The SDK's exporter is not used, as it hides partial success and the cause."""

from __future__ import annotations

import gzip
import http.client
import importlib
import io
import time
import zlib
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

import requests
import urllib3
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from requests.adapters import HTTPAdapter

from agent_otel.core.internal import backoff
from agent_otel.telemetry.export.destination import masked
from agent_otel.telemetry.export.otlp import (
    NO_ANSWER,
    USER_AGENT,
    Messages,
    Options,
    Reply,
    root_cause,
)

_RETRYABLE = (429, 502, 503, 504)
# After a 502 or a 504, or a 400 from one of several pipelines, some of it may have been taken.
_NOT_TAKEN = (401, 403, 404, 405, 407, 413, 415, 429, 503)
_CONNECTION_FAILURES = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)
_MAX_REPLY_BYTES = 64 * 1024


class HttpTransport:
    def __init__(self, url: str, messages: Messages, options: Options) -> None:
        # The first request would import these, and a child forked during that import would inherit
        # a held import lock.
        for module in ("netrc", "encodings.idna"):
            importlib.import_module(module)
        self._url = url
        self._messages = messages
        self._options = options
        self._headers = {"content-type": "application/x-protobuf", "user-agent": USER_AGENT}
        self._headers |= options.headers
        if options.compression:
            self._headers["content-encoding"] = options.compression
        self._session = options.credentials("HTTP") or requests.Session()
        self._session.verify = options.certificate or True
        if certificate := options.client_certificate:
            key = options.client_key
            self._session.cert = (certificate, key) if key else certificate
        for prefix, adapter in list(self._session.adapters.items()):
            if type(adapter) is HTTPAdapter:  # A plug-in's own adapter may hold its credentials.
                self._session.mount(prefix, _AdapterWithDeadline())

    def send(self, body: bytes) -> Reply:
        if self._options.compression == "gzip":
            body = gzip.compress(body, compresslevel=6)
        elif self._options.compression == "deflate":
            body = zlib.compress(body)
        timeout: Any = urllib3.Timeout(total=self._options.timeout)
        try:
            with self._session.post(
                self._url,
                body,
                headers=self._headers,
                timeout=timeout,
                allow_redirects=False,  # Headers hold keys, and a followed POST may become a GET.
                stream=True,
            ) as response:
                return self._reply(response, _content(response))
        except _CONNECTION_FAILURES as error:
            text = str(error)
            cause = NO_ANSWER if "timed out" in text else root_cause(text)
            return Reply("unanswered", cause, may_have_counted=not _never_connected(error))
        except requests.exceptions.InvalidHeader:  # The exception's text quotes the header.
            return Reply("refused", "a header cannot be sent", may_have_counted=False)
        except OSError as error:
            return Reply("refused", str(error))

    def close(self) -> None:
        self._session.close()

    def _reply(self, response: requests.Response, content: bytes) -> Reply:
        status = response.status_code
        content_type = response.headers.get("content-type", "").lower()
        if 200 <= status < 300:
            if _is_web_page(content_type, content):
                return Reply("web page", "the answer is a web page", status, may_have_counted=False)
            parsed = _parse(self._messages.response_type(), content_type, content)
            return self._messages.reply_to(parsed)
        if 300 <= status < 400:
            target = masked(urljoin(self._url, response.headers.get("location", "")))
            cause = f"HTTP {status}, a redirect to {target}"
            return Reply("redirect", cause, status, may_have_counted=False)
        message = _parse(Status(), content_type, content).message
        cause = f"HTTP {status}" + (message and f": {message}")
        is_unsure = status not in _NOT_TAKEN
        if status in _RETRYABLE:
            wait = backoff.retry_after(response.headers.get("retry-after"))
            return Reply("busy", cause, status, retry_after=wait, may_have_counted=is_unsure)
        return Reply("refused", cause, status, may_have_counted=is_unsure)


def _never_connected(error: Exception) -> bool:
    reason = getattr(next(iter(error.args), None), "reason", None)
    # Refused connections and unknown names are subclasses of this too.
    return isinstance(reason, urllib3.exceptions.ConnectTimeoutError) or (
        "CERTIFICATE_VERIFY_FAILED" in str(reason)
    )


def _content(response: requests.Response) -> bytes:
    content = b""
    for piece in response.iter_content(_MAX_REPLY_BYTES):
        if len(content := content + piece) >= _MAX_REPLY_BYTES:
            break
    return content


def _is_web_page(content_type: str, content: bytes) -> bool:
    """Checks the body too, because some real receivers label an empty response as HTML."""
    if "protobuf" in content_type or "json" in content_type:
        return False
    return b"<html" in content.lower() or ("html" in content_type and b"<" in content)


def _parse(message: Any, content_type: str, content: bytes) -> Any:
    """Parses a response body. One that is not OTLP, such as "OK", leaves `message` empty."""
    with suppress(Exception):
        if "json" in content_type:
            return json_format.Parse(content, type(message)(), ignore_unknown_fields=True)
        return message.FromString(content)
    return message


class _AdapterWithDeadline(HTTPAdapter):
    """Applies the timeout to the whole response.

    A socket's timeout restarts with each byte, so a very slow response would never time out.
    """

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        # Every release of requests passes each connection pool to this method, a proxy's too.
        plain = conn.ConnectionCls
        if plain.response_class is not _ResponseWithDeadline:
            members = {"response_class": _ResponseWithDeadline}
            conn.ConnectionCls = type(plain.__name__, (plain,), members)
        super().cert_verify(conn, url, verify, cert)


class _ResponseWithDeadline(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_ReaderWithDeadline(sock, self.fp.detach()))


class _ReaderWithDeadline(io.RawIOBase):
    def __init__(self, sock: Any, reader: Any) -> None:
        self._socket, self._reader = sock, reader
        # urllib3 has just set the socket's timeout to what is left of the request's total.
        self._timeout = getattr(sock, "socket", sock).gettimeout()  # pyOpenSSL wraps the socket
        self._deadline = time.monotonic() + self._timeout

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
        try:
            return self._reader.readinto(buffer)
        finally:
            self._socket.settimeout(self._timeout)

    def close(self) -> None:
        self._reader.close()
        super().close()
