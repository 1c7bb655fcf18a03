"""OpenAI's SDK, with its clients for Azure and Bedrock, and any server that has its API."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Final

from ...kit import Feature, Followed, Response, Route
from .. import OPENAI
from ..stainless import Sending, StainlessAdapter
from . import background
from .endpoints import ENDPOINTS
from .sockets import Sockets

_RUNNERS: Final = {
    "responses": "ResponsesToolRunner.iterate",
    "decisions": "DecisionsToolRunner.run",
}


class OpenAIAdapter(StainlessAdapter):
    endpoints = ENDPOINTS
    unread_paths = (
        r"/images/\w+|/audio/(speech|transcriptions|translations)"
        r"|/videos(/edits|/extensions|/[^/]+/remix)?|/fine_tuning/(jobs|alpha/graders/run)"
        r"|/evals/[^/]+/runs"
    )
    unseen_paths: ClassVar = {
        "a batch": "/batches",
        "an Assistants run": r"/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?",
        "a hosted agent": r"/agents/(sessions(/[^/]+/events)?|automations/[^/]+/invocations)",
        "a voice call": r"/(realtime/calls|live/sessions)(/[^/]+/(accept|fork))?",
    }
    clients = ("OpenAI",)
    providers: ClassVar = {"Azure": "azure.ai.openai", "Bedrock": "aws.bedrock"}

    def features(self) -> list[Feature]:
        sockets = Route(install=Sockets(self).install)
        runners = [
            self.unseen_tools(f"openai.lib.{module}_tool_runner:{kind}{method}")
            for module, method in _RUNNERS.items()
            for kind in ("", "Async")
        ]
        return [*super().features(), Feature("the notice of WebSockets", [sockets]), *runners]

    def describe_other(self, sending: Sending) -> Followed | None:
        return background.describe_poll(sending) or super().describe_other(sending)

    def part_reader(self, body: Mapping[str, Any]) -> Callable[[Response, Any], None] | None:
        return background.read_part if body.get("background") else None


ADAPTER: Final = OpenAIAdapter(OPENAI)
