"""Colony, through its AROUND hooks, and as a capability for agents built in Ray workers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Final

from polymathera.colony.agents.base import Agent, AgentCapability

from ...core.internal import Hooks
from ...kit import (
    Adapter,
    Attachment,
    Feature,
    ModelCall,
    Route,
    Seam,
    Spans,
    Step,
    ToolCall,
    during,
)
from ..frameworks import COLONY
from . import hooks, loop, models, tools
from .run import BASE, PROPAGATOR, TRACE_CONTEXT, ColonyRun, predecessor

__all__ = ["AgentOtelCapability"]

_CALLS: Final = (Step, ModelCall, ToolCall)


class AgentOtelCapability(AgentCapability):
    """Instruments its agent, and every child that the agent spawns, wherever they are built.

    `setup(agent)` is called first, in the agent's own process: the place for `agent_otel.setup()`
    and for `agent_otel.instrument(agent, hooks=...)`.
    """

    def __init__(self, agent: Any, setup: Callable[[Any], object] | None = None) -> None:
        super().__init__(agent)
        self._setup = setup

    @classmethod
    def bind(cls, **kwargs: Any) -> Any:
        return super().bind(**kwargs).with_composition(events_only=True)  # It offers no action.

    def rebind(self) -> Any:
        """A blueprint of this capability, for a child or a resumed agent."""
        return self.bind(setup=self._setup)

    async def initialize(self) -> None:
        if self._setup is not None:
            self._setup(self.agent)
        ADAPTER.instrument(self.agent, None, None)

    async def stream_events_to_queue(self, *args: Any, **kwargs: Any) -> None:
        """The default would hand the agent's policy each blackboard write once more."""

    async def serialize_suspension_state(self, state: Any) -> Any:
        return state

    async def deserialize_suspension_state(self, state: Any) -> None:
        pass


class ColonyAdapter(Adapter[ColonyRun]):
    # Colony rebuilds a resumed agent from its class alone. By the id of each suspended agent: the
    # blueprints of our capability, and the hooks and the choice of spans, for its successor.
    _suspended: ClassVar[dict[str, tuple[list[Any], Hooks | None, Spans]]] = {}

    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent)

    def features(self) -> list[Feature]:
        resuming = [
            Seam(f"{BASE}:Agent.serialize_suspension_state", self._noting_suspension),
            Seam(f"{BASE}:Agent.set_manager", self._resuming),
        ]
        spawn = Seam(
            "polymathera.colony.system:spawn_agents", during(ColonyRun, _spawn), ("blueprints",)
        )
        return [
            hooks.feature(self),
            loop.feature(self),
            models.feature(self),
            models.DEPLOYMENTS,
            tools.EXCEPTIONS,
            # Without these two, an agent would go on without its guards.
            Feature("resumed agents", [Route(resuming)], sees=_CALLS),
            Feature("spawned children", [Route([spawn])], sees=_CALLS),
        ]

    def attach(self, target: Any, attachment: Attachment) -> Any:
        attachment.on_detach(hooks.register(self, target))
        return super().attach(target, attachment)

    # The attachment is kept on the hook registry, because an agent's own dictionary is serialised.

    def own_attachment(self, target: Any) -> Attachment | None:
        return super().own_attachment(target.hooks)

    def remember(self, target: Any, attachment: Attachment) -> None:
        super().remember(target.hooks, attachment)

    def _noting_suspension(self, serialize: Any) -> Any:
        async def noting(agent: Any, *args: Any, **kwargs: Any) -> Any:
            if (attachment := self.own_attachment(agent)) is not None:
                blueprints = _own_blueprints(agent)
                is_set_up_anew = any(blueprint.setup for blueprint in blueprints)
                guards = None if is_set_up_anew else attachment.hooks
                self._suspended[agent.agent_id] = blueprints, guards, attachment.spans
            return await serialize(agent, *args, **kwargs)

        return noting

    def _resuming(self, set_manager: Any) -> Any:
        """The manager calls this just before it initialises the agent and its capabilities."""

        def resuming(agent: Any, *args: Any, **kwargs: Any) -> Any:
            if kept := self._suspended.pop(predecessor(agent) or "", None):
                blueprints, guards, spans = kept
                if not _has_ours(agent.capability_blueprints):
                    agent.capability_blueprints = [*agent.capability_blueprints, *blueprints]
                self.instrument(agent, guards, spans)
            return set_manager(agent, *args, **kwargs)

        return resuming


def _own_blueprints(agent: Any) -> list[Any]:
    capabilities = agent.get_capabilities_by_class(AgentOtelCapability)
    return [own.rebind() for own in capabilities]


def _has_ours(blueprints: list[Any]) -> bool:
    return any(issubclass(each.cls, AgentOtelCapability) for each in blueprints)


async def _spawn(active: ColonyRun, spawn: Any, blueprints: list[Any], **options: Any) -> Any:
    with active.contain:
        blueprints = [_as_child(blueprint, active.run.instance) for blueprint in blueprints]
    return await spawn(blueprints, **options)


def _as_child(blueprint: Any, parent: Any) -> Any:
    """A copy that has the current trace context, and the parent's capability if it has one."""
    carrier: dict[str, str] = {}
    PROPAGATOR.inject(carrier)
    parameters = {**blueprint.metadata.parameters, TRACE_CONTEXT: carrier}
    changes = {"metadata": blueprint.metadata.model_copy(update={"parameters": parameters})}
    capabilities = blueprint.capability_blueprints
    if not _has_ours(capabilities) and (inherited := _own_blueprints(parent)):
        changes["capability_blueprints"] = [*capabilities, *inherited]
    child = copy.copy(blueprint)
    child.kwargs = {**blueprint.kwargs, **changes}
    return child


ADAPTER: Final = ColonyAdapter(COLONY, ColonyRun)
