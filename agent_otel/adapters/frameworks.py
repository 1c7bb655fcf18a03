"""The frameworks that have an adapter: ours, and other packages'. None of them is imported."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, Final

from ..clients import CLIENTS
from ..core.internal import ConfigError, diagnostics
from ..kit import Capability, Framework
from .versions import VERSIONS

ENTRY_POINT_GROUP: Final = "agent_otel.adapters"


def _built_in(name: str, **fields: Any) -> Framework:
    if versions := VERSIONS.get(name):
        fields |= {"distribution": versions.main.name, "floor": versions.main.floor}
        fields["optional"] = {each.name: each.floor for each in versions.others if each.is_checked}
    return Framework(name=name, adapter=f"{__package__}.{name}", **fields)


LANGCHAIN: Final = _built_in(
    "langchain",
    title="LangChain and LangGraph",
    targets="an agent, a graph or any other runnable",
    packages=("langchain_core", "langgraph", "langchain"),
)

OPENAI_AGENTS: Final = _built_in(
    "openai_agents",
    title="OpenAI Agents SDK",
    targets="Agent",
    packages=("agents",),
    marker_module="strict_schema",  # Many applications have their own package called `agents`.
)

PYDANTIC_AI: Final = _built_in(
    "pydantic_ai",
    title="Pydantic AI",
    targets="Agent",
    packages=("pydantic_ai",),
)

STRANDS: Final = _built_in(
    "strands",
    title="Strands",
    targets="Agent, Graph or Swarm",
    packages=("strands",),
)

GOOGLE_ADK: Final = _built_in(
    "google_adk",
    title="Google ADK",
    targets="Runner, App, Workflow or agent",
    packages=("google.adk",),
)

CREWAI: Final = _built_in(
    "crewai",
    title="CrewAI",
    targets="Crew or Agent",
    packages=("crewai",),
    impossible={Capability.PAUSE: "CrewAI waits for the person inside the run, which stays open"},
)

CLAUDE_AGENT_SDK: Final = _built_in(
    "claude_agent_sdk",
    title="Claude Agent SDK",
    targets="ClaudeAgentOptions or ClaudeSDKClient",
    packages=("claude_agent_sdk",),
    impossible={
        Capability.WRAP_TOOL: "Claude Code runs tools from its own process",
        **dict.fromkeys(
            (
                Capability.REWRITE_MESSAGES,
                Capability.REWRITE_RESPONSE,
                Capability.WRAP_MODEL_CALL,
                Capability.REWRITE_STEP,
            ),
            "Claude Code calls the model from its own process",
        ),
    },
)

SUMOSPACE: Final = _built_in(
    "sumospace",
    title="SumoSpace",
    targets="SumoKernel",
    packages=("sumospace",),
    impossible={Capability.PAUSE: "SumoSpace has no approval step of its own"},
)

EXO: Final = _built_in(
    "exo",
    title="Exo (Orbiter)",
    targets="Agent or Swarm",
    packages=("exo", "orbiter"),
    impossible={Capability.PAUSE: "Exo waits for the person inside the run, which stays open"},
    marker_module="swarm",
)

MANTIS: Final = _built_in(
    "mantis",
    title="Mantis",
    targets="Agent",
    packages=("mantis_agent",),
    impossible={Capability.PAUSE: "Mantis waits for the person inside the run, which stays open"},
)

COLONY: Final = _built_in(
    "colony",
    title="Colony",
    targets="Agent",
    packages=("polymathera.colony",),
    impossible={
        Capability.REASONING_TOKENS: "Colony's model deployments do not pass them on",
        Capability.REJECT_STEP: "a Colony policy decides by itself when it is done",
        Capability.REWRITE_STEP: "a Colony policy writes its own prompts",
        Capability.REWRITE_RUN: "Colony's loop takes no input and returns nothing",
    },
)

FRAMEWORKS: Final = (
    LANGCHAIN,
    OPENAI_AGENTS,
    PYDANTIC_AI,
    STRANDS,
    GOOGLE_ADK,
    CREWAI,
    CLAUDE_AGENT_SDK,
    SUMOSPACE,
    EXO,
    MANTIS,
    COLONY,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class BrokenEntryPoint(Framework):
    """Takes the place of a `Framework` that could not be loaded, so that guards fail closed.

    Its packages are unknown, so it counts as installed and imported. `distribution` is the
    adapter's own.
    """

    reason: str

    def is_installed(self) -> bool:
        return True

    def check_version(self) -> None:
        raise ConfigError(self.reason)


@cache
def all_frameworks() -> tuple[Framework, ...]:
    """Ours, the clients, and then those that installed packages declare by entry point."""
    found = [*FRAMEWORKS, *CLIENTS]
    # Sorted, so that every machine chooses the same one of two adapters for a framework.
    for entry in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda e: e.value):
        try:
            framework = _load(entry)
            if same := next((other for other in found if _covers(other, framework)), None):
                diagnostics.warn_once(
                    entry.value,
                    f"agent-otel: the adapter {entry.value} is left out: "
                    f"{same.title} has an adapter already",
                )
            elif any(other.name == framework.name for other in found):
                raise ValueError(f"the name {framework.name!r} is taken by another framework")
            else:
                found.append(framework)
        except Exception as error:  # One broken package must not detach the other frameworks.
            found.append(_broken(entry, error))
    return tuple(found)


def _load(entry: metadata.EntryPoint) -> Framework:
    framework = entry.load()
    if not isinstance(framework, Framework):
        raise TypeError(f"it is a {type(framework).__name__}, not a Framework")
    # Text would be read as one package for each letter, and the framework would never be found.
    if not (isinstance(framework.packages, tuple | list) and framework.packages):
        raise TypeError("its `packages` must be a tuple of package names")
    return framework


def _covers(first: Framework, second: Framework) -> bool:
    """Whether both would attach to the same agents, which would count each call twice."""
    return first.marker_module == second.marker_module and {*second.packages} <= {*first.packages}


def _broken(entry: metadata.EntryPoint, error: Exception) -> Framework:
    return BrokenEntryPoint(
        name=entry.value,
        title=entry.name,
        adapter=entry.value,
        targets="",
        packages=(),
        distribution=entry.dist.name if entry.dist else None,
        reason=f"the adapter {entry.value} cannot be loaded: {type(error).__name__}: {error}",
    )
