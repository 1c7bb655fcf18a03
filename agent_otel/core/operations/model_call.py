"""`ModelCall`, with its chunks, and `EmbeddingCall`."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter_ns
from typing import Any, Final

from .. import diagnostics
from ..lifecycle.edits import copied_on_read
from ..responses.reader import ResponseReader
from .base import Operation, totals_lock
from .provider_call import ProviderCall

_MAX_CHUNK_GAPS: Final = 100_000


class ModelCall(ProviderCall):
    """One request for a model's answer."""

    __slots__ = (
        "_chunk_gaps",
        "_first_chunk_ns",
        "_instructions",
        "_last_chunk",
        "_last_chunk_at",
        "_messages",
        "_tools",
    )
    _inputs = ("messages",)
    _asks_model = True
    _copied_on_read = "messages"
    messages: Any = copied_on_read("messages")

    def __init__(
        self,
        name: str | None = None,
        provider: str | None = None,
        messages: Any = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, provider, parent, attributes)
        self.messages = messages
        # In the provider's format: the system prompt, if it is no message, and the tools offered.
        self._instructions: Any = None
        self._tools: Any = None
        self._first_chunk_ns = self._last_chunk_at = 0
        self._last_chunk: Any = None
        self._chunk_gaps: list[float] = []  # Seconds between each chunk and the one before.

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

    def _note_chunk(self) -> None:
        tick = perf_counter_ns()
        if self._first_chunk_ns:
            self._touch(tick)
        else:
            self.first_chunk()
        if self._last_chunk_at and len(self._chunk_gaps) < _MAX_CHUNK_GAPS:
            self._chunk_gaps.append((tick - self._last_chunk_at) / 1e9)
            if len(self._chunk_gaps) == _MAX_CHUNK_GAPS:
                message = f"only the first {_MAX_CHUNK_GAPS} chunks of a model call are timed"
                diagnostics.report_limit("stream_chunks", message, self)
        self._last_chunk_at = tick

    def _join(self) -> None:
        super()._join()
        if self._caused_by:
            self._caused_by[0].asks_models = True

    def _set_attempt_aside(self) -> None:
        super()._set_attempt_aside()
        self._last_chunk_at = 0

    def _count(self) -> None:
        super()._count()
        if self._run is not None:
            with totals_lock:
                self._run._model_calls += 1

    def _take_item(self, item: Any) -> None:
        if isinstance(item, str):
            self.first_chunk()
        else:
            self._last_chunk = item
            self.record(item)

    def _add_tool_requests(self, reader: ResponseReader) -> None:
        """A stream's output is its text, or else its last chunk. Neither has the tool calls."""
        output = self.output
        if output is None or output is self._last_chunk:
            output = "".join(reader.text_parts)
        if type(output) is str:
            self.output = reader.tool_requests.beside(output)

    def _settle(self) -> None:
        if self._reader is not None and self._reader.tool_requests:
            self._add_tool_requests(self._reader)
        super()._settle()
        if self._is_repeat and self._executed and self._run is not None:
            with totals_lock:
                self._run._model_calls -= 1


class EmbeddingCall(ProviderCall):
    """One request for embeddings. Hooks on `ModelCall` do not see it, but budgets count it."""

    __slots__ = ("input",)
    _inputs = ("input",)

    def __init__(
        self,
        name: str | None = None,
        provider: str | None = None,
        input: Any = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, provider, parent, attributes)
        self.input = input
