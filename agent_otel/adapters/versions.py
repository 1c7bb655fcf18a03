"""The framework releases that we support and test.

The extras in pyproject.toml, the table in the manual and the test matrix are generated from this
table: run `make versions` after changing it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final


@dataclass(frozen=True)
class Distribution:
    name: str
    floor: str
    newest: str  # The release that the full contract runs on.
    excluded: tuple[str, ...] = ()
    is_checked: bool = False  # For one of `others`: its floor holds too, if it is installed.


@dataclass(frozen=True)
class Versions:
    main: Distribution  # The one whose version is checked when attaching.
    others: tuple[Distribution, ...] = ()
    # For each frozen app, its date and its release of `main`. The oldest app sets the floors.
    frozen: Mapping[str, str] = field(default_factory=dict)

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        return (self.main, *self.others)


# Exo is absent because it is not on PyPI: the project called `exo` there is unrelated.
VERSIONS: Final[Mapping[str, Versions]] = {
    "langchain": Versions(
        Distribution("langchain-core", floor="1.2.5", newest="1.9.6"),
        others=(
            Distribution("langgraph", floor="1.0.5", newest="1.3.6", is_checked=True),
            Distribution("langchain", floor="1.2.0", newest="1.7.1"),
        ),
        frozen={"2026-01-01": "1.2.5", "2026-07-01": "1.4.8"},
    ),
    "openai_agents": Versions(
        Distribution("openai-agents", floor="0.6.4", newest="0.28.0"),
        frozen={"2026-01-01": "0.6.4", "2026-07-01": "0.17.7"},
    ),
    "pydantic_ai": Versions(
        Distribution("pydantic-ai-slim", floor="1.39.0", newest="2.82.0"),
        frozen={"2026-01-01": "1.39.0", "2026-07-01": "2.2.0"},
    ),
    "strands": Versions(
        Distribution("strands-agents", floor="1.20.0", newest="1.70.0"),
        frozen={"2026-01-01": "1.20.0", "2026-07-01": "1.45.0"},
    ),
    # The releases just before these two floors pin OpenTelemetry below 1.39, which we need.
    # So do ADK 1.26 to 1.31.
    "google_adk": Versions(
        Distribution("google-adk", floor="1.24.0", newest="2.17.1"),
        frozen={"2026-02-05": "1.24.0", "2026-07-01": "2.3.0"},
    ),
    "crewai": Versions(
        Distribution("crewai", floor="1.15.0", newest="1.15.44"),
        frozen={"2026-06-25": "1.15.0", "2026-07-01": "1.15.1"},
    ),
    "claude_agent_sdk": Versions(
        Distribution("claude-agent-sdk", floor="0.2.205", newest="0.2.205")
    ),
    # 0.3.4 cannot start its kernel.
    "sumospace": Versions(
        Distribution("sumospace", floor="0.3.3", newest="0.3.3", excluded=("0.3.4",))
    ),
    "mantis": Versions(Distribution("mantis-agent-sdk", floor="2.70.1", newest="2.70.1")),
    "colony": Versions(Distribution("polymathera-colony", floor="0.1.2", newest="0.1.2")),
}
