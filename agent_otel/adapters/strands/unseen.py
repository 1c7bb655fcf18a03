"""Ways to reach a model or a tool that pass no middleware. Each says so, once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from strands import Agent

from ...core import diagnostics
from ..loops import LoopAdapter
from ..patching import Seam


def seams(adapter: LoopAdapter) -> list[Seam]:
    paths = {
        "strands.bidi:BidiAgent.start": "BidiAgent",
        "strands.decisions:DecisionModel.ask": "DecisionModel",
    }
    if hasattr(Agent, "structured_output_async"):  # It is deprecated.
        paths["strands:Agent.structured_output_async"] = "structured_output()"
    return [Seam(path, partial(_warning, adapter, what)) for path, what in paths.items()]


def warn(what: str) -> None:
    message = f"agent-otel: Strands' {what} is not recorded, and no hook applies to it"
    diagnostics.warn_once(message, message)


def _warning(adapter: LoopAdapter, what: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def unwatched(owner: Any, *args: Any, **options: Any) -> Any:
        if adapter.attachment_for(owner) is not None:
            warn(what)
        return method(owner, *args, **options)

    return unwatched
