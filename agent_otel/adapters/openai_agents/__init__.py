"""The OpenAI Agents SDK.

Its extension points are not enough. Trace processors go silent when the SDK's own tracing is off,
which is how users keep prompts from being uploaded, and cannot steer; `RunHooks` hear of no error
or cancellation. So the functions of its loop that hold a run, a turn and a call are wrapped.
"""

from __future__ import annotations

from weakref import WeakSet

import agents

from ...core.internal import outcomes
from ..base import Attachment, _attaching
from ..durable import support_temporal
from ..durable.copies import SandboxedAdapter
from ..frameworks import OPENAI_AGENTS, Framework
from ..patching import Seam
from . import groups, models, realtime, runs, tools

outcomes.register_control_flow(agents.MaxTurnsExceeded, outcomes.STOPPED, outcomes.STEP_LIMIT)
for _tripwire in (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
):
    outcomes.register_control_flow(_tripwire, outcomes.REJECTED, "guardrail")
support_temporal()


class OpenAIAgentsAdapter(SandboxedAdapter):
    def __init__(self, framework: Framework) -> None:
        self._attached: WeakSet[Attachment] = WeakSet()
        super().__init__(framework)

    def attach_everywhere(self, attachment: Attachment) -> None:
        super().attach_everywhere(attachment)
        self._attached.add(attachment)

    def _makes_spans(self) -> bool:
        with _attaching:
            return any(each.active and each.spans is not False for each in self._attached)

    def accepts(self, target: object) -> bool:
        return isinstance(target, agents.Agent)

    def seams(self) -> list[Seam]:
        return [
            Seam("agents:Agent.clone", self.copying),
            *groups.seams(self, self._makes_spans),
            *runs.seams(self),
            *models.seams(self),
            *tools.seams(self),
            *realtime.seams(self),
        ]


ADAPTER = OpenAIAgentsAdapter(OPENAI_AGENTS)
