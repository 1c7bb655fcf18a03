"""Parses and checks a user's own price table."""

import math
from collections.abc import Mapping

from agent_otel.core.internal import ConfigError
from agent_otel.pricing.rates import FEES, Rates, completed

_FEES = (*FEES, "other_tool")  # Such as image generation, which no list prices.
_FIELDS = (
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "cache_write_12h",
    "input_audio",
    "output_audio",
    "output_image",
    *_FEES,
)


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
            unit = "thousand uses" if field in _FEES else "million tokens"
            raise ConfigError(
                f"prices: {field} of {model!r} is {value!r}; expected dollars per {unit}, 0 or more"
            )
        given[field] = dollars * 1000 if field in _FEES else dollars
    for field in _FIELDS[:2]:
        if field not in given:
            raise ConfigError(f"prices: {model!r} has no {field} price")
    # A user's entry prices every kind of token. A long-lived cache write defaults to twice the
    # input rate, as at Anthropic and OpenAI.
    long_cache = max(2 * given["input"], given.get("cache_write", 0))
    rates = dict.fromkeys(("cache_write_1h", "cache_write_12h"), long_cache)
    rates["cache_write_unknown"] = given.get("cache_write", given["input"])
    rates |= dict.fromkeys(("output_audio", "output_image", "output_video"), given["output"])
    return completed({"audio_seconds": 0.0, **rates, **given}, is_sound_plain=True)
