"""CrewAI.

Its event handlers run late and out of order on a thread pool, a cancelled run sends no end, and its
hooks cannot wrap a call or see one fail. So the methods that hold a run, a model call and a tool
call are wrapped, and events are heard as they are emitted.
"""

from __future__ import annotations

from typing import Final

from crewai import Agent, Crew
from crewai.hooks.dispatch import HookAborted
from crewai.llms.base_llm import LLMCallBlockedError

from ...core.internal import outcomes
from ..frameworks import CREWAI
from ..loops import LoopAdapter
from ..patching import Seam
from . import delegation, events, human_input, models, runs, tools
from .run import CrewLoop

outcomes.register_control_flow(HookAborted, outcomes.REJECTED)
outcomes.register_control_flow(LLMCallBlockedError, outcomes.REJECTED, "before_llm_call")


class CrewAIAdapter(LoopAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | Crew)

    def seams(self) -> list[Seam]:
        return [
            # `kickoff_for_each` runs copies.
            Seam("crewai:Crew.copy", self.copying),
            Seam("crewai:Agent.copy", self.copying),
            *runs.seams(self),
            *models.seams(),
            *tools.seams(),
            *delegation.seams(),
            *human_input.seams(),
            *events.seams(),
        ]


ADAPTER: Final = CrewAIAdapter(CREWAI, CrewLoop)
