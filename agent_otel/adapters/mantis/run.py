"""The state of one run of a Mantis agent."""

from __future__ import annotations

from typing import Any, Final

from ...kit import ActiveRun, Halt, ModelCall

AGENT: Final = "mantis_agent:Agent"


class MantisRun(ActiveRun):
    carrier = Halt  # Mantis retries a model call on an `Exception`.
    defers_tool_errors = True
    rewrites_step_output = False

    provider: Any = None  # The object whose `stream` method the agent calls.
    latest_call: ModelCall | None = None  # Of those that the loop made, as against a tool.
    streams_events = False

    @property
    def reply(self) -> Any:
        return self.latest_call and self.latest_call.output
