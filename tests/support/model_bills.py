"""Responses as providers send them, each with what it is billed at their published prices."""

from dataclasses import dataclass

import genai_prices.types
from genai_prices.data import providers

from tests.support.model_formats import Anthropic, ChatCompletions, Converse, Gemini, Responses

# Older lists have no tiers, cache lifetimes, tool fees or image rates. Such calls are unpriced.
LIST_HAS_DETAILS = hasattr(genai_prices.types, "PriceVariant")
_LISTED = {model.id for provider in providers for model in provider.models}


def _is_too_new(model):
    """Whether this is one of our models that the oldest supported list lacks."""
    return model in ("gpt-audio", FLASH) and model not in _LISTED


@dataclass(frozen=True)
class Bill:
    name: str
    wire: type
    provider: str
    model: str
    """As asked for."""
    extra: dict
    tokens: tuple[int, int]
    published: float | None
    """Dollars, or None if the response does not tell."""
    needs_details: bool = False

    @property
    def dollars(self):
        if not LIST_HAS_DETAILS and (self.needs_details or _is_too_new(self.model)):
            return None
        return self.published

    def __repr__(self):
        return self.name


def dollars(*tokens_and_rates):
    """Rates are dollars per million tokens."""
    return sum(tokens * rate for tokens, rate in tokens_and_rates) / 1e6


def chat(name, provider, model, usage, tokens, published, needs_details=False, **extra):
    usage = {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"], **usage}
    extra = {"model": model, "usage": usage, **extra.pop("answer", {}), **extra}
    return Bill(name, ChatCompletions, provider, model, extra, tokens, published, needs_details)


def gpt_5(name, published, needs_details=True, **extra):
    """8,000 tokens in and 800 out, on the Responses API."""
    usage = {
        "input_tokens": 8000,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 800,
        "output_tokens_details": {"reasoning_tokens": 500},
        "total_tokens": 8800,
    }
    extra = {"model": "gpt-5-2025-08-07", "usage": usage, **extra}
    return Bill(name, Responses, "openai", "gpt-5", extra, (8000, 800), published, needs_details)


def sonnet(name, usage, tokens, published, needs_details=False):
    # The two have the same rates at these lengths.
    model = "claude-sonnet-4-6" if "claude-sonnet-4-6" in _LISTED else "claude-sonnet-4-5"
    extra = {"model": model, "usage": {"service_tier": "standard", **usage}}
    return Bill(name, Anthropic, "anthropic", model, extra, tokens, published, needs_details)


def gemini(name, model, usage, tokens, published, needs_details=False, **candidate):
    usage = {**usage, "totalTokenCount": sum(tokens)}
    extra = {"modelVersion": model, "usageMetadata": usage, "candidates": [candidate]}
    return Bill(name, Gemini, "gcp.gemini", model, extra, tokens, published, needs_details)


def bedrock(name, usage, tokens, published, needs_details=False, **extra):
    model = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
    extra = {"usage": {**usage, "totalTokens": sum(tokens)}, **extra}
    return Bill(name, Converse, "aws.bedrock", model, extra, tokens, published, needs_details)


def iteration(kind, sent, received, **more):
    cache = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    return {"type": kind, "input_tokens": sent, "output_tokens": received, **cache, **more}


def search(number, **action):
    return {
        "type": "web_search_call",
        "id": f"ws_{number}",
        "status": "completed",
        "action": action,
    }


def modalities(**counts):
    return [{"modality": name, "tokenCount": count} for name, count in counts.items()]


PLAIN = {"prompt_tokens": 8000, "completion_tokens": 800}
GPT_5 = dollars((8000, 1.25), (800, 10))
PRIORITY, FLEX = dollars((8000, 2.5), (800, 20)), dollars((8000, 0.625), (800, 5))
SHORT = {"input_tokens": 4000, "output_tokens": 300}
SONNET = dollars((4000, 3), (300, 15))
FLASH = "gemini-3-flash-preview"
ROUTED = {"provider": "Anthropic", "id": "gen-1767225600-abc"}
GROK = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "completion_tokens_details": {"reasoning_tokens": 2000},
    "total_tokens": 3050,
}

# fmt: off
BILLS = [
    chat("standard-tier", "openai", "gpt-5", PLAIN, (8000, 800), GPT_5, service_tier="default"),
    chat("priority", "openai", "gpt-5", PLAIN, (8000, 800), PRIORITY, True,
         service_tier="priority"),
    chat("flex", "openai", "gpt-5", PLAIN, (8000, 800), FLEX, True, service_tier="flex"),
    chat("tier-by-contract", "openai", "gpt-5", PLAIN, (8000, 800), None, service_tier="scale"),
    chat("sound", "openai", "gpt-audio",
         {**PLAIN, "prompt_tokens_details": {"audio_tokens": 6000},
          "completion_tokens_details": {"audio_tokens": 700}},
         (8000, 800), dollars((2000, 2.5), (6000, 32), (100, 10), (700, 64))),
    chat("sound-with-no-price", "openai", "gpt-5",
         {**PLAIN, "completion_tokens_details": {"audio_tokens": 700}}, (8000, 800), None),
    chat("deployment", "azure.ai.openai", "support-prod", PLAIN, (8000, 800), GPT_5,
         answer={"model": "gpt-5-2025-08-07"}),
    chat("deployment-named-as-another-model", "azure.ai.openai", "gpt-4o-mini", PLAIN,
         (8000, 800), GPT_5, answer={"model": "gpt-5-2025-08-07"}),
    chat("reasoning-apart", "x_ai", "grok-4-0709", GROK, (1000, 2050),
         dollars((1000, 3), (2050, 15))),
    chat("xai-own-cost", "x_ai", "grok-4-0709", {**GROK, "cost_in_usd_ticks": 387_500_000},
         (1000, 2050), 0.03875),
    chat("xai-search", "x_ai", "grok-4-0709", {**GROK, "num_sources_used": 4}, (1000, 2050), None),
    chat("gemini-as-openai", "gcp.gemini", FLASH, {**PLAIN, "total_tokens": 10_000}, (8000, 2000),
         dollars((8000, 0.5), (2000, 3))),
    chat("gateway-cost", "openrouter", "anthropic/claude-sonnet-4.5", {**PLAIN, "cost": 0.0128},
         (8000, 800), 0.0128, answer=ROUTED),
    chat("gateway-with-own-key", "openrouter", "anthropic/claude-sonnet-4.5",
         {**PLAIN, "cost": 0.0018, "is_byok": True,
          "cost_details": {"upstream_inference_cost": 0.036}},
         (8000, 800), 0.0018 + 0.036, answer=ROUTED),
    chat("gateway-without-cost", "openrouter", "openai/gpt-4o", PLAIN, (8000, 800),
         dollars((8000, 2.5), (800, 10)), answer=ROUTED),

    gpt_5("responses-standard", GPT_5, False, service_tier="default"),
    gpt_5("responses-priority", PRIORITY, service_tier="priority"),
    gpt_5("web-search", GPT_5 + 2 * 10 / 1000, output=[
        search(1, type="search", query="a"), search(2, type="search", query="b"),
        search(3, type="open_page", url="https://example.com")]),
    gpt_5("billable-searches", GPT_5 + 3 * 10 / 1000, output=[search(1, type="search", query="a")],
          tool_usage={"web_search": {"num_requests": 3}}),
    gpt_5("file-search", GPT_5 + 2.5 / 1000, output=[
        {"type": "file_search_call", "id": "fs_1", "status": "completed", "queries": ["a"]}]),
    gpt_5("container", None, output=[
        {"type": "code_interpreter_call", "id": "ci_1", "status": "completed", "code": "1",
         "container_id": "c", "outputs": []}]),

    sonnet("cache-lifetimes",
           {"input_tokens": 100, "output_tokens": 200, "cache_creation_input_tokens": 50_000,
            "cache_creation": {"ephemeral_5m_input_tokens": 10_000,
                               "ephemeral_1h_input_tokens": 40_000}},
           (50_100, 200), dollars((100, 3), (200, 15), (10_000, 3.75), (40_000, 6)), True),
    sonnet("compaction",
           {**SHORT, "iterations": [iteration("compaction", 120_000, 2000),
                                    iteration("message", 4000, 300)]},
           (124_000, 2300), dollars((124_000, 3), (2300, 15))),
    sonnet("advisor",
           {**SHORT, "iterations": [
               iteration("message", 1500, 100),
               iteration("advisor_message", 2000, 1000, model="claude-opus-4-5"),
               iteration("message", 2500, 200)]},
           (6000, 1300), SONNET + dollars((2000, 5), (1000, 25))),
    sonnet("advisor-with-no-price",
           {**SHORT, "iterations": [iteration("advisor_message", 2000, 1000, model="unheard-of"),
                                    iteration("message", 4000, 300)]},
           (6000, 1300), None),
    sonnet("anthropic-search",
           {**SHORT, "server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2}},
           (4000, 300), SONNET + 3 * 10 / 1000, True),
    sonnet("inference-in-the-us", {**SHORT, "inference_geo": "us"}, (4000, 300), SONNET * 1.1),
    sonnet("inference-anywhere", {**SHORT, "inference_geo": "global", "speed": "standard"},
           (4000, 300), SONNET),
    sonnet("batch", {**SHORT, "service_tier": "batch"}, (4000, 300), SONNET / 2, True),
    sonnet("speed-with-no-price", {**SHORT, "speed": "fast"}, (4000, 300), None),

    gemini("gemini-sound", FLASH,
           {"promptTokenCount": 9000, "cachedContentTokenCount": 3000,
            "promptTokensDetails": modalities(TEXT=2000, IMAGE=1000, AUDIO=6000),
            "cacheTokensDetails": modalities(TEXT=1000, AUDIO=2000),
            "candidatesTokenCount": 100, "thoughtsTokenCount": 400, "trafficType": "ON_DEMAND"},
           (9000, 500), dollars((2000, 0.5), (4000, 1), (1000, 0.05), (2000, 0.1), (500, 3))),
    gemini("gemini-image", "gemini-3-pro-image-preview",
           {"promptTokenCount": 100, "candidatesTokenCount": 1320,
            "candidatesTokensDetails": modalities(TEXT=200, IMAGE=1120)},
           (100, 1320), dollars((100, 2), (200, 12), (1120, 120)), True),
    gemini("gemini-search", FLASH, {"promptTokenCount": 1000, "candidatesTokenCount": 100},
           (1000, 100), dollars((1000, 0.5), (100, 3)) + 2 * 14 / 1000, True,
           groundingMetadata={"webSearchQueries": ["a", "b"]}),
    gemini("vertex-by-contract", FLASH,
           {"promptTokenCount": 1000, "candidatesTokenCount": 100,
            "trafficType": "PROVISIONED_THROUGHPUT"}, (1000, 100), None),

    bedrock("bedrock-cache",
            {"inputTokens": 100, "outputTokens": 200, "cacheReadInputTokens": 5000,
             "cacheWriteInputTokens": 1000},
            (6100, 200), dollars((100, 3), (200, 15), (5000, 0.3), (1000, 3.75)),
            serviceTier={"type": "default"}, performanceConfig={"latency": "standard"}),
    bedrock("bedrock-cache-lifetimes",
            {"inputTokens": 100, "outputTokens": 200, "cacheWriteInputTokens": 5000,
             "cacheDetails": [{"ttl": "1h", "inputTokens": 4000},
                              {"ttl": "5m", "inputTokens": 1000}]},
            (5100, 200), dollars((100, 3), (200, 15), (1000, 3.75), (4000, 6)), True),
    bedrock("bedrock-by-contract", {"inputTokens": 100, "outputTokens": 200}, (100, 200), None,
            serviceTier={"type": "reserved"}),
]
# fmt: on

BY_NAME = {bill.name: bill for bill in BILLS}

FAILED = {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
INCOMPLETE = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
