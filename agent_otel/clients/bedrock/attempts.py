"""Hears of a request's attempts through botocore's events: its retries, and its raw answer."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final

from ...kit import note_retry
from .. import BEDROCK

PROVIDER: Final = "aws.bedrock"
SERVICE: Final = "bedrock-runtime"

_sending: Final[ContextVar[Attempts | None]] = ContextVar("agent_otel.bedrock", default=None)


class Attempts:
    def __init__(self, client: Any, call: Callable[[dict[str, Any]], Any]) -> None:
        self._call = call
        self.body: object = None  # Of the latest response.
        self.reason: object = None  # Why the latest attempt would be repeated.
        for event, handler in (("before-send", _note_retry), ("response-received", _keep)):
            client.meta.events.register(f"{event}.{SERVICE}", handler, f"agent-otel-{event}")

    def send(self, parameters: dict[str, Any]) -> Any:
        self.body = self.reason = None
        token = _sending.set(self)
        try:
            return self._call(parameters)
        finally:
            _sending.reset(token)


@BEDROCK.contain
def _note_retry(**_: Any) -> None:
    if (attempts := _sending.get()) is not None and attempts.reason is not None:
        reason, attempts.reason = attempts.reason, None
        note_retry(reason)


@BEDROCK.contain
def _keep(response_dict: Any = None, exception: object = None, **_: Any) -> None:
    if (attempts := _sending.get()) is None:
        return
    if response_dict is None:
        attempts.reason = type(exception).__name__
    else:
        attempts.reason, attempts.body = response_dict["status_code"], response_dict["body"]
