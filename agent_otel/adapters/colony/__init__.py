"""Colony, through its AROUND hooks, and as a capability for agents built in Ray workers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Final

from polymathera.colony.agents.base import Agent, AgentCapability

from ...core.internal import Hooks
from ..base import Attachment, Spans
from ..frameworks import COLONY
from ..patching import Seam
from ..session import Session
from ..session_adapter import SessionAdapter
from . import calls, runs
from .calls import ColonySession

__all__ = ["AgentOtelCapability"]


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


class ColonyAdapter(SessionAdapter):
    # Colony rebuilds a resumed agent from its class alone. By the id of each suspended agent: the
    # blueprints of our capability, and the hooks and the choice of spans, for its successor.
    _suspended: ClassVar[dict[str, tuple[list[Any], Hooks | None, Spans]]] = {}

    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent)

    def name_of(self, agent: Any) -> str:
        # Not its id or its role, which differ from one agent to the next.
        return type(agent).__name__ if agent.agent_type == "general" else str(agent.agent_type)

    def seams(self) -> list[Seam]:
        return [
            Seam(f"{runs.BASE}:Agent.serialize_suspension_state", self._noting_suspension),
            Seam(f"{runs.BASE}:Agent.set_manager", self._resuming),
            *runs.seams(self),
            *calls.seams(self),
            self.inner("polymathera.colony.system:spawn_agents", _spawn, "blueprints"),
        ]

    def attach(self, target: Any, attachment: Attachment) -> Any:
        attachment.on_detach(runs.register_hooks(self, target))
        return super().attach(target, attachment)

    # Kept on the hook registry, because an agent's own dictionary is serialised.

    def own_attachment(self, target: Any) -> Attachment | None:
        return super().own_attachment(target.hooks)

    def remember(self, target: Any, attachment: Attachment) -> None:
        super().remember(target.hooks, attachment)

    def _noting_suspension(self, serialize: Any) -> Any:
        async def noting(agent: Any, *args: Any, **kwargs: Any) -> Any:
            if (attachment := self.own_attachment(agent)) is not None:
                blueprints = _own_blueprints(agent)
                is_set_up_anew = any(blueprint.setup for blueprint in blueprints)
                hooks = None if is_set_up_anew else attachment.hooks
                self._suspended[agent.agent_id] = blueprints, hooks, attachment.spans
            return await serialize(agent, *args, **kwargs)

        return noting

    def _resuming(self, set_manager: Any) -> Any:
        """The manager calls this just before it initialises the agent and its capabilities."""

        def resuming(agent: Any, *args: Any, **kwargs: Any) -> Any:
            if kept := self._suspended.pop(runs.predecessor(agent) or "", None):
                blueprints, hooks, spans = kept
                if not _has_ours(agent.capability_blueprints):
                    agent.capability_blueprints = [*agent.capability_blueprints, *blueprints]
                self.instrument(agent, hooks, spans)
            return set_manager(agent, *args, **kwargs)

        return resuming


def _own_blueprints(agent: Any) -> list[Any]:
    capabilities = agent.get_capabilities_by_class(AgentOtelCapability)
    return [own.bind(setup=own._setup) for own in capabilities]


def _has_ours(blueprints: list[Any]) -> bool:
    return any(issubclass(each.cls, AgentOtelCapability) for each in blueprints)


async def _spawn(session: Session, spawn: Any, blueprints: list[Any], **options: Any) -> Any:
    with session.contain:
        blueprints = [_as_child(blueprint, session.agent) for blueprint in blueprints]
    return await spawn(blueprints, **options)


def _as_child(blueprint: Any, parent: Any) -> Any:
    """A copy that has the current trace context, and the parent's capability if it has one."""
    carrier: dict[str, str] = {}
    runs.PROPAGATOR.inject(carrier)
    parameters = {**blueprint.metadata.parameters, runs.TRACE_CONTEXT: carrier}
    changes = {"metadata": blueprint.metadata.model_copy(update={"parameters": parameters})}
    capabilities = blueprint.capability_blueprints
    if not _has_ours(capabilities) and (inherited := _own_blueprints(parent)):
        changes["capability_blueprints"] = [*capabilities, *inherited]
    child = copy.copy(blueprint)
    child.kwargs = {**blueprint.kwargs, **changes}
    return child


ADAPTER: Final = ColonyAdapter(COLONY, ColonySession)
