"""Names the provider behind a well-known host. Many serve OpenAI's or Anthropic's API."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final

# Patterns for the end of a host's name. The names are the conventions', or else the price list's.
_PROVIDERS: Final = {
    r"openai\.com": "openai",
    r"anthropic\.com": "anthropic",
    r"(openai|cognitiveservices)\.azure\.(com|us|cn)": "azure.ai.openai",
    r"(services|models|inference)\.ai\.azure\.com": "azure.ai.inference",
    r"bedrock[\w-]*\.[\w-]+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"[\w-]*aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"cerebras\.ai": "cerebras",
    r"cohere\.(ai|com)": "cohere",
    r"deepseek\.com": "deepseek",
    r"fireworks\.ai": "fireworks",
    r"groq\.com": "groq",
    r"mistral\.ai": "mistral",
    r"moonshot\.(ai|cn)": "moonshotai",
    r"openrouter\.ai": "openrouter",
    r"perplexity\.ai": "perplexity",
    r"together\.(ai|xyz)": "together",
    r"x\.ai": "x_ai",
}


@lru_cache(maxsize=64)
def provider_at(host: str) -> str | None:
    found = (name for end, name in _PROVIDERS.items() if re.search(rf"(^|\.){end}$", host))
    return next(found, None)
