"""Strands.

Its hook events carry no run's failure and none is global, so `stream_async`, which every way of
running an agent goes through, is wrapped on the class. Each run then wraps the models and tools.
"""

from __future__ import annotations

from typing import Final

from strands import Agent
from strands.interrupt import InterruptException
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm

from ...kit import Adapter, Feature, outcomes
from ..frameworks import STRANDS
from . import answers, models, own_spans, runs, tools, unsupported
from .run import StrandsRun

outcomes.register_control_flow(InterruptException, outcomes.PAUSED)


class StrandsAdapter(Adapter[StrandsRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | Graph | Swarm)

    def features(self) -> list[Feature]:
        return [
            *runs.features(self),
            *models.FEATURES,
            *tools.features(self),
            answers.STRUCTURED_OUTPUT,
            answers.decisions(self),
            *own_spans.FEATURES,
            unsupported.feature(self),
        ]


ADAPTER: Final = StrandsAdapter(STRANDS, StrandsRun)
