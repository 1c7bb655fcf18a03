"""Asks Claude Code what its messages do not say. The task that reads them must never ask."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Final

from ...core.internal import diagnostics
from ...kit import (
    field,
    peek,
)

_TIMEOUT: Final = 10


class Questions:
    def __init__(self, query: Any) -> None:
        self._query = query

    async def is_bare(self) -> bool:
        """It then accepts our hooks and never calls them. An edited settings file can cause it."""
        return field(await self._ask("get_hooks_listing"), "bareMode") is not None

    async def totals(self) -> dict[str, Any] | None:
        """The session's tokens so far, by model."""
        session = field(await self._ask("get_usage", skip_behaviors=True), "session")
        if isinstance(totals := field(session, "model_usage"), dict):
            return totals
        diagnostics.warn_once(
            "claude totals",
            "agent-otel: Claude Code did not give its token totals, so a budget sees a sub-agent's "
            "output only when the turn ends",
        )
        return None

    async def _ask(self, subtype: str, **fields: Any) -> Any:
        if send := peek(self._query, "_send_control_request", "what a sub-agent has spent so far"):
            with suppress(Exception):  # The SDK raises plain exceptions for refusals and timeouts.
                return await send({"subtype": subtype, **fields}, _TIMEOUT)
        return None
