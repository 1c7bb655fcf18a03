"""The state of one ADK run, and helpers that the adapter's modules share."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import Any, NamedTuple, TypeAlias

from google.genai import types

from ...kit import ActiveRun, Attachment, Run

Events: TypeAlias = AsyncGenerator[Any, None]


class ToolRequest(NamedTuple):
    tool: Any
    args: dict[str, Any]
    context: Any


class AdkRun(ActiveRun):
    # Raised from a tool, a guard's crash would reach `on_tool_error_callback`, which can hide it.
    defers_tool_errors = True
    wraps_signals = True

    def __init__(self, attachment: Attachment, run: Run, is_runner: bool = False) -> None:
        super().__init__(attachment, run)
        self.is_runner = is_runner
        # Takes over the next call of `generate_content_async`.
        self.on_request: Callable[..., Events] | None = None
        # Tool calls that ADK has begun and whose tools have not run, by the id of their context.
        self.pending: dict[int, ToolRequest] = {}
        # Without ADK's `PluginManager`: the agent, id and tool of each call that guards have seen.
        # It is shared, because an agent's events also pass through the agents around it.
        outer = AdkRun.current()
        self.judged: set[tuple[str, str, str]] = outer.judged if outer else set()
        # Vetoed answers with their reasons, by position in the history, which ADK rebuilds.
        self.vetoed: list[tuple[int, list[Any]]] = []


def as_content(value: Any, role: str) -> Any:
    """Hooks may give plain text where ADK wants a `Content`."""
    if value is None or isinstance(value, types.Content):
        return value
    return types.Content(role=role, parts=[types.Part(text=str(value))])


def failure_in(response: Any) -> str | None:
    """A model's refusal or fault is a response, or an event, with a code and no content."""
    if response.error_code and not (response.content and response.content.parts):
        return str(response.error_message or response.error_code)
    return None


def waits_for_person(actions: Any) -> bool:
    return bool(actions.requested_tool_confirmations or actions.requested_auth_configs)
