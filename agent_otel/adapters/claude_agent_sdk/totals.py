"""Compares per-message token counts with Claude Code's totals, and reports the difference."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from ...core import internal
from ...core.internal import token_count, totals_lock
from ...kit import (
    ModelCall,
    Operation,
    Reading,
    Run,
    Usage,
    record,
)

# Keys in Claude Code's totals. Input excludes cached tokens, and output includes thinking.
_KINDS: Final = (
    "inputTokens",
    "outputTokens",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
    "thinkingTokens",
    "webSearchRequests",
)

# Cache writes whose lifetime is unknown. No price list has this part, so the call is unpriced.
_UNKNOWN_LIFETIME: Final = "cache_write_unknown"

ByModel: TypeAlias = dict[str, Counter[str]]


class TokenTotals:
    """Claude Code's totals are cumulative, and in a resumed session include earlier processes."""

    def __init__(self, is_resumed: bool) -> None:
        # The totals at the last result, or before the first prompt. None if that is unknown.
        self.baseline: ByModel | None = None if is_resumed else {}
        # What this connection had used by the last result, and by the last reading since.
        self._at_last_result: ByModel = {}
        self._latest: ByModel = {}
        self._canonical_names: dict[str, str] = {}
        self._counted: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._open: set[ModelCall] = set()
        self._provisional: list[ModelCall] = []
        self._provisional_for: tuple[Run, str] | None = None
        self._has_long_cache = False

    def track(self, call: ModelCall) -> ModelCall:
        def close(_: Operation) -> None:
            self._open.discard(call)
            self._counted[_model_of(call)].update(_counts_of(call))
            self._has_long_cache |= bool(_part_of(call, "cache_write_1h"))

        self._open.add(call)
        internal.at_end(call, close)
        return call

    def read(self, totals: dict[str, Any]) -> None:
        """Record totals that were requested in the middle of a turn."""
        if self.baseline is None:
            self.baseline = self._parse(totals)
        self._latest = _sum(self._at_last_result, self._since_baseline(totals))

    def read_result(self, result: dict[str, Any]) -> None:
        totals, since = result.get("modelUsage") or {}, result.get("model_usage_since_last_result")
        used = self._parse(since) if isinstance(since, dict) else self._since_baseline(totals)
        self._at_last_result = self._latest = _sum(self._at_last_result, used)
        if any((now := self._parse(totals)).values()):  # After a failure they may be empty.
            self.baseline = now

    def count_provisionally(self, run: Run, provider: str) -> None:
        """Add the tokens that no message has reported yet to `run`'s totals, for budgets.

        Nothing is exported until `take_remainders`, because a message may still report them.
        """
        self._provisional_for = run, provider
        self.update_provisional()

    def update_provisional(self) -> None:
        if self._provisional_for is None:
            return
        self._clear_provisional()
        run, provider = self._provisional_for
        for name, counts in self._missing():
            self._provisional.append(self._as_call(name, counts, run, provider))
        with totals_lock:
            for outer in internal.enclosing_runs(run):
                internal.open_model_calls(outer).update(dict.fromkeys(self._provisional, True))

    def take_remainders(self, run: Run, provider: str) -> list[ModelCall]:
        """One call for each model's uncounted tokens, which are then marked as counted."""
        self._clear_provisional()
        self._provisional_for, missing = None, list(self._missing())
        remainders = [self._as_call(name, counts, run, provider) for name, counts in missing]
        for name, counts in missing:
            self._counted[name].update(counts)
        return remainders

    def _as_call(self, name: str, counts: Counter[str], run: Run, provider: str) -> ModelCall:
        fresh, output, read, written, thinking, searches = (counts[kind] for kind in _KINDS)
        parts = {"web_search": searches}
        # The totals do not separate cache lifetimes.
        if self._has_long_cache or any(_part_of(call, "cache_write_1h") for call in self._open):
            parts[_UNKNOWN_LIFETIME] = written
        call = ModelCall(self._plain_name(name), provider, parent=run)
        usage = Usage(fresh + read + written, output, read, written, thinking or None)
        record(call, Reading(usage=usage, parts=parts))
        return call

    def _clear_provisional(self) -> None:
        with totals_lock:
            while self._provisional:
                call = self._provisional.pop()
                assert isinstance(call.parent, Run)
                for outer in internal.enclosing_runs(call.parent):
                    internal.open_model_calls(outer).pop(call, None)

    def _missing(self) -> Iterator[tuple[str, Counter[str]]]:
        reported = _sum(self._latest, {})
        left = sum(reported.values(), Counter[str]())
        for model, counts in self._entries():
            left -= counts
            # The totals may add a cloud's prefix, or a suffix such as "[1m]".
            if name := min((name for name in reported if model in name), key=len, default=None):
                reported[name] -= counts
        for name, beyond in reported.items():
            # Capped at the overall difference, as a model may be counted under another name.
            if missing := beyond & left:
                left -= missing
                yield name, missing

    def _entries(self) -> Iterator[tuple[str, Counter[str]]]:
        yield from self._counted.items()
        yield from ((_model_of(call), _counts_of(call)) for call in self._open)

    def _since_baseline(self, totals: dict[str, Any]) -> ByModel:
        if (baseline := self.baseline) is None:
            return {}
        return {
            name: now - baseline.get(name, Counter()) for name, now in self._parse(totals).items()
        }

    def _parse(self, totals: dict[str, Any]) -> ByModel:
        for name, entry in totals.items():
            if canonical := entry.get("canonicalModel"):
                self._canonical_names[name] = str(canonical)
        return {
            name: +Counter({kind: token_count(entry.get(kind)) or 0 for kind in _KINDS})
            for name, entry in totals.items()
        }

    def _plain_name(self, name: str) -> str:
        seen = (model for model, _ in self._entries() if model and model != name and model in name)
        return self._canonical_names.get(name) or max(seen, key=len, default=name)


def _sum(first: ByModel, second: ByModel) -> ByModel:
    return {
        name: first.get(name, Counter()) + second.get(name, Counter()) for name in first | second
    }


def _model_of(call: ModelCall) -> str:
    return call.response_model or call.name


def _counts_of(call: ModelCall) -> Counter[str]:
    usage = call.usage
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    fresh, output = (usage.input_tokens or 0) - read - written, usage.output_tokens or 0
    counts = (
        fresh,
        output,
        read,
        written,
        usage.reasoning_tokens or 0,
        _part_of(call, "web_search"),
    )
    return Counter(dict(zip(_KINDS, counts, strict=True)))


def _part_of(call: ModelCall, name: str) -> int:
    return sum(terms.parts.get(name, 0) for _, terms in internal.attempt_charges(call))
