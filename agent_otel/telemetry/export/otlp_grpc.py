"""OTLP over gRPC. The SDK's exporter is not used, as it hides partial success and the cause."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from agent_otel.telemetry.export.otlp import (
    NO_ANSWER,
    USER_AGENT,
    Messages,
    Options,
    Reply,
    root_cause,
)

_RETRYABLE = ("CANCELLED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_NOT_TAKEN = ("PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "UNAUTHENTICATED", "UNIMPLEMENTED")
# UNAVAILABLE also means a connection that broke after the request, so only its text can tell.
_NEVER_TAKEN = re.compile(r"failed to connect|DNS resolution|errors resolving|data refused", re.I)
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_CHANNEL_OPTIONS = (
    ("grpc.primary_user_agent", USER_AGENT),
    # Without this, a new channel would share the old one's reconnect back-off.
    ("grpc.use_local_subchannel_pool", 1),
)


class GrpcTransport:
    def __init__(self, url: str, messages: Messages, options: Options) -> None:
        self._url = urlsplit(url)
        self._messages = messages
        self._options = options
        self._credentials = options.credentials("GRPC")
        self._channel: Any = None
        # Connect now: the first channel imports modules, and a child forked during a later import
        # would inherit the import locks.
        with suppress(OSError):  # `send` connects again and reports the error.
            self._channel = self._connect()

    def send(self, body: bytes) -> Reply:
        try:
            channel = self._channel = self._channel or self._connect()
        except OSError as error:
            return Reply("refused", str(error), may_have_counted=False)
        export = channel.unary_unary(
            self._messages.method, response_deserializer=self._messages.response_type.FromString
        )
        headers = tuple(self._options.headers.items())
        try:
            return self._messages.reply_to(export(body, self._options.timeout, headers))
        except grpc.RpcError as error:
            reply = _failure(error)
        if reply.is_retryable and not reply.retry_after:
            self.close()  # A channel that has failed waits up to two minutes to connect again.
        return reply

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _connect(self) -> Any:
        options = self._options
        compression = _COMPRESSIONS.get(options.compression or "")
        if self._url.scheme == "http":
            return grpc.insecure_channel(self._url.netloc, _CHANNEL_OPTIONS, compression)
        files = (options.certificate, options.client_key, options.client_certificate)
        credentials = self._credentials or grpc.ssl_channel_credentials(
            *(Path(file).read_bytes() if file else None for file in files)
        )
        return grpc.secure_channel(self._url.netloc, credentials, _CHANNEL_OPTIONS, compression)


def _failure(error: Any) -> Reply:
    status, details = error.code().name, error.details() or ""
    if status == "DEADLINE_EXCEEDED":
        return Reply("unanswered", NO_ANSWER, status)
    cause = root_cause(f"{status}: {details}")
    wait = _retry_delay(dict(error.trailing_metadata() or ()))
    is_unsure = status not in _NOT_TAKEN and not _NEVER_TAKEN.search(details)
    if status in _RETRYABLE or (status == "RESOURCE_EXHAUSTED" and wait is not None):
        return Reply("busy", cause, status, retry_after=wait or 0, may_have_counted=is_unsure)
    return Reply("refused", cause, status, may_have_counted=is_unsure)


def _retry_delay(trailers: dict[str, bytes]) -> float | None:
    """Most servers put `RetryInfo` in the status's details, and some in a trailer of its own."""
    with suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        found = [detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR)]
        encoded = found[0] if found else trailers.get("google.rpc.retryinfo-bin")
        if encoded is not None:
            return float(RetryInfo.FromString(encoded).retry_delay.ToNanoseconds() / 1e9)
    return None
