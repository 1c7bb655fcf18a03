"""A `BidiAgent` passes no middleware, so it may run only where no guard would miss it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ...core.internal import ModelCall, Operation, Run, Step, ToolCall, refuse_unseen
from ..base import Attachment
from ..loops import LoopAdapter
from ..patching import Seam


def seams(adapter: LoopAdapter) -> list[Seam]:
    return [Seam("strands.bidi:BidiAgent.start", partial(_wrap_start, adapter))]


def refuse_bidi(attachment: Attachment, *calls: type[Operation] | Operation) -> None:
    refuse_unseen("Strands' BidiAgent", *calls, hooks=attachment.hooks)


def _wrap_start(adapter: LoopAdapter, start: Callable[..., Awaitable[Any]]) -> Any:
    async def checked(agent: Any, *args: Any, **options: Any) -> Any:
        if (attachment := adapter.attachment_for(agent)) is not None:
            refuse_bidi(attachment, Run, Step, ModelCall, ToolCall)
        return await start(agent, *args, **options)

    return checked
