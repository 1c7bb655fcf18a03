"""What a budget charges for a model call whose price or tokens are unknown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from ..core.internal import EmbeddingCall, ModelCall, Usage, field, provider_call, unpriced_cost

_CHARACTERS_PER_TOKEN: Final = 3  # English averages about 4.
_MAX_DEPTH: Final = 8
_ENCODED_LENGTH: Final = 1000


def estimate(call: ModelCall | EmbeddingCall) -> tuple[int, float]:
    """Tokens and dollars for a call that reported no tokens, from the length of its text."""
    if isinstance(call, ModelCall):
        sent, received = _characters(call.messages, _MAX_DEPTH), len(call.text)
    else:
        sent, received = _characters(call.input, _MAX_DEPTH), 0
    usage = Usage(-(-sent // _CHARACTERS_PER_TOKEN), -(-received // _CHARACTERS_PER_TOKEN))
    if call.cost is not None:  # It was assigned, and the run's total has it.
        return usage.total_tokens or 0, 0
    listed = provider_call.pricer and provider_call.pricer(call, usage)
    return usage.total_tokens or 0, unpriced_cost(usage) if listed is None else listed


def _characters(value: Any, depth: int) -> int:
    if isinstance(value, str):
        # An image in base64 takes far fewer tokens than its length suggests.
        head = value[:_ENCODED_LENGTH]
        is_encoded = len(head) == _ENCODED_LENGTH and head.isascii() and " " not in head
        return _ENCODED_LENGTH if is_encoded else len(value)
    if value is None or not depth:
        return 0
    if isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return sum(_characters(item, depth - 1) for item in items)
    return _characters(field(value, "content", "parts", "text"), depth - 1)
