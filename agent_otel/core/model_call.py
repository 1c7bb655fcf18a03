"""`ModelCall`, with its tokens, its cost and its chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from time import perf_counter_ns
from typing import Any, Final

from . import diagnostics, unbound
from .lifecycle import LAZY_RESULTS
from .operation import Operation
from .operations import totals_lock
from .responses import ResponseReader, is_whole_response
from .usage import NO_USAGE, Usage, add_known

_MAX_CHUNK_GAPS: Final = 100_000
_NOT_RESPONSES: Final = (str, *LAZY_RESULTS)

# Dollars for a usage on a call's model, or None if unknown. Set by `agent_otel.pricing`.
pricer: Callable[[ModelCall, Usage], float | None] | None = None


class ModelCall(Operation):
    """One request to a model. `name` is the model asked for.

    `usage` and `cost` add up over the attempts that an `around` hook makes, and over whole
    responses with different ids.
    """

    __slots__ = (
        "_chunk_gaps",
        "_earlier_cost",
        "_earlier_unpriced",
        "_earlier_usage",
        "_first_chunk_ns",
        "_last_chunk_at",
        "_priced",
        "_reader",
        "_stated_cost",
        "_usage",
        "messages",
        "provider",
        "response_model",
    )
    _inputs = ("messages",)

    def __init__(
        self,
        name: str | None = None,
        provider: str | None = None,
        messages: Any = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("" if name is None else name, parent, attributes)
        self.provider = provider
        self.messages = messages
        self.response_model: str | None = None
        self._usage = self._earlier_usage = self._earlier_unpriced = NO_USAGE
        self._stated_cost: float | None = None
        self._earlier_cost: float | None = None
        self._priced: tuple[Usage, str | None, float | None] | None = None
        self._reader: ResponseReader | None = None
        self._first_chunk_ns = self._last_chunk_at = 0
        self._chunk_gaps: list[float] = []  # Seconds between each chunk and the one before.

    @property
    def usage(self) -> Usage:
        earlier = self._earlier_usage
        return self._usage if earlier is NO_USAGE else earlier + self._usage

    @usage.setter
    def usage(self, usage: Usage | None) -> None:
        if usage is not None and not isinstance(usage, Usage):
            diagnostics.warn_once(
                "usage", f"agent-otel: ModelCall.usage takes a Usage, not a {type(usage).__name__}"
            )
            return
        self._usage = NO_USAGE if usage is None else usage

    @property
    def cost(self) -> float | None:
        """Dollars: what was assigned, else the listed price. None if unknown."""
        earlier, latest = self._earlier_cost, self._attempt_cost()
        return latest if earlier is None else earlier + (latest or 0)

    @cost.setter
    def cost(self, dollars: Any) -> None:
        try:
            amount = float(dollars)
        except (TypeError, ValueError, OverflowError):
            amount = math.nan
        self._stated_cost = amount if 0 <= amount < math.inf else None

    @property
    def text(self) -> str:
        if self._reader is not None and self._reader.text_parts and self.output is None:
            return "".join(self._reader.text_parts)
        return super().text

    def first_chunk(self) -> None:
        """Note that a streamed answer has begun. Later calls only show that it is still alive."""
        tick = perf_counter_ns()
        self._touch(tick)
        if self._start_ns and not self._first_chunk_ns:
            self._first_chunk_ns = tick + self._epoch

    def record(self, response: Any) -> None:
        """Read an OpenAI, Anthropic or Gemini response, or the next chunk of a stream."""
        try:
            if self._reader is not None and self._reader.is_followed_by(response):
                self._set_attempt_aside()  # The body has asked again.
                self.output = None
            reader = self._reader = self._reader or ResponseReader()
            is_chunk = reader.read(response)
            # SDKs' stream helpers put events of their own between the chunks.
            is_whole = not is_chunk and (not reader.text_parts or is_whole_response(response))
        except Exception:  # Not a response at all, but some object whose attributes raise.
            return
        if is_chunk:
            self._note_chunk()
        elif is_whole and self.output is None:
            self.output = response
        self._usage = reader.usage or self._usage
        self.response_model = reader.model or self.response_model
        if reader.id:
            self.attributes["gen_ai.response.id"] = reader.id
        if reader.finish_reasons:
            self.attributes["gen_ai.response.finish_reasons"] = reader.finish_reasons

    def _note_chunk(self) -> None:
        self.first_chunk()
        tick = perf_counter_ns()
        if self._last_chunk_at and len(self._chunk_gaps) < _MAX_CHUNK_GAPS:
            self._chunk_gaps.append((tick - self._last_chunk_at) / 1e9)
            if len(self._chunk_gaps) == _MAX_CHUNK_GAPS:
                message = f"only the first {_MAX_CHUNK_GAPS} chunks of a model call are timed"
                diagnostics.report_limit("stream_chunks", message, self)
        self._last_chunk_at = tick

    def _attempt_cost(self) -> float | None:
        usage = self._usage
        if self._stated_cost is not None or pricer is None or usage is NO_USAGE:
            return self._stated_cost
        priced = self._priced
        if priced is None or priced[0] is not usage or priced[1] is not self.response_model:
            try:
                dollars = pricer(self, usage)
            except Exception as error:
                diagnostics.report_crash("pricing", error, self)
                dollars = None
            priced = self._priced = (usage, self.response_model, dollars)
        return priced[2]

    def _unpriced_usage(self) -> Usage:
        earlier = self._earlier_unpriced
        return earlier + self._usage if self._attempt_cost() is None else earlier

    def _join(self) -> None:
        if self._run is None:
            unbound.warn_if_escaped(self)

    def _begin_attempt(self) -> None:
        if self._executed:
            self._set_attempt_aside()
        super()._begin_attempt()

    def _set_attempt_aside(self) -> None:
        self._earlier_unpriced = self._unpriced_usage()
        self._earlier_usage, self._earlier_cost = self.usage, self.cost
        self._usage, self._stated_cost, self._reader = NO_USAGE, None, None
        self._last_chunk_at = 0

    def _count(self) -> None:
        if self._run is not None:
            with totals_lock:
                self._run._model_calls += 1
                for run in self._run._and_outer_runs():
                    run._open_calls[self] = True

    def _take_result(self, result: Any) -> None:
        super()._take_result(result)
        is_unread = self._usage is NO_USAGE and self._reader is None
        if is_unread and result is not None and not issubclass(type(result), _NOT_RESPONSES):
            self.record(result)

    def _take_item(self, item: Any) -> None:
        if isinstance(item, str):
            self.first_chunk()
        else:
            self.record(item)

    def _settle(self) -> None:
        if self._run is None:
            return
        usage, cost, unpriced = self.usage, self.cost, self._unpriced_usage()
        with totals_lock:
            for run in self._run._and_outer_runs():
                run._open_calls.pop(self, None)
                run._usage += usage
                run._unpriced += unpriced
                run._cost = add_known(run._cost, cost)
