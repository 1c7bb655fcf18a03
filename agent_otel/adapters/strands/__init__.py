"""Strands.

Model and tool calls are seen by middleware. There is no public stage for a whole run, its hooks
hear of no failure, and none is global, so `stream_async`, which every way of running an agent goes
through, is wrapped on the class.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from strands import Agent
from strands.interrupt import InterruptException
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm

from ...core.internal import outcomes
from ..frameworks import STRANDS
from ..loops import LoopAdapter
from ..muting import stand_in
from ..patching import Seam
from . import answers, models, runs, tools, unsupported
from .run import StrandsLoop

outcomes.register_control_flow(InterruptException, outcomes.PAUSED)

_DUPLICATES: Final = (
    "chat",
    "execute_event_loop_cycle",
    "execute_tool",
    "invoke_agent",
    "invoke_graph",
    "invoke_swarm",
)


class StrandsAdapter(LoopAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | Graph | Swarm)

    def seams(self) -> list[Seam]:
        run = partial(runs.wrap_stream, self)
        return [
            Seam("strands:Agent.stream_async", partial(run, "prompt"), ("prompt",)),
            Seam("strands.multiagent.graph:Graph.stream_async", partial(run, "task"), ("task",)),
            Seam("strands.multiagent.swarm:Swarm.stream_async", partial(run, "task"), ("task",)),
            Seam("strands.multiagent.graph:GraphState.should_continue", runs.noting_limit),
            Seam("strands.multiagent.swarm:SwarmState.should_continue", runs.noting_limit),
            Seam("strands.tools._caller:_ToolCaller.__getattr__", partial(runs.wrap_direct, self)),
            Seam("strands.telemetry.tracer:Tracer._start_span", _muting, ("span_name",)),
            *models.seams(),
            *answers.seams(self),
            *tools.seams(),
            *unsupported.seams(self),
        ]


def _muting(start: Callable[..., Any]) -> Callable[..., Any]:
    """Strands' only switch is for the whole process, and is read once, at start-up."""

    def start_span(tracer: Any, span_name: str, *args: Any, **kwargs: Any) -> Any:
        if span_name.startswith(_DUPLICATES) and StrandsLoop.makes_spans():
            return stand_in()
        return start(tracer, span_name, *args, **kwargs)

    return start_span


ADAPTER: Final = StrandsAdapter(STRANDS, StrandsLoop)
