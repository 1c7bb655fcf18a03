"""Providers' SDKs and MCP, whose calls any code may make. None of them is imported here."""

from __future__ import annotations

from typing import Any, Final

from ..kit import Framework


def _client(name: str, **fields: Any) -> Framework:
    return Framework(name=name, adapter=f"{__package__}.{name}", **fields)


OPENAI: Final = _client(
    "openai", title="OpenAI's SDK", targets="a client", packages=("openai",), distribution="openai"
)

ANTHROPIC: Final = _client(
    "anthropic",
    title="Anthropic's SDK",
    targets="a client",
    packages=("anthropic",),
    distribution="anthropic",
)

GOOGLE_GENAI: Final = _client(
    "google_genai",
    title="Google's Gen AI SDK",
    targets="a client",
    packages=("google.genai",),
    distribution="google-genai",
)

BEDROCK: Final = _client(
    "bedrock",
    title="Amazon Bedrock",
    targets="boto3's bedrock-runtime client",
    packages=("botocore", "boto3"),
    distribution="botocore",
)

MCP: Final = _client(
    "mcp",
    title="MCP's SDK",
    targets="a session, a client or a server",
    packages=("mcp",),
    distribution="mcp",
)

LITELLM: Final = _client(
    "litellm",
    title="LiteLLM",
    targets="the module, or a Router",
    packages=("litellm",),
    distribution="litellm",
)

CLIENTS: Final = (
    OPENAI,
    ANTHROPIC,
    GOOGLE_GENAI,
    BEDROCK,
    MCP,
    LITELLM,
)
