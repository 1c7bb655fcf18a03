"""A realtime session has a loop of its own, in which nothing opens an operation."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...kit import ALL_CALLS, Adapter, Feature, Route, Seam, refuse_unseen
from .handoffs import AgentRun, active_run


def feature(adapter: Adapter[AgentRun]) -> Feature:
    connect = Seam("agents.realtime:RealtimeSession.__aenter__", partial(_wrap_connect, adapter))
    name = "the refusal of guarded realtime sessions"
    # Older releases need an extra to import it.
    return Feature(name, [Route([connect])], only_if="agents.realtime")


def _wrap_connect(adapter: Adapter[AgentRun], original: Any) -> Any:
    async def connect(session: Any) -> Any:
        active = active_run()
        attachment = adapter.everywhere if active is None else active.attachment
        if attachment.active:
            refuse_unseen("an OpenAI Agents realtime session", *ALL_CALLS, hooks=attachment.hooks)
        return await original(session)

    return connect
