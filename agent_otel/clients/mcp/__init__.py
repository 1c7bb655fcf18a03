"""The Model Context Protocol's SDK, major versions 1 and 2: the tool calls of both its sides."""

from __future__ import annotations

from typing import Any, Final

import mcp
from mcp.server import Server

from ...kit import Attachment, ClientAdapter, Feature
from .. import MCP
from . import connections, own_spans, servers
from .client import Client
from .server import Serving


class McpAdapter(ClientAdapter):
    def accepts(self, target: object) -> bool:
        kinds = (mcp.ClientSession, getattr(mcp, "Client", mcp.ClientSession), Server)
        return isinstance(target, kinds) or servers.is_high_level(target)

    def features(self) -> list[Feature]:
        self.serving = Serving(self)
        return [
            *Client(self).features(),
            *self.serving.features(),
            *own_spans.features(self.serving.attachment_for),
            connections.FEATURE,
        ]

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if servers.is_high_level(target):
            servers.low_level(target)  # Raises before anything is attached.
        return super().attach(target, attachment)

    def remember(self, target: Any, attachment: Attachment) -> None:
        super().remember(target, attachment)
        if servers.is_high_level(target) or isinstance(target, Server):
            server = target if isinstance(target, Server) else servers.low_level(target)
            for part in (server, *own_spans.middleware_of(server)):
                if part is not target:
                    self.pass_on(target, part)
            self.serving.cover(server)


ADAPTER: Final = McpAdapter(MCP)
