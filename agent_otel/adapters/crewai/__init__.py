"""CrewAI.

Its event handlers run late and out of order on a thread pool, a cancelled run sends no end, and its
hooks cannot wrap a call or see one fail. So the methods that run a crew, an agent, an LLM and a
tool are wrapped, and events are read as they are emitted.
"""

from __future__ import annotations

from typing import Final

from crewai import Agent, Crew

from ...kit import Adapter, Feature, outcomes
from ..frameworks import CREWAI
from . import blocking, delegation, human_input, models, runs, tools
from .run import CrewRun, HookAborted, optional

if HookAborted:
    outcomes.register_control_flow(HookAborted, outcomes.REJECTED)
if _blocked := optional("crewai.llms.base_llm:LLMCallBlockedError"):
    outcomes.register_control_flow(_blocked, outcomes.REJECTED, "before_llm_call")


class CrewAIAdapter(Adapter[CrewRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | Crew)

    def features(self) -> list[Feature]:
        return [
            *runs.features(self),
            *models.features(),
            tools.feature(self),
            tools.refusals(),
            blocking.feature(),
            delegation.feature(),
            *human_input.features(),
        ]


ADAPTER: Final = CrewAIAdapter(CREWAI, CrewRun)
