"""Pydantic AI, through a capability.

A built agent cannot be given one and there is no global list, so `Agent.iter`, through which
every way of running goes, is wrapped to add it to each run.
"""

from __future__ import annotations

from typing import Any, Final

from pydantic_ai import Agent, exceptions
from pydantic_ai.agent import WrapperAgent

from ...core import diagnostics, outcomes
from ..base import Spans
from ..frameworks import PYDANTIC_AI
from ..loops import LoopAdapter
from ..patching import Seam
from . import outputs
from .capability import Translation
from .loop import PydanticLoop

outcomes.register_control_flow(exceptions.ApprovalRequired, outcomes.PAUSED)
outcomes.register_control_flow(exceptions.CallDeferred, outcomes.PAUSED)
outcomes.register_control_flow(exceptions.SkipToolExecution, outcomes.OK)
outcomes.register_control_flow(exceptions.UsageLimitExceeded, outcomes.STOPPED)
outcomes.register_control_flow(exceptions.RunTimedOut, outcomes.STOPPED)
outcomes.register_control_flow(exceptions.RunCancelled, outcomes.CANCELLED)


class PydanticAIAdapter(LoopAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | WrapperAgent)

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        super().instrument(_innermost(target), hooks, spans)
        return target

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(_innermost(target))
        return target

    def seams(self) -> list[Seam]:
        return [
            Seam("pydantic_ai:Agent.iter", self._wrap_iter, ("capabilities",)),
            Seam("pydantic_ai.agent:AbstractAgent.realtime", self._wrap_realtime),
            *outputs.seams(),
        ]

    def _wrap_iter(self, original: Any) -> Any:
        def iterate(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := self.attachment_for(agent)) is not None:
                own = options.get("capabilities") or ()
                options["capabilities"] = [*own, Translation(attachment, agent)]
            return original(agent, *args, **options)

        return iterate

    def _wrap_realtime(self, original: Any) -> Any:
        def unwatched(agent: Any, *args: Any, **options: Any) -> Any:
            if self.attachment_for(_innermost(agent)) is not None:
                diagnostics.warn_once(
                    "pydantic_ai.realtime",
                    "agent-otel: a Pydantic AI realtime session is not recorded, "
                    "and no hook applies to it",
                )
            return original(agent, *args, **options)

        return unwatched


def _innermost(agent: Any) -> Any:
    return _innermost(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


ADAPTER: Final[PydanticAIAdapter] = PydanticAIAdapter(PYDANTIC_AI, PydanticLoop)
