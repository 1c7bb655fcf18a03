"""Looks up rates in the price list that ships with genai-prices."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from agent_otel.pricing.rates import Rates, completed

# A past date, in a comment or a model's name. Other dates in the list may be future changes.
_PAST_DAY = re.compile(
    r"(?:(?:verified|checked|released|launched|recorded)[a-z ]{0,40} |[a-z0-9]-)(20\d\d-\d\d-\d\d)",
    re.IGNORECASE,
)
# The price list's ids for the conventions' provider names that it does not recognise.
_PROVIDER_IDS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
    "unknown": None,
    "": None,
}

# These models cannot be self-hosted, so the name gives the price behind any compatible API.
_CLOSED_MODEL = re.compile(r"([\w-]+/)?(claude-|gemini-|grok-|gpt-(?!oss)|o\d)")
_CLAUDE_VERSION = re.compile(r"claude-[a-z]+-(\d+-\d)\b")
# The list's keys for non-token rates: our name, and the factor to a price per million.
_FEES = {
    "requests_kcount": ("request", 1000),
    "web_searches_kcount": ("web_search", 1000),
    "storage_searches_kcount": ("file_search", 1000),
    "social_searches_kcount": ("social_search", 1000),
    "code_executions_kcount": ("code_execution", 1000),
    "input_audio_hours": ("audio_seconds", 1e6 / 3600),
}
_TOKEN_NAMES = {
    "output_reasoning": "reasoning",
    **{f"cache_{kind}_read": f"cache_read_{kind}" for kind in ("audio", "image", "video")},
}

Conditions = tuple[tuple[str, str], ...]


class Listing(NamedTuple):
    # Rates with the number of input tokens above which each applies, highest first.
    by_length: tuple[tuple[int, Rates], ...]
    meets_conditions: bool  # If not, these are the standard rates.

    def rates(self, input_tokens: int) -> Rates:
        for above, rates in self.by_length:
            if input_tokens > above:
                return rates
        raise AssertionError("the last rates apply to any length")


@lru_cache(maxsize=512)
def find(
    provider: str | None, origin: str | None, model: str, conditions: Conditions, minute: int
) -> Listing | None:
    """A model's rates. `minute` is in the cache key, as some prices vary by date or time."""
    at = datetime.fromtimestamp(minute * 60, UTC)
    candidates = _providers(provider, origin, model)
    if candidates == ["azure"]:
        candidates.append("openai")  # Azure charges OpenAI's prices. Only newer lists say so.
    for candidate in candidates:
        with suppress(LookupError):
            return _listing(candidate, model, conditions, at)
    return None


def _providers(provider: str | None, origin: str | None, model: str) -> list[str | None]:
    """The providers to look under, in order.

    A provider that the list lacks gets no fallback, as a local model may share a hosted one's name.
    """
    from genai_prices.data import providers

    for each in providers if origin else ():
        if re.match(each.api_pattern, f"{origin}/"):
            return [each.id]
    provider = (provider or "").strip().lower()
    provider = _PROVIDER_IDS.get(provider, provider)
    if origin and provider == "openai" and "gpt-oss" in model:
        return []  # OpenAI's API on another host, with a model that anyone may run.
    # genai-prices parses names such as "openai/gpt-4o" when the provider is "litellm".
    by_name = "litellm" if "/" in model else None
    if provider not in (None, "openai") or not _CLOSED_MODEL.match(model):
        return [provider or by_name]
    return [provider or by_name, by_name, "openrouter"] if by_name else [provider, None]


def _listing(
    provider: str | None, model: str, conditions: Conditions, at: datetime
) -> Listing | None:
    from genai_prices import Usage, calc_price

    def look_up(**context: Any) -> Any:
        return calc_price(
            Usage(), model, provider_id=provider, genai_request_timestamp=at, **context
        )

    found = look_up()
    version = _CLAUDE_VERSION.match(model)
    if version and found.provider.id == "google" and version[1] not in found.model.id:
        # Older lists match Opus 4.5 as Opus 4. Vertex AI charges Anthropic's own prices.
        return _listing("anthropic", model.partition("@")[0], conditions, at)
    context = dict(conditions)
    if context.get("service_tier") == "batch":
        context["processing"] = context.pop("service_tier")
    if found.provider.id == "groq" and context.get("service_tier") == "flex":
        del context["service_tier"]  # Groq's flex tier has the standard price.
    prices, meets_conditions = vars(found.model_price), not context
    if context and getattr(found.model, "price_variants", None):
        # The list returns the standard rates for a condition that it does not know.
        varied = [vars(look_up(price_context=dict([each])).model_price) for each in context.items()]
        if meets_conditions := prices not in varied:
            prices = vars(look_up(price_context=context).model_price)

    prices = {key: price for key, price in prices.items() if price is not None}
    if prices and not prices.keys() & {"input_mtok", "output_mtok", "requests_kcount"}:
        return None  # Billed by something other than tokens, such as seconds of audio.
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    # Google's entries have an audio rate only where it differs from the text rate.
    is_sound_plain = found.provider.id == "google"
    by_length = tuple(
        (start, completed(_rates(prices, start), is_sound_plain))
        for start in sorted({-1, *starts}, reverse=True)
    )
    return Listing(by_length, meets_conditions)


def _rates(prices: dict[str, Any], start: int) -> Rates:
    rates = {}
    for key, price in prices.items():
        if key in _FEES:
            name, units = _FEES[key]
            rates[name] = _in_tier(price, start) * units
        elif key.endswith("_mtok"):
            name = key.removesuffix("_mtok")
            rates[_TOKEN_NAMES.get(name, name)] = _in_tier(price, start)
    return rates


def _in_tier(price: Any, start: int) -> float:
    if hasattr(price, "tiers"):
        reached = [tier.price for tier in price.tiers if tier.start <= start]
        price = reached[-1] if reached else price.base
    return float(price)


def list_date() -> date | None:
    """The approximate date of the installed price list, or None if it has no dated entry.

    The list has no date of its own. This is the newest day on which it says that a price was
    checked or a model was released, so the list itself may be a little newer.
    """
    from genai_prices.data import providers

    days = []
    entries: list[Any] = [each for provider in providers for each in (provider, *provider.models)]
    for entry in entries:
        texts = f"{entry.price_comments} {getattr(entry, 'match', '')}"
        for text in _PAST_DAY.findall(texts):
            with suppress(ValueError):
                days.append(date.fromisoformat(text))
    return max(days, default=None)
