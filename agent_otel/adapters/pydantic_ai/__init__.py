"""Pydantic AI, through a capability.

A built agent cannot be given one and there is no global list, so `Agent.iter`, through which
every way of running goes, is wrapped to add it to each run.
"""

from __future__ import annotations

from typing import Any, Final

from pydantic_ai import Agent, exceptions
from pydantic_ai.agent import WrapperAgent

from ...kit import (
    ALL_CALLS,
    Attachment,
    Feature,
    Route,
    Seam,
    Spans,
    joined,
    outcomes,
    refuse_unseen,
)
from ...kit.durable import support_temporal
from ...kit.durable.copies import SandboxedAdapter
from ..frameworks import PYDANTIC_AI
from . import durable, outputs
from .capability import Translation
from .recovery import support_recovery
from .run import PydanticRun

outcomes.register_control_flow(exceptions.ApprovalRequired, outcomes.PAUSED)
outcomes.register_control_flow(exceptions.CallDeferred, outcomes.PAUSED)
outcomes.register_control_flow(exceptions.SkipToolExecution, outcomes.OK)
outcomes.register_control_flow(exceptions.UsageLimitExceeded, outcomes.STOPPED)
outcomes.register_control_flow(exceptions.RunTimedOut, outcomes.STOPPED)
outcomes.register_control_flow(exceptions.RunCancelled, outcomes.CANCELLED)
support_temporal()
support_recovery()


class PydanticAIAdapter(SandboxedAdapter[PydanticRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | WrapperAgent)

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        super().instrument(_innermost(target), hooks, spans)
        return target

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(_innermost(target))
        return target

    def attachment_for(self, target: Any) -> Attachment | None:
        found = super().attachment_for(target)
        if PydanticRun.current() is None and durable.in_activity():
            # A sub-agent, in a tool whose caller's run is in the workflow.
            return joined([found, *self.attached(durable.is_caller_of_this_activity)])
        return found

    def features(self) -> list[Feature]:
        iterate = Seam("pydantic_ai:Agent.iter", self._wrap_iter, ("capabilities",))
        # The first is called as each session opens; the second only once for them all.
        sessions = ("Agent._resolve_realtime_session", "AbstractAgent.realtime")
        return [
            Feature("runs and their calls", [Route([iterate])], sees=ALL_CALLS),
            Feature(
                "the refusal of guarded realtime sessions",
                [Route([Seam(f"pydantic_ai.agent:{s}", self._wrap_realtime)]) for s in sessions],
            ),
            outputs.FUNCTIONS,
        ]

    def _wrap_iter(self, original: Any) -> Any:
        def iterate(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := self.attachment_for(agent)) is not None:
                own = options.get("capabilities") or ()
                options["capabilities"] = [*own, *Translation(attachment, agent).and_companion()]
            return original(agent, *args, **options)

        return iterate

    def _wrap_realtime(self, original: Any) -> Any:
        def unwatched(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := self.attachment_for(_innermost(agent))) is not None:
                what = "a Pydantic AI realtime session"
                refuse_unseen(what, *ALL_CALLS, hooks=attachment.hooks)
            return original(agent, *args, **options)

        return unwatched


def _innermost(agent: Any) -> Any:
    return _innermost(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


ADAPTER: Final[PydanticAIAdapter] = PydanticAIAdapter(PYDANTIC_AI, PydanticRun)
