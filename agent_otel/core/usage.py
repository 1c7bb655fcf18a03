"""Token counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

# Far above any real call, and low enough that sums stay inside OTLP's 64-bit integers.
MAX_TOKENS: Final = 10**12
# What a budget charges for a million tokens that have no price. Few models cost more.
UNPRICED_INPUT: Final = 15
UNPRICED_OUTPUT: Final = 75


def token_count(value: Any) -> int | None:
    """`value` if it can be a number of tokens, else None."""
    if type(value) is int:
        return value if 0 <= value <= MAX_TOKENS else None
    if not issubclass(type(value), int | float):  # isinstance can raise on a proxy.
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool) and 0 <= value <= MAX_TOKENS:
        return int(value)
    return None


def add_known(first: Any, second: Any) -> Any:
    """A sum in which None means unknown, not zero."""
    if first is None:
        return second
    return first if second is None else first + second


@dataclass(frozen=True, init=False)
class Usage:
    """Input includes both cache counts, and output includes reasoning. Unknown is None."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    # Written out because one is made for every model call, and the generated one is slow.
    def __init__(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
    ) -> None:
        known = self.__dict__
        for field, value in (
            ("input_tokens", input_tokens),
            ("output_tokens", output_tokens),
            ("cache_read_tokens", cache_read_tokens),
            ("cache_write_tokens", cache_write_tokens),
            ("reasoning_tokens", reasoning_tokens),
        ):
            if value is not None and (count := token_count(value)) is not None:
                known[field] = count

    @property
    def total_tokens(self) -> int | None:
        total: int | None = add_known(self.input_tokens, self.output_tokens)
        return total

    def __bool__(self) -> bool:
        return bool(self.__dict__)

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE or other is NO_USAGE:
            return other if self is NO_USAGE else self
        total = object.__new__(Usage)
        known = total.__dict__
        known.update(self.__dict__)
        for field, count in other.__dict__.items():
            known[field] = known.get(field, 0) + count
        return total


NO_USAGE: Final = Usage()


def unpriced_cost(usage: Usage) -> float:
    sent, received = usage.input_tokens or 0, usage.output_tokens or 0
    return (sent * UNPRICED_INPUT + received * UNPRICED_OUTPUT) / 1e6
