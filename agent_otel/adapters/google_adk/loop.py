"""What the parts of the ADK adapter share."""

from __future__ import annotations

from typing import Any, Final

from google.genai import types

from ...core.internal import Run
from ..base import Attachment, Containment
from ..frameworks import GOOGLE_ADK
from ..loops import Loop

contain: Final = Containment(f"{GOOGLE_ADK.name} adapter")


class AdkLoop(Loop):
    def __init__(self, attachment: Attachment, run: Run, is_runner: bool) -> None:
        super().__init__(attachment, run)
        self.is_runner = is_runner
        # Vetoed answers and the reasons, by their place in the history, which ADK builds anew.
        self.vetoed: list[tuple[int, list[Any]]] = []


def as_content(value: Any, role: str) -> Any:
    """Hooks may give plain text where ADK wants a `Content`."""
    if value is None or isinstance(value, types.Content):
        return value
    return types.Content(role=role, parts=[types.Part(text=str(value))])


def is_failure(response: Any) -> bool:
    """A model's refusal or fault comes as a response, or an event, with a code and no content."""
    return bool(response.error_code) and not (response.content and response.content.parts)


def waits_for_person(actions: Any) -> bool:
    return bool(actions.requested_tool_confirmations or actions.requested_auth_configs)
