"""A model's rates, and the cost of a request at those rates."""

from collections.abc import Mapping
from typing import TypeAlias

from agent_otel.core.internal import Usage

# Dollars for a million tokens, or for a million of anything else, by the names in `Terms.parts`.
Rates: TypeAlias = dict[str, float]

FEES = ("web_search", "file_search", "social_search", "code_execution")
_MODALITIES = ("audio", "image", "video")
# Each part is a subset of the tokens it maps to, and is billed at its own rate instead.
_WITHIN = {
    "cache_write_1h": "cache_write",
    "cache_write_12h": "cache_write",
    "cache_write_unknown": "cache_write",
    **{
        f"{whole}_{modality}": whole
        for whole in ("input", "cache_read", "output")
        for modality in _MODALITIES
    },
}


def completed(rates: Rates, is_sound_plain: bool) -> Rates:
    """Fills in missing rates with defaults, such as the input rate for cached tokens."""
    full = {"input": 0.0, "output": 0.0, "request": 0.0, **rates}
    full.setdefault("cache_read", full["input"])
    full.setdefault("cache_write", full["input"])
    full.setdefault("reasoning", full["output"])
    for modality in _MODALITIES:
        own = full.get(f"input_{modality}")
        if own is not None or is_sound_plain or modality != "audio":
            full.setdefault(f"input_{modality}", full["input"])
            is_plain = own in (None, full["input"])
            full.setdefault(f"cache_read_{modality}", full["cache_read"] if is_plain else own or 0)
    return full


def total(rates: Rates, usage: Usage, parts: Mapping[str, int], geography: float) -> float:
    """The cost in dollars. A part with no rate is billed as its parent tokens, or not at all."""
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    fresh, received = max((usage.input_tokens or 0) - read - written, 0), usage.output_tokens or 0
    reasoning = min(usage.reasoning_tokens or 0, received)
    left = {
        "input": fresh,
        "cache_read": read,
        "cache_write": written,
        "output": received - reasoning,
    }
    tokens, fees = reasoning * rates["reasoning"], rates["request"]
    for name, count in parts.items():
        if (rate := rates.get(name)) is None:
            continue
        if (whole := _WITHIN.get(name)) is None:
            fees += count * rate
            continue
        if whole == "input":  # The provider's count of a modality includes what was cached.
            count = max(count - parts.get(name.replace("input", "cache_read"), 0), 0)
        count = min(count, left[whole])
        left[whole] -= count
        tokens += count * rate
    for name, count in left.items():
        tokens += count * rates[name]
    return (tokens * geography + fees) / 1e6
