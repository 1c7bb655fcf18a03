"""Whether other libraries' spans become metrics. `instrument()` decides, and telemetry obeys."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final

from .adapter import Adapter
from .client_adapter import ClientAdapter

are_watched = False

# Words in tracers' names that stand for a framework, besides the name of its adapter.
_ALIASES: Final = {
    "langchain": ("langgraph", "langsmith"),
    "google_adk": ("gcp_vertex_agent",),
}


def are_repeats(tracer: str) -> bool:
    """Whether this tracer tells of a framework whose every agent has our adapter."""
    return any(
        adapter.everywhere.active and is_about(tracer, name)
        for name, adapter in tuple(Adapter.loaded.items())
        # An instrumentor of a provider's SDK may see requests that we do not.
        if name == "mcp" or not isinstance(adapter, ClientAdapter)
    )


@lru_cache(maxsize=1_000)
def is_about(tracer: str, framework: str) -> bool:
    """Whether the name of a tracer, or of an instrumentor's distribution, has the framework's."""
    words = re.sub(r"\W", "_", f"_{tracer.lower()}_")
    return any(f"_{word}_" in words for word in (framework, *_ALIASES.get(framework, ())))
