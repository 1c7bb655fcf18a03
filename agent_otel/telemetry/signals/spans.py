"""Creates a span for each operation except steps, following the GenAI conventions."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import islice
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.trace import (
    INVALID_SPAN,
    SpanContext,
    SpanKind,
    StatusCode,
    TracerProvider,
    get_current_span,
    set_span_in_context,
)

from agent_otel.core import internal
from agent_otel.core.internal import (
    Action,
    EmbeddingCall,
    ModelCall,
    Operation,
    Plan,
    ProviderCall,
    Retrieval,
    Run,
    Signal,
    Step,
    ToolCall,
    outcomes,
)
from agent_otel.telemetry import catalog, sdk_compat
from agent_otel.telemetry.foreign import tracking
from agent_otel.telemetry.privacy import json_text, sanitise
from agent_otel.telemetry.privacy.content import KEYS
from agent_otel.telemetry.signals import stacks
from agent_otel.telemetry.signals.ids import in_trace, with_ids_of
from agent_otel.telemetry.signals.record import Record, decided_by, time_to_first_chunk

HOOK_CRASHED = "agent_otel.hook.crashed"
MAX_PAUSED_RUNS = 10_000
# The SDK's default. Past it, a span keeps its newest events.
MAX_EVENTS = 128

# Attributes that the conventions want samplers to see, if they are known at the start.
_FOR_SAMPLERS = frozenset({"server.address", "server.port", "gen_ai.tool.type"})
_TOTALS = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
_CLIENT_CALLS = (ModelCall, EmbeddingCall, Retrieval)
_DECISIONS = (outcomes.REJECTED, outcomes.STOPPED)
_CLIENT, _INTERNAL = SpanKind.CLIENT, SpanKind.INTERNAL

Attributes = dict[str, Any]


class Spans:
    def __init__(self, provider: TracerProvider, as_json: bool) -> None:
        self._as_json = as_json or not sdk_compat.SPANS_KEEP_STRUCTURED_VALUES
        self._tracer = provider.get_tracer(catalog.SCOPE, catalog.VERSION, catalog.SCHEMA_URL)
        self._paused: OrderedDict[Hashable, tuple[SpanContext, int]] = OrderedDict()

    def start(self, op: Operation, record: Record) -> None:
        outer = get_current()
        parent: Record | None = None if op.parent is None else internal.telemetry_of(op.parent)
        if parent is not None and outer is parent.context:
            record.above = parent.above
        else:
            outer = _outer_context(op, outer, parent)
            record.above = _foreign_span_above(op, outer, parent)
        if internal.has_own_span(op) and record.kind is not Step:
            name, attributes = record.names.span_name, record.names.span_attributes.copy()
            if record.kind is ToolCall:
                attributes["gen_ai.tool.type"] = "function"
            if record.dimensions.attributes:
                attributes = self._exportable({**record.dimensions.attributes, **attributes})
            if op.attributes and (early := _FOR_SAMPLERS & op.attributes.keys()):
                attributes |= sanitise.attributes({key: op.attributes[key] for key in early})
            kind = _CLIENT if record.kind in _CLIENT_CALLS else _INTERNAL
            if isinstance(op, ToolCall) and internal.is_served(op):
                kind = SpanKind.SERVER
            tracer = (
                self._tracer if internal.engine_of(op) is None else with_ids_of(op, self._tracer)
            )
            record.span = tracer.start_span(
                name, outer, kind, attributes, None, internal.start_ns(op)
            )
            record.context = set_span_in_context(record.span, outer)
            record.owns_span = True
        else:
            record.span, record.context = get_current_span(outer), outer
        record.ids = record.span.get_span_context()
        internal.set_trace(op, record.ids.trace_id, record.context)

    def rename(self, record: Record) -> None:
        if record.owns_span:
            record.span.update_name(record.names.span_name)
            record.span.set_attributes(record.names.span_attributes)

    def end(self, op: Operation, record: Record) -> None:
        if not record.owns_span:
            if op.outcome in _DECISIONS and record.kind is not Step:
                # The framework's span does not show our decision, so add it as an event.
                fields = {**record.names.span_attributes, _by_key(op): decided_by(op)}
                self.add_event(record, f"agent_otel.{op.outcome}", fields, internal.end_ns(op))
            return
        try:
            if record.span.is_recording():
                self._describe(op, record)
        finally:
            record.span.end(internal.end_ns(op))

    def instant(
        self, name: str, attributes: Attributes, parent: Context | None, trace_id: int = 0
    ) -> Context:
        """A span of no duration: under `parent`, or else a root in the trace with this id."""
        tracer = in_trace(trace_id, self._tracer) if parent is None and trace_id else self._tracer
        parent = Context() if parent is None else parent
        span = tracer.start_span(name, parent, _INTERNAL, self._exportable(attributes))
        span.end()
        return set_span_in_context(span, parent)

    def add_event(self, record: Record, name: str, attributes: Attributes, at_ns: int) -> None:
        if record.span.is_recording():
            record.span.add_event(name, self._exportable(attributes), at_ns)
            record.span_events += 1
            if record.span_events > MAX_EVENTS:
                record.on_limit("span_events")

    def hook_crashed(self, record: Record, hook: str, error: BaseException, at_ns: int) -> None:
        """Shows a hook's first crash on this operation. A hook on chunks may crash at each."""
        if hook in record.crashed_hooks or not record.ids.trace_flags.sampled:
            return
        record.crashed_hooks += (hook,)
        fields = {"agent_otel.hook": hook, "exception.type": sanitise.name(type(error).__name__)}
        if stack := stacks.of_exception(error):
            fields["exception.stacktrace"] = stack
        if record.span.is_recording():
            self.add_event(record, HOOK_CRASHED, fields, at_ns)
            return
        # A hook in the background can outlast the span.
        if record.names.agent:
            fields[catalog.AGENT] = record.names.agent
        self.instant(HOOK_CRASHED, {**record.dimensions.attributes, **fields}, record.context)

    def _describe(self, op: Any, record: Record) -> None:
        attributes = self._own_attributes(op, record) if op.attributes else {}
        attributes["agent_otel.outcome"] = op.outcome
        if (run := op.run) is not None:
            given = record.dimensions.attributes
            if run.session_id is not None and "gen_ai.conversation.id" not in given:
                attributes["gen_ai.conversation.id"] = sanitise.name(
                    run.session_id, record.on_limit
                )
            if run.user_id is not None and "user.id" not in given:
                attributes["user.id"] = sanitise.name(run.user_id, record.on_limit)
        if internal.waited_ns(op):
            attributes["agent_otel.waited_seconds"] = internal.waited_ns(op) / 1e9
        if add_details := _DETAILS.get(record.kind):
            add_details(op, record, attributes)
        if op.outcome != outcomes.OK:
            self._explain(op, record, attributes)
        if record.content.enabled:
            self._add_content(op, record, attributes)
        record.span.set_attributes(self._exportable(attributes))
        if record.kind is Run:
            self._link_across_pause(op, record)

    def _exportable(self, attributes: Attributes) -> Attributes:
        return json_text.flattened(attributes) if self._as_json else attributes

    def _own_attributes(self, op: Operation, record: Record) -> Attributes:
        """The attributes that the user or an adapter set, except keys that metrics also use."""
        attributes = record.content.attributes(op.attributes, record.on_limit)
        # Past its limit, the SDK would drop a span's oldest attributes, which are its names.
        if len(attributes) > (room := sanitise.MAX_ATTRIBUTES - len(record.dimensions.attributes)):
            record.on_limit("attributes")
            attributes = dict(islice(attributes.items(), room))
        for key in (*record.names.span_attributes, catalog.OPERATION, catalog.ERROR_TYPE):
            attributes.pop(key, None)
        return attributes

    def _explain(self, op: Operation, record: Record, attributes: Attributes) -> None:
        said = None
        if record.content.errors_enabled and op.error is not None:
            said = json_text.Cleared(record.content.text(op.error, record.on_limit))
        if op.outcome == outcomes.ERROR:
            attributes[catalog.ERROR_TYPE] = record.error_type
            if isinstance(op.error, BaseException) and (stack := stacks.of_exception(op.error)):
                attributes["exception.stacktrace"] = stack
            record.span.set_status(StatusCode.ERROR, said or record.error_type)
            return
        if op.outcome in _DECISIONS:
            attributes[_by_key(op)] = decided_by(op)
        if said and isinstance(op.error, Signal | str):
            attributes["agent_otel.reason"] = said

    def _add_content(self, op: Any, record: Record, attributes: Attributes) -> None:
        content, kind, on_limit = record.content, record.kind, record.on_limit
        # Other code may have written content on this span while it was current.
        written = getattr(record.span, "attributes", None) or {}
        for key in KEYS.intersection(written).difference(attributes):
            attributes[key] = content.value(written[key], on_limit)
        # A result that a guard refused is not exported either.
        output = op.output if op.outcome != outcomes.REJECTED else None
        if kind is ModelCall:
            attributes |= content.prompt_parts(op, on_limit) | attributes
        if kind is Run or kind is ModelCall:
            given = op.messages if kind is ModelCall else op.input
            if given is not None:
                attributes["gen_ai.input.messages"] = content.messages(given, "user", on_limit)
            if output is None and op.outcome != outcomes.REJECTED:
                output = op.text or None  # A stream has text but no output.
            if output is not None:
                answer = content.messages(output, "assistant", on_limit)
                attributes["gen_ai.output.messages"] = answer
        elif kind is Retrieval:
            if op.query is not None:
                attributes["gen_ai.retrieval.query.text"] = content.text(op.query, on_limit)
        elif kind is Plan:
            if op.steps is not None:
                attributes["agent_otel.plan.steps"] = content.value(op.steps, on_limit)
            if op.reasoning is not None:
                attributes["agent_otel.plan.reasoning"] = content.text(op.reasoning, on_limit)
        elif kind is not EmbeddingCall:  # The conventions have no place for its input.
            prefix = "agent_otel.action" if kind is Action else "gen_ai.tool.call"
            attributes[f"{prefix}.arguments"] = content.mapping(op.args, on_limit)
            if output is not None and op.outcome == outcomes.OK:
                attributes[f"{prefix}.result"] = content.mapping(output, on_limit)

    def _link_across_pause(self, run: Run, record: Record) -> None:
        paused = self._paused.get(internal.resume_key(run)) if self._paused else None
        if paused is not None and paused[1] <= internal.start_ns(run):
            self._paused.pop(internal.resume_key(run), None)
            record.span.add_link(paused[0], {"agent_otel.link": "resumes"})
        if run.outcome == outcomes.PAUSED and internal.pause_key(run) is not None:
            self._paused[internal.pause_key(run)] = (record.ids, internal.end_ns(run))
            if len(self._paused) > MAX_PAUSED_RUNS:
                with suppress(KeyError):
                    self._paused.popitem(last=False)
                record.on_limit("paused_runs")


def _outer_context(op: Operation, here: Context, above: Record | None) -> Context:
    """The parent context: the user's own span if one is open inside the parent operation."""
    parent, entered = op.parent, internal.entered()
    if above is None:
        # A run started with `inherit=False` by work that outlived its run still has that run's span
        # as the current one.
        stale: Record | None = None if entered is None else internal.telemetry_of(entered)
        if entered and stale and internal.end_ns(entered) and get_current_span(here) is stale.span:
            return set_span_in_context(INVALID_SPAN, here)
        return here
    if parent is entered or not (parent and internal.has_own_span(parent)):
        trace_id = get_current_span(here).get_span_context().trace_id
        if trace_id == above.ids.trace_id or not above.ids.trace_id:
            return here
    return above.context


def _foreign_span_above(
    op: Operation, outer: Context, parent: Record | None
) -> tracking.ForeignSpan | None:
    span = get_current_span(outer)
    if parent is not None and span is parent.span:
        return parent.above
    return tracking.around(span, has_no_span=not internal.has_own_span(op)) or (
        parent.above if parent else None
    )


def _by_key(op: Operation) -> str:
    return f"agent_otel.{op.outcome}_by"


def totals_so_far(run: Run, attributes: Attributes) -> Attributes:
    """Adds the run's totals under our own keys, so that summing `gen_ai.usage.*` stays right."""
    usage, cost = run.usage, run.cost
    if usage.input_tokens is not None:
        attributes["agent_otel.run.input_tokens"] = usage.input_tokens
    if usage.output_tokens is not None:
        attributes["agent_otel.run.output_tokens"] = usage.output_tokens
    if cost is not None:
        attributes["agent_otel.run.cost_usd"] = cost
    return attributes


def _run_details(run: Run, record: Record, attributes: Attributes) -> None:
    totals_so_far(run, attributes)
    if run.step_count:
        attributes["agent_otel.run.steps"] = run.step_count


def _usage_details(call: ProviderCall, record: Record, attributes: Attributes) -> None:
    usage = call.usage
    if usage.input_tokens is not None:
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
    if usage.output_tokens is not None:
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
    if usage.cache_read_tokens:
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes["gen_ai.usage.cache_write.input_tokens"] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens
    for key, count in (record.their_usage or {}).items():
        if not usage or (key in _TOTALS and key not in attributes):
            attributes[key] = count
    record.has_usage = bool(usage or record.their_usage)
    if record.has_usage and record.above is not None:
        record.above.note_tokens()
    if (cost := call.cost) is not None:
        attributes["agent_otel.cost_usd"] = cost
    if response_model := sanitise.name(call.response_model, record.on_limit):
        attributes[catalog.RESPONSE_MODEL] = response_model


def _model_details(call: ModelCall, record: Record, attributes: Attributes) -> None:
    _usage_details(call, record, attributes)
    if internal.first_chunk_ns(call):
        attributes["gen_ai.request.stream"] = True
        attributes["gen_ai.response.time_to_first_chunk"] = time_to_first_chunk(call)


def _retrieval_details(search: Retrieval, record: Record, attributes: Attributes) -> None:
    if issubclass(type(search.output), list | tuple):
        attributes["agent_otel.retrieval.documents"] = len(search.output)


def _tool_details(call: ToolCall, record: Record, attributes: Attributes) -> None:
    if call.call_id is not None:
        attributes["gen_ai.tool.call.id"] = sanitise.name(call.call_id, record.on_limit)


def _plan_details(plan: Plan, record: Record, attributes: Attributes) -> None:
    attributes["agent_otel.plan.attempt"] = plan.attempt
    if issubclass(type(plan.steps), list | tuple):
        attributes["agent_otel.plan.step_count"] = len(plan.steps)


_DETAILS: dict[type, Callable[[Any, Record, Attributes], None]] = {
    Run: _run_details,
    ModelCall: _model_details,
    EmbeddingCall: _usage_details,
    Retrieval: _retrieval_details,
    ToolCall: _tool_details,
    Plan: _plan_details,
}
