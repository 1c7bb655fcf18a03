"""Posts messages to one chat webhook, at the pace that it allows."""

from __future__ import annotations

import json
import os
import socket
import time
import urllib.error
import urllib.request
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Final

from ..core.internal import HookError, Operation, background, backoff, diagnostics, native
from ._shared import in_thread

_RETRYABLE: Final = (429, 502, 503, 504)
_MAX_GATHERED: Final = 3500  # characters; Slack advises no more than 4,000
PATIENCE_SECONDS = 900.0


@dataclass
class _Message:
    text: str
    op: Operation
    since: float = field(default_factory=time.monotonic)
    settled: Future[None] = field(default_factory=native.future)


@dataclass
class _Failure:
    cause: str
    is_retryable: bool = False
    retry_after: float = 0


class Channel:
    def __init__(self, url: str, timeout: float, name: str) -> None:
        self._url, self._timeout, self._name = url, timeout, name
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._lock = native.RLock()
        self._waiting: deque[_Message] = deque()
        self._is_sending = False

    def post(self, text: str, op: Operation) -> None:
        """Returns at once. `flush()` and exit wait for the message."""
        if self._process != os.getpid():
            self._start_afresh()  # What waits is the parent's to send.
        message = _Message(text, op)
        with self._lock:
            self._waiting.append(message)
            was_sending, self._is_sending = self._is_sending, True
        if not was_sending:
            try:
                in_thread(self._send_waiting)
            except BaseException:
                self._waiting.remove(message)
                self._is_sending = False
                raise
        background.track(message.settled)

    def _send_waiting(self) -> None:
        failures, is_behind = 0, False
        while messages := self._oldest(gathered=is_behind):
            failure = self._send("\n\n".join(message.text for message in messages))
            if failure and failure.is_retryable:
                failures, is_behind = failures + 1, True
                if not failure.retry_after:  # Now, as the process may end before we give up.
                    problem = f"{self._name} has not delivered a message yet ({failure.cause})"
                    diagnostics.warn_once(problem, f"agent-otel: {problem}, and will try again")
                pause = backoff.pause(1 if failure.retry_after else failures) + failure.retry_after
                too_old = time.monotonic() - PATIENCE_SECONDS
                self._settle([message for message in messages if message.since < too_old], failure)
                time.sleep(pause)
            else:
                failures = 0
                self._settle(messages, failure)

    def _oldest(self, gathered: bool) -> list[_Message]:
        """None ends the sending thread's turn."""
        with self._lock:
            waiting = list(self._waiting)
            self._is_sending = bool(waiting)
        size = 0
        for count, message in enumerate(waiting):
            size += len(message.text) + 2
            if count and (size > _MAX_GATHERED or not gathered):
                return waiting[:count]
        return waiting

    def _settle(self, oldest: list[_Message], failure: _Failure | None) -> None:
        for message in oldest:
            self._waiting.popleft()
            if failure:
                error = HookError(f"not delivered: {failure.cause}")
                diagnostics.report_crash(self._name, error, message.op)
            message.settled.set_result(None)

    def _send(self, text: str) -> _Failure | None:
        """A failure's cause leaves out the URL, which some of these errors quote."""
        body = json.dumps({"text": text, "mrkdwn": False, "unfurl_links": False}).encode()
        try:
            # urllib, because requests and httpx both write the URL to their logs.
            request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})
            with urllib.request.urlopen(request, timeout=self._timeout) as response:
                # urllib follows a redirect with a GET, and drops the message.
                is_redirected = response.url != request.full_url
            return _Failure("the URL is redirected") if is_redirected else None
        except urllib.error.HTTPError as error:
            error.close()
            wait = backoff.retry_after(error.headers.get("Retry-After"))
            return _Failure(f"HTTP {error.code}", error.code in _RETRYABLE, wait)
        except urllib.error.URLError as error:  # The request did not get out.
            is_passing = isinstance(error.reason, ConnectionError | TimeoutError | socket.gaierror)
            return _Failure(type(error.reason).__name__, is_passing)
        except Exception as error:  # It may have been posted, and a repeat would page twice.
            return _Failure(type(error).__name__)
