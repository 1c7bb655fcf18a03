"""A realtime session has a loop of its own, in which nothing opens an operation."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...core.internal import ModelCall, Run, Step, ToolCall, refuse_unseen
from ..base import Adapter
from ..patching import Seam
from .journey import current_journey


def seams(adapter: Adapter) -> list[Seam]:
    return [Seam("agents.realtime:RealtimeSession.__aenter__", partial(_wrap_connect, adapter))]


def _wrap_connect(adapter: Adapter, original: Any) -> Any:
    async def connect(session: Any) -> Any:
        journey = current_journey.get()
        attachment = journey.attachment if journey and journey.runs else adapter.everywhere
        if attachment is not None and attachment.active:
            what = "an OpenAI Agents realtime session"
            refuse_unseen(what, Run, Step, ModelCall, ToolCall, hooks=attachment.hooks)
        return await original(session)

    return connect
