"""The supported frameworks, and what each makes impossible. Reading this imports none of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata, util
from importlib.machinery import PathFinder
from pkgutil import extend_path
from typing import Final

from packaging.version import Version

from ..core.internal import ConfigError
from .capabilities import Capability
from .versions import VERSIONS


@dataclass(frozen=True, eq=False)
class Framework:
    name: str  # Of the adapter's module, and of the extra.
    title: str
    targets: str  # What `instrument` takes.
    packages: tuple[str, ...]  # Where those classes live; importing the first means it is in use.
    distribution: str | None
    floor: str | None
    impossible: Mapping[Capability, str] = field(default_factory=dict)
    # A submodule that tells the framework, under any of its names, from an unrelated package.
    hallmark: str | None = None

    @property
    def module(self) -> str:
        return self.packages[0]

    def defines(self, kind: type) -> bool:
        prefixes = tuple(f"{package}." for package in self.packages)
        return any(f"{base.__module__}.".startswith(prefixes) for base in kind.__mro__)

    def hallmarked_packages(self) -> list[str]:
        """Found without importing them."""
        found = []
        for package in self.packages if self.hallmark else ():
            spec = util.find_spec(package)
            folders = extend_path([*((spec and spec.submodule_search_locations) or ())], package)
            if PathFinder.find_spec(f"{package}.{self.hallmark}", folders):
                found.append(package)
        return found

    def is_installed(self) -> bool:
        if self.hallmark:
            return bool(self.hallmarked_packages())
        try:
            return util.find_spec(self.module) is not None
        except ModuleNotFoundError:  # Not even its parent package.
            return False

    def version(self) -> str | None:
        try:
            return metadata.version(self.distribution) if self.distribution else None
        except metadata.PackageNotFoundError:
            return None

    def check_version(self) -> None:
        found = self.version()
        if found and self.floor and Version(found) < Version(self.floor):
            raise ConfigError(
                f"{self.distribution} {found} is too old: agent-otel needs {self.floor} or later"
            )


LANGCHAIN: Final = Framework(
    name="langchain",
    title="LangChain and LangGraph",
    targets="an agent or a compiled graph",
    packages=("langgraph", "langchain_core", "langchain"),
    distribution=VERSIONS["langchain"].main.name,
    floor=VERSIONS["langchain"].main.floor,
)

OPENAI_AGENTS: Final = Framework(
    name="openai_agents",
    title="OpenAI Agents SDK",
    targets="Agent",
    packages=("agents",),
    distribution=VERSIONS["openai_agents"].main.name,
    floor=VERSIONS["openai_agents"].main.floor,
    hallmark="run_internal",  # Many applications have a package of their own called `agents`.
)

PYDANTIC_AI: Final = Framework(
    name="pydantic_ai",
    title="Pydantic AI",
    targets="Agent",
    packages=("pydantic_ai",),
    distribution=VERSIONS["pydantic_ai"].main.name,
    floor=VERSIONS["pydantic_ai"].main.floor,
)

STRANDS: Final = Framework(
    name="strands",
    title="Strands",
    targets="Agent, Graph or Swarm",
    packages=("strands",),
    distribution=VERSIONS["strands"].main.name,
    floor=VERSIONS["strands"].main.floor,
)

GOOGLE_ADK: Final = Framework(
    name="google_adk",
    title="Google ADK",
    targets="Runner, App, Workflow or agent",
    packages=("google.adk",),
    distribution=VERSIONS["google_adk"].main.name,
    floor=VERSIONS["google_adk"].main.floor,
)

CREWAI: Final = Framework(
    name="crewai",
    title="CrewAI",
    targets="Crew or Agent",
    packages=("crewai",),
    distribution=VERSIONS["crewai"].main.name,
    floor=VERSIONS["crewai"].main.floor,
    impossible={Capability.PAUSE: "CrewAI waits for the person inside the run, which stays open"},
)

CLAUDE_AGENT_SDK: Final = Framework(
    name="claude_agent_sdk",
    title="Claude Agent SDK",
    targets="ClaudeAgentOptions or ClaudeSDKClient",
    packages=("claude_agent_sdk",),
    distribution=VERSIONS["claude_agent_sdk"].main.name,
    floor=VERSIONS["claude_agent_sdk"].main.floor,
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

SUMOSPACE: Final = Framework(
    name="sumospace",
    title="SumoSpace",
    targets="SumoKernel",
    packages=("sumospace",),
    distribution=VERSIONS["sumospace"].main.name,
    floor=VERSIONS["sumospace"].main.floor,
    impossible={Capability.PAUSE: "SumoSpace has no approval step of its own"},
)

EXO: Final = Framework(
    name="exo",
    title="Exo (Orbiter)",
    targets="Agent or Swarm",
    packages=("exo", "orbiter"),
    distribution=None,  # Not on PyPI: the project called `exo` there is unrelated.
    floor=None,
    impossible={Capability.PAUSE: "Exo waits for the person inside the run, which stays open"},
    hallmark="swarm",
)

MANTIS: Final = Framework(
    name="mantis",
    title="Mantis",
    targets="Agent",
    packages=("mantis_agent",),
    distribution=VERSIONS["mantis"].main.name,
    floor=VERSIONS["mantis"].main.floor,
    impossible={Capability.PAUSE: "Mantis waits for the person inside the run, which stays open"},
)

COLONY: Final = Framework(
    name="colony",
    title="Colony",
    targets="Agent",
    packages=("polymathera.colony",),
    distribution=VERSIONS["colony"].main.name,
    floor=VERSIONS["colony"].main.floor,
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
