"""Translates frameworks' names for model providers and service tiers."""

from __future__ import annotations

from typing import Final

_CONVENTIONAL: Final = {
    "amazon_bedrock": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "claude": "anthropic",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "litellm": None,  # A gateway: the provider is in the model's name.
    "mistral_ai": "mistral",
    "openai_responses": "openai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}


def provider_name(name: str | None) -> str | None:
    return _CONVENTIONAL.get(name or "", name)


def gateway_model(model: str) -> tuple[str, str | None]:
    """The model and the provider in one of LiteLLM's names, such as `openai/gpt-4o`."""
    provider, slash, name = model.partition("/")
    return (name, provider_name(provider)) if slash else (model, None)


def unconfirmed_tier(asked: object) -> str | None:
    """The tier of an answer that names none. The provider may have refused the one asked for."""
    return (
        None if asked in (None, "auto", "default", "standard", "standard_only") else "unconfirmed"
    )
