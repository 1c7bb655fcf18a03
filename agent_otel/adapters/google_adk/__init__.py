"""Google ADK, through the public methods that run a runner, an agent, a model and a tool.

Plugins are not enough: they belong to one runner, cannot wrap a call, and get no callback when a
run is cancelled or an agent transfers. The user's callbacks and plugins run outside our wrappers.
"""

from __future__ import annotations

from typing import Any, Final

from google.adk.agents import BaseAgent
from google.adk.apps import App
from google.adk.runners import Runner

from ...kit import (
    ALL_CALLS,
    Adapter,
    Attachment,
    Call,
    Feature,
    ModelCall,
    Route,
    Run,
    Seam,
    Step,
    ToolCall,
    during,
    joined,
    outcomes,
    refuse_unseen,
)
from ..frameworks import GOOGLE_ADK
from . import models, runs, telemetry, tools
from .run import AdkRun

_NODE: Final = Seam("google.adk.workflow:BaseNode")


class AdkAdapter(Adapter[AdkRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, (Runner, App, _NODE.value or BaseAgent))

    def attachment_for(self, target: Any) -> Attachment | None:
        """The hooks of a runner, of its app and of its root agent add up."""
        owners = (target, target.app, target.agent) if isinstance(target, Runner) else ()
        return joined([*map(self.own_attachment, owners)]) or super().attachment_for(target)

    def features(self) -> list[Feature]:
        runner = Seam(
            "google.adk.runners:Runner.run_async",
            self.intercept(Run, self._runner_call, is_async=True),
            ("user_id", "session_id", "new_message"),
        )
        agent = Seam("google.adk.agents:BaseAgent.run_async", self._wrap_agent, ("parent_context",))
        return [
            Feature("runs", [Route([runner, agent])], sees=ALL_CALLS),
            Feature("workflows", [Route([_NODE])], only_if="google.adk.workflow"),
            self._live("google.adk.runners:Runner.run_live"),
            self._live("google.adk.agents:BaseAgent.run_live"),
            Feature(
                "the outcome of a run that reaches max_llm_calls",
                [_ending("agents.invocation_context:LlmCallsLimitExceededError", outcomes.STOPPED)],
            ),
            Feature(
                "the outcome of a call that a workflow node pauses",
                [_ending("workflow._errors:NodeInterruptedError", outcomes.PAUSED)],
                only_if="google.adk.workflow",
            ),
            *models.FEATURES,
            *tools.FEATURES,
            *telemetry.FEATURES,
        ]

    def _runner_call(self, run_async: Any, runner: Any, /, **options: Any) -> Call | None:
        if (attachment := self.attachment_for(runner)) is None:
            return None
        return runs.runner_call(attachment, run_async, runner, options)

    def _wrap_agent(self, run_async: Any) -> Any:
        # The root agent has no run of its own, but its events are read as any other agent's.
        reading = during(AdkRun, runs.agent_events)(run_async)
        return self.intercept(Run, self._agent_call, is_async=True)(reading)

    def _agent_call(self, run_async: Any, agent: Any, parent_context: Any) -> Call | None:
        if (attachment := self.attachment_for(agent)) is None:
            return None
        return runs.agent_call(attachment, run_async, agent, parent_context)

    def _live(self, path: str) -> Feature:
        def wrap(run_live: Any) -> Any:
            def refuse_if_guarded(target: Any, *args: Any, **options: Any) -> Any:
                if (attachment := self.attachment_for(target)) is not None:
                    refuse_unseen("ADK's run_live", *ALL_CALLS, hooks=attachment.hooks)
                return run_live(target, *args, **options)

            return refuse_if_guarded

        routes = [Route([Seam(path, wrap)])]
        return Feature("live connections", routes, sees=(Step, ModelCall, ToolCall), only_if=path)


def _ending(path: str, outcome: str) -> Route:
    """Gives an outcome to an exception that ADK raises for control flow."""
    seam = Seam(f"google.adk.{path}", is_undocumented=True)
    by = outcomes.STEP_LIMIT if outcome == outcomes.STOPPED else None
    return Route([seam], install=lambda _: outcomes.register_control_flow(seam.value, outcome, by))


ADAPTER: Final = AdkAdapter(GOOGLE_ADK, AdkRun)
