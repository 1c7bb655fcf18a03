"""What a model call cost: the user's prices, else those that ship with genai-prices."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from time import time
from typing import Any, NamedTuple

from agent_otel.core import model_call
from agent_otel.core.errors import ConfigError
from agent_otel.core.model_call import ModelCall
from agent_otel.core.usage import Usage

_FIELDS = ("input", "output", "cache_read", "cache_write")
_MAX_NAME = 256
# In a comment or a model's name. Other dates in the list may be of changes still to come.
_PAST_DAY = re.compile(
    r"(?:(?:verified|checked|released|launched|recorded)[a-z ]{0,40} |[a-z0-9]-)(20\d\d-\d\d-\d\d)",
    re.IGNORECASE,
)

# Where genai-prices does not recognise the conventions' name for a provider.
_PROVIDER_IDS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
    "unknown": None,
    "": None,
}


class Rates(NamedTuple):
    """Dollars per million tokens, and per request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float
    request: float = 0.0


# Rates with the number of input tokens above which each applies, highest first.
Tiers = tuple[tuple[int, Rates], ...]

overrides: dict[str, Rates] = {}


def install(prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
    """Make model calls report their cost. Without `prices`, earlier overrides stay."""
    global overrides
    if prices is not None:
        overrides = parse(prices)
    if model_call.pricer is not cost:
        _listed(None, "gpt-4o", 0)  # Loads the list now, rather than during the first call.
        model_call.pricer = cost


def parse(prices: object) -> dict[str, Rates]:
    """Checks a user's price table. Model names are matched whatever their letter case."""
    if not isinstance(prices, Mapping):
        raise ConfigError(f"prices: expected a mapping of models, not a {type(prices).__name__}")
    parsed: dict[str, Rates] = {}
    for model, entry in prices.items():
        if not isinstance(model, str) or not model.strip():
            raise ConfigError(f"prices: {model!r} is not a model name")
        rates = _parse_entry(model, entry)
        if parsed.setdefault(model.strip().lower(), rates) != rates:
            raise ConfigError(f"prices: {model!r} is listed twice, with different prices")
    return parsed


def _parse_entry(model: str, entry: object) -> Rates:
    if not isinstance(entry, Mapping):
        raise ConfigError(
            f'prices: {model!r} needs a mapping such as {{"input": 3, "output": 15}}, '
            f"not a {type(entry).__name__}"
        )
    given = {}
    for key, value in entry.items():
        field = str(key).strip().lower().replace("-", "_")
        if field not in _FIELDS:
            raise ConfigError(f"prices: {model!r} has {key!r}; use {', '.join(_FIELDS)}")
        try:
            dollars = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            dollars = math.nan
        if not 0 <= dollars < 1e12:
            raise ConfigError(
                f"prices: {field} of {model!r} is {value!r}; "
                "expected dollars per million tokens, 0 or more"
            )
        given[field] = dollars
    for field in _FIELDS[:2]:
        if field not in given:
            raise ConfigError(f"prices: {model!r} has no {field} price")
    return _rates(*map(given.get, _FIELDS))


def _rates(*listed: float | None) -> Rates:
    """Cached tokens and reasoning cost the same as other tokens unless they have a price."""
    input, output, cache_read, cache_write, reasoning, request = (*listed, None, None)[:6]
    input, output = input or 0.0, output or 0.0
    return Rates(
        input,
        output,
        input if cache_read is None else cache_read,
        input if cache_write is None else cache_write,
        output if reasoning is None else reasoning,
        request or 0.0,
    )


def cost(call: ModelCall, usage: Usage) -> float | None:
    """Dollars, or None if the price or the usage is unknown."""
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    sent, received = usage.input_tokens or 0, usage.output_tokens or 0
    rates = _find(call, sent)
    if rates is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    reasoning = min(usage.reasoning_tokens or 0, received)
    per_million = (
        max(sent - read - written, 0) * rates.input
        + read * rates.cache_read
        + written * rates.cache_write
        + (received - reasoning) * rates.output
        + reasoning * rates.reasoning
    )
    return per_million / 1e6 + rates.request


def _find(call: ModelCall, input_tokens: int) -> Rates | None:
    models = []
    for model in (call.response_model, call.name):
        if model is not None and issubclass(type(model), str) and 0 < len(model) <= _MAX_NAME:
            model = model.strip().lower()
            if model in overrides:
                return overrides[model]
            models.append(model.removeprefix("models/"))  # As Gemini's API spells them.
    provider = call.provider if issubclass(type(call.provider), str) else None
    minute = int(time() // 60)  # Some prices depend on the date or the time of day.
    for model in models:
        for above, rates in _listed(provider, model, minute):
            if input_tokens > above:
                return rates
    return None


@lru_cache(maxsize=512)
def _listed(provider: str | None, model: str, minute: int) -> Tiers:
    """A provider that the list lacks has no prices: a local model may share a hosted one's name."""
    from genai_prices import Usage as ListedUsage
    from genai_prices import calc_price

    provider = (provider or "").strip().lower()
    provider = _PROVIDER_IDS.get(provider, provider)
    if provider is None and "/" in model:
        provider = "litellm"  # Which is how genai-prices is asked to read "openai/gpt-4o".
    at = datetime.fromtimestamp(minute * 60, UTC)
    try:
        found = calc_price(ListedUsage(), model, provider_id=provider, genai_request_timestamp=at)
    except LookupError:
        return ()
    listed = {key: price for key, price in vars(found.model_price).items() if price is not None}
    prices = [listed.get(f"{field}_mtok") for field in (*_FIELDS, "output_reasoning")]
    per_request = listed.get("requests_kcount")
    if listed and prices[0] is None and prices[1] is None and per_request is None:
        return ()  # Billed by something other than tokens, such as seconds of sound.
    request = float(per_request or 0) / 1000
    starts = {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    return tuple(
        (start, _rates(*(_in_tier(price, start) for price in prices), request))
        for start in sorted({-1, *starts}, reverse=True)
    )


def _in_tier(price: Any, start: int) -> float | None:
    if hasattr(price, "tiers"):
        reached = [tier.price for tier in price.tiers if tier.start <= start]
        price = reached[-1] if reached else price.base
    return None if price is None else float(price)


def list_date() -> date | None:
    """When the installed price list was last known to be current, if it tells.

    The list has no date of its own. This is the newest day on which it says that a price was
    checked or a model came out, so the list itself may be a little younger.
    """
    from genai_prices.data import providers

    days = []
    for entry in (each for provider in providers for each in (provider, *provider.models)):
        texts = f"{entry.price_comments} {getattr(entry, 'match', '')}"
        for text in _PAST_DAY.findall(texts):
            with suppress(ValueError):
                days.append(date.fromisoformat(text))
    return max(days, default=None)
