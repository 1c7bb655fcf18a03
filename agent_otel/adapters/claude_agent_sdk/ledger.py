"""Holds the tokens that messages told of against Claude Code's own totals."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Final

from ...core.model_call import ModelCall
from ...core.operation import Operation
from ...core.usage import Usage, token_count

# As the totals name them. Their input leaves out the cache.
_KINDS: Final = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class Ledger:
    """The totals run on from result to result, and in a resumed session from earlier processes."""

    def __init__(self, is_resumed: bool) -> None:
        self._lacks_history = is_resumed
        self._counted: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By model.
        self._open: set[ModelCall] = set()

    def watch(self, call: ModelCall) -> ModelCall:
        def close(_: Operation) -> None:
            self._open.discard(call)
            self._counted[_model_of(call)].update(_counts_of(call))

        self._open.add(call)
        call._at_end(close)
        return call

    def reset(self) -> None:
        self._counted.clear()
        self._lacks_history = False

    def settle(self, totals: dict[str, Any]) -> list[tuple[str, Usage]]:
        """What each model has used beyond all that has been counted, which it then is."""
        reported = {
            name: Counter({kind: token_count(entry.get(kind)) or 0 for kind in _KINDS})
            for name, entry in totals.items()
        }
        left = sum(reported.values(), Counter[str]())
        if not left:  # After a failure they may be zeroed.
            return []
        for model, counts in self._entries():
            left -= counts
            # The totals may add a cloud's prefix, or a suffix such as "[1m]".
            if name := min((name for name in reported if model in name), key=len, default=None):
                reported[name] -= counts
        remainders = []
        for name, beyond in reported.items():
            # Never more than is missing overall, whatever other name a model goes by.
            if missing := beyond & left:
                left -= missing
                self._counted[name].update(missing)
                remainders.append((self._plain_name(name, totals[name]), _as_usage(missing)))
        is_history, self._lacks_history = self._lacks_history, False
        return [] if is_history else remainders

    def _entries(self) -> Iterator[tuple[str, Counter[str]]]:
        yield from self._counted.items()
        yield from ((_model_of(call), _counts_of(call)) for call in self._open)

    def _plain_name(self, name: str, entry: dict[str, Any]) -> str:
        heard = (model for model, _ in self._entries() if model and model != name and model in name)
        return str(entry.get("canonicalModel") or max(heard, key=len, default=name))


def _model_of(call: ModelCall) -> str:
    return call.response_model or call.name


def _counts_of(call: ModelCall) -> Counter[str]:
    usage = call.usage
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    counts = ((usage.input_tokens or 0) - read - written, usage.output_tokens or 0, read, written)
    return Counter(dict(zip(_KINDS, counts, strict=True)))


def _as_usage(counts: Counter[str]) -> Usage:
    fresh, output, read, written = (counts[kind] for kind in _KINDS)
    return Usage(fresh + read + written, output, read, written)
