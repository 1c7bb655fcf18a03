"""Computes a model call's cost from the user's prices, the provider's figure or the price list."""

import re
from collections.abc import Mapping
from time import time
from typing import Any

from agent_otel.core.internal import PLAIN, ProviderCall, Terms, Usage, provider_call
from agent_otel.pricing import listed
from agent_otel.pricing.listed import Listing, list_date
from agent_otel.pricing.own import parse
from agent_otel.pricing.rates import FEES, Rates, total

__all__ = ["cost", "install", "list_date", "overrides", "parse"]

_MAX_NAME = 256
_US_ONLY = ("inference_geo", "us")
_US_ONLY_FACTOR = 1.1  # Anthropic's surcharge on every token. The price list lacks it.
_DATE = re.compile(r"-\d{4}-\d\d-\d\d$")

overrides: dict[str, Rates] = {}


def install(prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
    """Make model calls report their cost. Without `prices`, earlier overrides stay."""
    global overrides
    if prices is not None:
        overrides = parse(prices)
    if provider_call.pricer is not cost:
        listed.find(None, None, "gpt-4o", (), 0)  # Loads the list now, not during the first call.
        provider_call.pricer = cost


def cost(
    call: ProviderCall, usage: Usage, terms: Terms = PLAIN, partly: bool = False
) -> float | None:
    """The cost in dollars, or None if the usage or the price of any part is unknown.

    With `partly`, an unpriced part is left out, and an unpriced service tier gets standard rates.
    """
    if usage.input_tokens is None and usage.output_tokens is None:
        return terms.dollars
    models = _names(terms.answered or call.response_model, terms.asked or call.name)
    parts, geography = _parts(terms, models), 1.0
    for model in models:
        if (rates := overrides.get(model)) is not None:
            if parts and (listing := _listing(call, terms, models)):
                rates = {
                    name: rate for name, rate in listing.rates(0).items() if name in FEES
                } | rates
            break
    else:
        if terms.dollars is not None:
            return terms.dollars
        if _US_ONLY in terms.conditions:
            others = tuple(each for each in terms.conditions if each != _US_ONLY)
            terms, geography = terms._replace(conditions=others), _US_ONLY_FACTOR
        listing = _listing(call, terms, models)
        if listing is None or not (listing.meets_conditions or partly):
            return None
        rates = listing.rates(usage.input_tokens or 0)
    if parts and not partly and not parts.keys() <= rates.keys():
        return terms.dollars
    return total(rates, usage, parts, geography)


def _names(*given: Any) -> list[str]:
    return [
        name.strip().lower()
        for name in given
        if issubclass(type(name), str) and 0 < len(name) <= _MAX_NAME
    ]


def _parts(terms: Terms, models: list[str]) -> Mapping[str, int]:
    parts, model = terms.parts, models[0] if models else ""
    if "-search-" in model and model.startswith("gpt-"):
        return {"web_search": 1, **parts}  # These models always search, and do not report it.
    if "web_search" in parts and "gemini-2" in model:
        return {**parts, "web_search": 1}  # Before Gemini 3, the fee is per prompt, not per search.
    return parts


def _listing(call: ProviderCall, terms: Terms, models: list[str]) -> Listing | None:
    provider = call.provider if issubclass(type(call.provider), str) else None
    if len(models) > 1 and "azure" in f"{provider} {terms.origin}":
        # On Azure the requested name is a deployment's, which may equal another model's name.
        models = [models[0], _DATE.sub("", models[0])]
    elif provider == "aws.bedrock" and models[-1:] and models[-1].startswith("global."):
        models = models[::-1]  # Only the requested name says that no region's surcharge applies.
    minute = int(time() // 60)
    for model in models:
        model = model.removeprefix("models/")  # Gemini's API adds this prefix.
        if listing := listed.find(provider, terms.origin, model, terms.conditions, minute):
            return listing
    return None
