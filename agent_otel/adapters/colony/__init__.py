"""Colony, through its AROUND hooks, and as a capability for agents built in Ray workers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Final

from polymathera.colony.agents.base import Agent, AgentCapability

from ..base import Attachment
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
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent)

    def name_of(self, agent: Any) -> str:
        # Not its id or its role, which differ from one agent to the next.
        return type(agent).__name__ if agent.agent_type == "general" else str(agent.agent_type)

    def seams(self) -> list[Seam]:
        return [
            *runs.seams(self),
            *calls.seams(self),
            self.inner("polymathera.colony.system:spawn_agents", _spawn, "blueprints"),
        ]

    def attach(self, target: Any, attachment: Attachment) -> Any:
        attachment.on_detach(runs.register_hooks(self, target))
        return super().attach(target, attachment)

    # Kept on the hook registry, because an agent's own dictionary is serialised.

    def own_attachment(self, target: Any) -> Attachment | None:
        return super().own_attachment(target._hook_registry)

    def remember(self, target: Any, attachment: Attachment) -> None:
        super().remember(target.hooks, attachment)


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
    if not any(issubclass(each.cls, AgentOtelCapability) for each in capabilities):
        for own in parent._capabilities.values():
            if isinstance(own, AgentOtelCapability):
                changes["capability_blueprints"] = [*capabilities, own.bind(setup=own._setup)]
    child = copy.copy(blueprint)
    child.kwargs = {**blueprint.kwargs, **changes}
    return child


ADAPTER: Final = ColonyAdapter(COLONY, ColonySession)
