"""The OpenAI Agents SDK.

Its trace processors are not used: they go silent when its tracing is off, which is how users keep
prompts from being uploaded. The `Runner` is wrapped, and each run is given `RunHooks` that say
which model and which tool to wrap.
"""

from __future__ import annotations

from typing import Final
from weakref import WeakSet

import agents

from ...kit import Attachment, Feature, Route, Seam, outcomes
from ...kit.durable import support_temporal
from ...kit.durable.copies import SandboxedAdapter
from ...kit.patching import attach_lock
from ..frameworks import OPENAI_AGENTS
from . import built_in_tools, groups, models, realtime, runs, steps, tools
from .handoffs import AgentRun

outcomes.register_control_flow(agents.MaxTurnsExceeded, outcomes.STOPPED, outcomes.STEP_LIMIT)
for _tripwire in (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
):
    outcomes.register_control_flow(_tripwire, outcomes.REJECTED, "guardrail")
support_temporal()


class OpenAIAgentsAdapter(SandboxedAdapter[AgentRun]):
    def __init__(self) -> None:
        self._attached: WeakSet[Attachment] = WeakSet()
        super().__init__(OPENAI_AGENTS, AgentRun)

    def accepts(self, target: object) -> bool:
        return isinstance(target, agents.Agent)

    def activate(self, attachment: Attachment) -> None:
        super().activate(attachment)
        self._attached.add(attachment)

    def features(self) -> list[Feature]:
        return [
            runs.feature(self),
            runs.STREAMING,
            steps.FEATURE,
            models.REPLACED_METHODS,
            models.TIMEOUTS,
            *tools.FEATURES,
            *built_in_tools.FEATURES,
            Feature("the hooks of clones", [Route([Seam("agents:Agent.clone", self.copying)])]),
            groups.feature(self.framework, self._makes_spans),
            realtime.feature(self),
        ]

    def _makes_spans(self) -> bool:
        with attach_lock:
            return any(each.active and each.spans is not False for each in self._attached)


ADAPTER: Final = OpenAIAgentsAdapter()
