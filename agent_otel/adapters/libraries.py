"""Well-known AI libraries that have no adapter, and what makes each of them emit spans."""

from __future__ import annotations

from importlib import metadata
from typing import Final, NamedTuple


class Library(NamedTuple):
    title: str
    distribution: str
    # The name in `openinference-instrumentation-NAME`, if we know of one.
    instrumentor: str | None = None
    is_framework: bool = True  # Else it is a provider's SDK.
    has_own_spans: bool = False
    switch: str | None = None  # A variable that can turn those off.
    condition: str | None = None  # What the user must do to get them all.

    def version(self) -> str | None:
        return _version(self.distribution)

    def instrumentor_distribution(self) -> str | None:
        return self.instrumentor and f"openinference-instrumentation-{self.instrumentor}"

    def is_watched(self) -> bool:
        needed = self.instrumentor_distribution()
        return self.has_own_spans or bool(needed and _version(needed))


LIBRARIES: Final = (
    Library(
        "Microsoft Agent Framework",
        "agent-framework-core",
        has_own_spans=True,
        switch="ENABLE_INSTRUMENTATION",
    ),
    Library("AutoGen", "autogen-agentchat", has_own_spans=True),
    Library("LlamaIndex", "llama-index-core", "llama-index"),
    Library("Agno", "agno", "agno"),
    Library("BeeAI", "beeai-framework", "beeai"),
    Library("DSPy", "dspy", "dspy"),
    Library("Haystack", "haystack-ai", "haystack"),
    Library("smolagents", "smolagents", "smolagents"),
    Library(
        "AG2", "ag2", has_own_spans=True, condition="once its agents have a TelemetryMiddleware"
    ),
    Library("CAMEL", "camel-ai"),
    Library(
        "Semantic Kernel",
        "semantic-kernel",
        has_own_spans=True,
        condition="once SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS is true",
    ),
    Library("Groq's SDK", "groq", "groq", is_framework=False),
    Library("Mistral's SDK", "mistralai", "mistralai", is_framework=False),
    Library("Cohere's SDK", "cohere", "cohere", is_framework=False),
    Library("Google's former SDK", "google-generativeai", is_framework=False),
    Library("Ollama's SDK", "ollama", "ollama", is_framework=False),
    Library("Together's SDK", "together", "together", is_framework=False),
    Library("Azure's inference SDK", "azure-ai-inference", is_framework=False),
    Library("Cerebras's SDK", "cerebras-cloud-sdk", is_framework=False),
    Library("Voyage AI's SDK", "voyageai", is_framework=False),
    Library("xAI's SDK", "xai-sdk", is_framework=False),
)

# A process that imports one of these makes spans that are worth watching.
SPAN_MODULES: Final = (
    "ag2",
    "agent_framework",
    "autogen_agentchat",
    "openinference.instrumentation",
    "semantic_kernel",
)


def installed() -> list[Library]:
    return [library for library in LIBRARIES if library.version()]


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
