"""Tracks foreign spans, to learn whether each is inside or around one of our operations.

The SDK calls its processors one after another, and none can change the span that the others
receive. So a `ForeignSpan` replaces the span's processor, edits the ended span, and then passes it
to the real processor.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Final, Protocol
from weakref import WeakSet, WeakValueDictionary

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from agent_otel.core import internal
from agent_otel.core.internal import EmbeddingCall, ProviderCall, diagnostics
from agent_otel.telemetry import catalog, sdk_compat
from agent_otel.telemetry.foreign import cleaning, quotes, span_usage
from agent_otel.telemetry.foreign.position import Position
from agent_otel.telemetry.privacy.content import Content

_MAX_QUOTABLE: Final = 256

# Content rules for foreign spans in the app's own provider. The active `TelemetryHooks` sets them.
app_provider_rules: Content | None = None
# It sets this too: the attributes that `using` gives a span which starts here.
scope_attributes: Callable[[], dict[str, Any]] | None = None

_by_span_id: Final[WeakValueDictionary[int, ForeignSpan]] = WeakValueDictionary()
_watched: Final[WeakSet[Any]] = WeakSet()


class OperationSpan(Protocol):
    """The part of an operation's `Record` that this module uses."""

    span: trace.Span
    owns_span: bool
    above: ForeignSpan | None
    their_usage: dict[str, int] | None
    has_usage: bool


class ForeignSpan:
    """An open span that other code created. `above` is the nearest foreign span around it."""

    def __init__(self, span: Span, is_cleaned_on_export: bool) -> None:
        self._processor = sdk_compat.processor_of(span)
        self._is_cleaned_on_export = is_cleaned_on_export
        op = internal.entered()
        record: OperationSpan | None = None if op is None else internal.telemetry_of(op)
        above = _by_span_id.get(span.parent.span_id) if span.parent else None
        self.above: ForeignSpan | None = above or (record.above if record else None)
        self.has_ended = False
        self.is_inside: bool = op is not None or bool(above and above.is_inside)
        self.holds_operation = self.holds_tokens = self.is_bridged = False
        self.repeats_our_call = False  # Known to the bridge, for a call that is not beneath it.
        self.quotable: quotes.Quotable = (
            self.above.quotable if self.above else deque(maxlen=_MAX_QUOTABLE)
        )
        self._skip_ended()
        # The model call whose request this span is part of, if both spans have one processor.
        self._call: OperationSpan | None = None
        is_sending = isinstance(op, ProviderCall) and internal.is_sending(op)
        self._is_in_embeddings = isinstance(op, EmbeddingCall)
        if is_sending and record and record.owns_span:
            destination = sdk_compat.processor_of(record.span)
            self._call = record if destination is self._processor else None
        sdk_compat.replace_processor(span, self)
        _by_span_id[span.context.span_id] = self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_processor"), name)

    def _skip_ended(self) -> None:
        """Unlinks ended ancestors, so that an endless chain of spans is not kept in memory."""
        while self.above is not None and self.above.has_ended:
            self.above = self.above.above

    def on_end(self, span: ReadableSpan) -> None:
        self.has_ended = True
        self._skip_ended()
        try:
            self._count_tokens_once(span)
            quoting = quotes.found_on(span, self.quotable.copy())
            position = Position(self.is_inside, self.holds_operation, quoting)
            position.note_on(span)
            rules = None if self._is_cleaned_on_export else app_provider_rules
            if rules is not None and (any(position) or cleaning.is_about_ai(span)):
                span = cleaning.cleaned(span, rules.for_one_operation())
        except Exception as error:  # The span is dropped, since it may still hold content.
            diagnostics.report_crash("telemetry", error)
        else:
            self._processor.on_end(span)

    def note_operation(self) -> None:
        each: ForeignSpan | None = self
        while each is not None and not each.holds_operation:
            each.holds_operation, each = True, each.above

    def note_tokens(self) -> None:
        each: ForeignSpan | None = self
        while each is not None and not each.holds_tokens:
            each.holds_tokens, each = True, each.above

    def _count_tokens_once(self, span: ReadableSpan) -> None:
        """A request's tokens go on our span if it has one, else on the innermost that has them."""
        attributes: Mapping[str, Any] = span.attributes or {}
        is_counted = self.is_inside or self.holds_operation or self.is_bridged
        if not (is_counted and span_usage.is_in(attributes)):
            return
        if self.repeats_our_call:
            self.note_tokens()
        if span_usage.is_of_embeddings(attributes) and not (
            self._is_in_embeddings or self.holds_tokens
        ):
            return
        call = self._call
        is_on_ours = call is not None and (call.span.is_recording() or call.has_usage)
        if call is not None and not self.holds_tokens:
            call.their_usage = span_usage.added(call.their_usage, attributes)
        if is_on_ours or self.holds_tokens:
            sdk_compat.replace_attributes(span, span_usage.left_out(attributes))
        self.note_tokens()


class _TrackingProcessor(SpanProcessor):
    def __init__(self, is_cleaned_on_export: bool) -> None:
        self._is_cleaned_on_export = is_cleaned_on_export

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if _is_untracked(span):
            ForeignSpan(span, self._is_cleaned_on_export)
            if scope_attributes is not None and (given := scope_attributes()):
                own = span.attributes or {}
                span.set_attributes({key: given[key] for key in given if key not in own})

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


def watch(provider: Any, is_cleaned_on_export: bool = False) -> None:
    """Tracks the spans that this provider starts from now on."""
    with suppress(TypeError):
        # A provider that cannot be in a `WeakSet` is skipped, or each run would add a processor.
        if hasattr(provider, "add_span_processor") and provider not in _watched:
            _watched.add(provider)
            processor = _TrackingProcessor(is_cleaned_on_export)
            if issubclass(type(provider), TracerProvider):
                # A subclass's own method may discard its exporter, as Phoenix's does.
                TracerProvider.add_span_processor(provider, processor)
            else:
                provider.add_span_processor(processor)


def around(span: trace.Span, has_no_span: bool) -> ForeignSpan | None:
    """Marks `span` as holding an operation, and returns its tracker if it is foreign.

    With `has_no_span`, the operation uses this span as its own, so tracking starts now if needed.
    """
    found = _by_span_id.get(span.get_span_context().span_id)
    if found is None and has_no_span and isinstance(span, Span) and _is_untracked(span):
        watch(sdk_compat.processor_of(span))  # The framework was given a provider of its own.
        found = ForeignSpan(span, is_cleaned_on_export=False)
    if found is not None:
        found.note_operation()
    return found


def note_bridged(span: Span, repeats_our_call: bool) -> None:
    """The span is about to end, and counts in our metrics, so its trace must add up too."""
    if (found := _by_span_id.get(span.context.span_id)) is not None:
        found.is_bridged, found.repeats_our_call = True, repeats_our_call


def _is_untracked(span: Span) -> bool:
    if getattr(span.instrumentation_scope, "name", None) == catalog.SCOPE:
        return False
    return isinstance(sdk_compat.processor_of(span), SpanProcessor)
