"""Token counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

# Far above any real call, and low enough that sums stay inside OTLP's 64-bit integers.
MAX_TOKENS: Final = 10**12


def token_count(value: Any) -> int | None:
    """`value` if it can be a number of tokens, else None."""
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


@dataclass(frozen=True, slots=True)
class Usage:
    """Input includes both cache counts, and output includes reasoning. Unknown is None."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    def __post_init__(self) -> None:
        for field in _FIELDS:
            value = getattr(self, field)
            if value is not None and not (type(value) is int and 0 <= value <= MAX_TOKENS):
                object.__setattr__(self, field, token_count(value))

    @property
    def total_tokens(self) -> int | None:
        total: int | None = add_known(self.input_tokens, self.output_tokens)
        return total

    def __bool__(self) -> bool:
        return any(count is not None for count in self._counts())

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE or other is NO_USAGE:
            return other if self is NO_USAGE else self
        return Usage(*map(add_known, self._counts(), other._counts()))

    def _counts(self) -> tuple[int | None, ...]:
        return (
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
        )


_FIELDS: Final = Usage.__match_args__
NO_USAGE: Final = Usage()
