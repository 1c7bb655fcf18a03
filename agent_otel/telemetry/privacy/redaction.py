"""Applies the user's `redact` within a time limit. Text that is not done in time is withheld."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Final

from agent_otel.core.internal import ConfigError, HookError, diagnostics, native
from agent_otel.telemetry.privacy.thread_state import reads_thread_state
from agent_otel.telemetry.privacy.timed_calls import TimedCalls
from agent_otel.telemetry.settings import Redact

if TYPE_CHECKING:
    import regex


REDACTED: Final = "[redacted]"
SECONDS: Final = 0.5
# The share of an operation's time budget that one regex may spend on one text.
RULE_SHARE: Final = 0.4
MAX_CACHED: Final = 20_000
MAX_CACHED_CHARACTERS: Final = 4_000_000
_ATTEMPTS: Final = 3


class TimeBudget:
    """The redaction seconds that an operation has left. `scope` is its outermost parent's id."""

    def __init__(self, seconds: float, scope: str | None = None) -> None:
        self.left = seconds
        self.scope = scope


class Redactor:
    """Redacts texts, with a cache. A result of None means that the time ran out."""

    # Whether callers should pass all of a value's texts in one call.
    prefers_batches = False

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._cache = _ResultCache()

    def apply(self, texts: Iterable[str], budget: TimeBudget) -> dict[str, str | None]:
        results: dict[str, str | None] = dict.fromkeys(texts)
        scope = self._scope(budget)
        if new := [text for text in results if not self._cache.look_up(text, results, scope)]:
            results |= self._redact_uncached(new, budget)
        return results

    def after_fork(self) -> None:
        self._cache = _ResultCache()

    def _scope(self, budget: TimeBudget) -> str:
        """The part of the cache key that limits where a result is reused."""
        return ""

    def _redact_uncached(self, texts: list[str], budget: TimeBudget) -> dict[str, str | None]:
        raise NotImplementedError


def redactor(redact: Redact, seconds: float) -> Redactor:
    if callable(redact):
        return _ByFunction(redact, seconds)
    if isinstance(redact, str | re.Pattern):
        redact = [redact]
    if isinstance(redact, Mapping) or not isinstance(redact, Iterable):
        raise ConfigError(
            f"redact: expected a list of regexes or a function, not a {type(redact).__name__}"
        )
    return _ByPatterns([_compile(pattern) for pattern in redact], seconds)


class _ByPatterns(Redactor):
    """Redacts by regexes. Time is the thread's CPU time, so machine load does not use it up."""

    def __init__(self, patterns: list[regex.Pattern[str]], seconds: float) -> None:
        super().__init__(seconds)
        self._patterns = patterns
        self._rule_seconds = seconds * RULE_SHARE

    def _redact_uncached(self, texts: list[str], budget: TimeBudget) -> dict[str, str | None]:
        return {text: self._redact(text, budget) for text in texts}

    def _redact(self, text: str, budget: TimeBudget) -> str | None:
        had_full_time = budget.left >= self._rule_seconds
        # Every rule runs on the original, so that one rule's marker cannot hide text from another.
        found: list[tuple[int, int]] = []
        for number, pattern in enumerate(self._patterns, 1):
            has_full_share = budget.left >= self._rule_seconds
            if (spans := self._find(pattern, text, budget)) is None:
                if has_full_share:
                    _warn(f"regex number {number}", self._rule_seconds)
                else:
                    _warn("the set of regexes", self.seconds)
                if had_full_time:  # Otherwise another operation may have time for this text.
                    self._cache.put(text, None)
                return None
            found += spans
        pieces, position = [], 0
        for start, end in sorted(found):
            if start >= position:
                pieces += [text[position:start], REDACTED]
            position = max(position, end)
        redacted = "".join(pieces) + text[position:]
        self._cache.put(text, redacted)
        return redacted

    def _find(
        self, pattern: regex.Pattern[str], text: str, budget: TimeBudget
    ) -> list[tuple[int, int]] | None:
        left = min(self._rule_seconds, budget.left)
        # The `regex` timeout also counts time in which this thread is not running, so retry.
        for _ in range(_ATTEMPTS):
            if left <= 0:
                break
            began = time.thread_time()
            try:
                # Keep the GIL, as `re` does: taking it back after each match would be slower.
                matches = pattern.finditer(text, concurrent=False, timeout=left)
                return [match.span() for match in matches if match.end() > match.start()]
            except (TimeoutError, MemoryError):
                pass
            finally:
                spent = time.thread_time() - began
                budget.left -= spent
                left -= spent
        # Charge the full share, so that later texts are not started only to time out.
        budget.left -= max(left, 0)
        return None


class _ByFunction(Redactor):
    """Redacts by a function, on another thread, so that the caller can stop waiting for it.

    A function that reads a `threading.local` would miss secrets there, so it runs on the caller's
    thread.
    """

    prefers_batches = True

    def __init__(self, function: Callable[[str], str], seconds: float) -> None:
        super().__init__(seconds)
        self._function = function
        self._calls = TimedCalls()

    @cached_property
    def _needs_callers_thread(self) -> bool:
        return reads_thread_state(self._function)

    def _scope(self, budget: TimeBudget) -> str:
        # A function may redact different secrets for each request, so results are kept by run.
        budget.scope = budget.scope or os.urandom(8).hex()
        return budget.scope

    def after_fork(self) -> None:
        super().after_fork()
        self._calls = TimedCalls()

    def _redact_uncached(self, texts: list[str], budget: TimeBudget) -> dict[str, str | None]:
        results: dict[str, str | None] = {}
        in_progress: list[str] = []
        lock, scope, began = native.RLock(), self._scope(budget), time.monotonic()

        def work() -> None:
            for text in texts:
                with lock:
                    if budget.left <= time.monotonic() - began:
                        return
                    in_progress.append(text)
                redacted = self._call(text)
                with lock:
                    in_progress.clear()
                    results[text] = REDACTED if redacted is None else redacted
                    if redacted is None:
                        self._cache.remove(text, scope)
                    else:
                        # Cached even if late, for the next call.
                        self._cache.put(text, redacted, scope)

        if budget.left <= 0:
            return {}
        if self._needs_callers_thread:
            work()
        else:
            self._calls.run(work, budget.left)
        with lock:
            in_time = len(results) == len(texts)
            budget.left = budget.left - (time.monotonic() - began) if in_time else 0
            for text in in_progress:
                self._cache.put(text, None, scope)
            done = dict(results)
        if not in_time:
            _warn("the function", self.seconds)
        return done

    def _call(self, text: str) -> str | None:
        """Returns None if the function fails, so that the whole text is withheld."""
        try:
            redacted = self._function(text)
        except (Exception, SystemExit) as error:
            # Reported by its class alone: the message may quote the text.
            problem = f"it raised {type(error).__name__}"
        else:
            if isinstance(redacted, str):
                return redacted
            problem = f"it returned a {type(redacted).__name__}, not a str"
        diagnostics.report_crash("redact", HookError(f"{problem}, so the text was withheld"))
        return None


class _ResultCache:
    """An LRU cache of redaction results. Keys are digests, so no original text is kept."""

    _UNCHANGED: Final = object()

    def __init__(self) -> None:
        self._results: OrderedDict[bytes, object] = OrderedDict()
        self._characters = 0
        self._lock = native.RLock()

    def look_up(self, text: str, into: dict[str, str | None], scope: str) -> bool:
        key = _digest(text, scope)
        with self._lock, suppress(KeyError):
            self._results.move_to_end(key)
            result = self._results[key]
            into[text] = result if result is None or isinstance(result, str) else text
            return True
        return False

    def put(self, text: str, result: str | None, scope: str = "") -> None:
        key, kept = _digest(text, scope), self._UNCHANGED if result == text else result
        with self._lock:
            self._characters += _length(kept) - _length(self._results.pop(key, None))
            self._results[key] = kept
            while self._results and (
                len(self._results) > MAX_CACHED or self._characters > MAX_CACHED_CHARACTERS
            ):
                self._characters -= _length(self._results.popitem(last=False)[1])

    def remove(self, text: str, scope: str) -> None:
        key = _digest(text, scope)
        with self._lock:
            self._characters -= _length(self._results.pop(key, None))


def _digest(text: str, scope: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16, salt=scope.encode()).digest()


def _length(result: object) -> int:
    return len(result) if isinstance(result, str) else 0


def _warn(rule: str, seconds: float) -> None:
    diagnostics.warn_once(
        ("redact", rule),
        f"agent-otel: {rule} in `redact` was not done in {seconds:g} s, so text was withheld. "
        "Make it faster, or raise AGENT_OTEL_REDACT_TIMEOUT. Repeats are counted, not logged.",
    )


def _compile(pattern: object) -> regex.Pattern[str]:
    # Imported here, as it loads `regex`, which most set-ups do not need.
    from agent_otel.telemetry.privacy.patterns import translate

    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    if not isinstance(source, str):
        raise ConfigError(f"redact: a regex must be text, not a {type(source).__name__}")
    try:
        return translate(pattern if isinstance(pattern, re.Pattern) else re.compile(source))
    except re.error as error:
        raise ConfigError(f"redact: {source!r} is not a valid regex: {error}") from None
