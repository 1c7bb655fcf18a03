"""Sends our own control requests to Claude Code, over the connection's transport."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from itertools import count
from typing import Any, Final

import anyio

from ...core.internal import diagnostics, loops
from ...kit import field

_TIMEOUT: Final = 10
_ID_PREFIX: Final = "agent_otel_"


class ControlChannel:
    """The task that reads the transport delivers the replies, so it must never wait for one."""

    def __init__(self, client: Any) -> None:
        self.write: Callable[[str], Awaitable[Any]] | None = None  # The transport's, while open.
        self._client, self._ids = client, count()
        self._waiting: dict[str, anyio.Event] = {}
        self._replies: dict[str, Any] = {}
        self._tasks: dict[anyio.CancelScope, object] = {}

    async def is_bare(self) -> bool:
        """In bare mode, Claude Code accepts our hooks and never calls them."""
        return field(await self.request("get_hooks_listing"), "bareMode") is not None

    async def totals(self) -> dict[str, Any] | None:
        """The session's tokens so far, by model."""
        session = field(await self.request("get_usage", skip_behaviors=True), "session")
        if isinstance(totals := field(session, "model_usage"), dict):
            return totals
        diagnostics.warn_once(
            "claude totals",
            "agent-otel: Claude Code did not give its token totals, so a budget sees a sub-agent's "
            "output only when the turn ends",
        )
        return None

    def interrupt_soon(self, is_still_needed: Callable[[], bool]) -> None:
        """Interrupt from another task, so that the reply to a hook is sent first."""
        scope = anyio.CancelScope()

        async def interrupt() -> None:
            with scope, suppress(Exception):  # The turn may have ended by itself.
                if is_still_needed():
                    # A client's `receive_response` must know, or it may wait for another result.
                    await (self._client.interrupt() if self._client else self.request("interrupt"))
            del self._tasks[scope]

        self._tasks[scope] = _spawn(interrupt)

    async def request(self, subtype: str, *, wait: bool = True, **fields: Any) -> Any:
        """Claude Code's reply, or None if it refuses, is too slow or has exited."""
        key = f"{_ID_PREFIX}{next(self._ids)}"
        frame = {"type": "control_request", "request_id": key}
        replied = self._waiting[key] = anyio.Event()
        try:
            with anyio.move_on_after(_TIMEOUT):
                if await self._send(frame | {"request": {"subtype": subtype, **fields}}) and wait:
                    await replied.wait()
        finally:
            del self._waiting[key]
        return self._replies.pop(key, None)

    async def respond(self, request: dict[str, Any], response: dict[str, Any]) -> None:
        """Answer a control request of Claude Code's in the SDK's place."""
        reply = {"subtype": "success", "request_id": request["request_id"], "response": response}
        await self._send({"type": "control_response", "response": reply})

    def take_reply(self, frame: dict[str, Any]) -> bool:
        """Whether `frame` answers a request of ours, and so is not for the SDK."""
        reply = frame.get("response") if frame.get("type") == "control_response" else None
        if (key := str(field(reply, "request_id"))) in self._waiting:
            self._replies[key] = field(reply, "response")
            self._waiting[key].set()
        return key.startswith(_ID_PREFIX)

    def close(self) -> None:
        self.write = None
        for replied in self._waiting.values():
            replied.set()
        for scope in self._tasks:
            scope.cancel()

    async def _send(self, frame: dict[str, Any]) -> bool:
        with suppress(Exception):  # The SDK reports a broken transport to the user itself.
            if self.write is not None:
                await self.write(json.dumps(frame) + "\n")
                return True
        return False


def _spawn(function: Callable[[], Any]) -> object:
    """The SDK runs on asyncio and on trio, and anyio starts tasks only inside a task group."""
    if loops.running() is not None:
        return asyncio.create_task(function())
    return import_module("trio.lowlevel").spawn_system_task(function)
