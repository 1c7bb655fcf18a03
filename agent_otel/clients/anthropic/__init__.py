"""Anthropic's SDK, with its clients for the clouds."""

from __future__ import annotations

from typing import ClassVar, Final

from ...kit import Feature
from .. import ANTHROPIC
from ..stainless import StainlessAdapter
from . import runner, tools
from .endpoints import ENDPOINTS


class AnthropicAdapter(StainlessAdapter):
    endpoints = ENDPOINTS
    unread_paths = "/v1/dreams"
    unseen_paths: ClassVar = {
        "a batch": "/v1/messages/batches",
        "a hosted agent": r"/v1/(sessions(/[^/]+/events)?|deployments/[^/]+/run)",
        "the retired Text Completions API": "/v1/complete",
    }
    clients = ("Anthropic", "AnthropicBedrock", "AnthropicVertex")
    providers: ClassVar = {
        "Bedrock": "aws.bedrock",
        "Vertex": "gcp.vertex_ai",
        "Foundry": "azure.ai.inference",
    }

    def features(self) -> list[Feature]:
        session = self.unseen_tools(
            "anthropic.lib.tools._beta_session_runner:SessionToolRunner.__init__"
        )
        return [*super().features(), runner.feature(self), tools.feature(self), session]


ADAPTER: Final = AnthropicAdapter(ANTHROPIC, runner.RunnerRun)
