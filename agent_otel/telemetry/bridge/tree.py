"""The tree of open foreign spans, which decides what each one counts as.

A call that several layers report counts once: as our own operation if there is one, and otherwise
as the innermost span that has its tokens.
"""

# Spans in one tree use each other's private members.
# ruff: noqa: SLF001

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from time import perf_counter_ns, time_ns
from typing import Any, Final, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from agent_otel.core import internal
from agent_otel.core.internal import (
    RESPONSE_ID,
    EmbeddingCall,
    ModelCall,
    Operation,
    PassiveRun,
    ProviderCall,
    Retrieval,
    Run,
    Step,
    ToolCall,
    diagnostics,
    outcomes,
    passive,
    places,
    repeats,
)
from agent_otel.kit import tool_names
from agent_otel.kit.recorders import sending_call
from agent_otel.telemetry import catalog
from agent_otel.telemetry.bridge import own_calls, reading, recording
from agent_otel.telemetry.privacy import sanitise

_CALLS: Final = (ModelCall, EmbeddingCall, ToolCall, Retrieval)
_MAX_DEFERRED: Final = 100
# Far above real nesting. A span that is deeper starts a tree of its own.
_MAX_DEPTH: Final = 200


class _Ended(NamedTuple):
    op: Operation
    outcome: str
    at_ns: int


def _is_same_name(outer: str, inner: str, is_mcp: bool) -> bool:
    return outer == inner or (is_mcp and tool_names.stands_for(outer, inner))


def _is_named(op: Operation, name: str, is_mcp: bool) -> bool:
    is_original = is_mcp and op.state.get(tool_names.ORIGINAL) == name
    return is_original or _is_same_name(sanitise.name(op.name), name, is_mcp)


class WatchedSpan:
    """A foreign span. `own` is the innermost of our operations around it."""

    def __init__(self, span: ReadableSpan, parent: WatchedSpan | None, own: Operation | None):
        self._span, self._ids, self._tracer = (
            weakref.ref(span),
            span.context,
            reading.tracer_of(span),
        )
        self.began = perf_counter_ns()
        self._start_ns = span.start_time if type(span.start_time) is int else time_ns()
        self._start_tick = self.began - max(time_ns() - self._start_ns, 0)
        self.parent: WatchedSpan | None = parent
        self.own = own
        self._skip_ended()
        self._depth: int = self.parent._depth + 1 if self.parent else 0
        if self._depth > _MAX_DEPTH:
            self.parent, self._depth = None, 0
        self._handled = id(sys.exception())
        self._sending, self._place = sending_call(), places.here()
        self.has_ended = self._is_repeat = False
        self.meaning = reading.NOTHING
        self._op: Operation | None = None
        self._claims: dict[type, Operation] = {}  # Of threads that open it at once, one wins.
        # The kinds of call that are counted beneath this span, and the tools directly beneath it.
        self._holds: set[type] = set()
        self._tools: set[str] = set()
        # Calls beneath that had no tokens. This span may turn out to be the same call, with them.
        self._deferred: list[_Ended] = []
        self._watch: weakref.ref[Any] | None = None
        for each in (self.parent, self):
            if each is not None:
                each.refresh()

    def lineage(self) -> Iterator[WatchedSpan]:
        each: WatchedSpan | None = self
        while each is not None:
            yield each
            each = each.parent

    def _skip_ended(self) -> None:
        while self.parent is not None and self.parent.has_ended:
            self.parent = self.parent.parent

    # While it is open

    def refresh(self) -> None:
        """Opens a passive operation as soon as the span's kind is known."""
        if self._op is not None or self._is_repeat or self.has_ended:
            return
        if (span := self._span()) is not None:
            self.meaning = reading.meaning_of(span, is_open=True)
            if (kind := self.meaning.kind) is not None:
                self._open(kind, span)

    def _open(self, kind: type[Operation], span: ReadableSpan) -> None:
        run = self._outer_run(is_for_a_call=kind is not Run)
        attributes, name = span.attributes or {}, self.meaning.name
        if self._is_told_above(kind, run, reading.is_mcp_request(attributes)):
            self._is_repeat = True
            return
        op: Operation = PassiveRun(name) if kind is Run else kind(name)  # type: ignore[call-arg]
        if run is None and kind is not Run and (agent := reading.agent_of(attributes)):
            run = PassiveRun(agent)  # It is never opened, and only lends its name.
        self._op = self._claims.setdefault(kind, op)
        if self._op is op:
            self._describe(op, attributes)
            self._begin(op, kind, self._outer_operation(), run)
            self._hold(span)
            if self.has_ended:  # On another thread, meanwhile.
                self._finish()

    def _begin(self, op: Operation, kind: type, parent: Operation | None, run: Run | None) -> None:
        passive.begin(op, parent, run, self._start_ns)
        recording.begin(op, kind, self._ids, self._place)

    def operation(self) -> Operation | None:
        """The innermost operation, passive or not, that work inside this span is part of."""
        for each in self.lineage():
            if each._op is not None and not each.has_ended:
                return each._op
            if each._is_directly_in_own():
                return each.own
        return None

    def _outer_operation(self) -> Operation | None:
        return (
            self.own
            if self.parent is None or self._is_directly_in_own()
            else self.parent.operation()
        )

    def _hold(self, span: ReadableSpan) -> None:
        """A span that is dropped without an end would otherwise look stalled for ever."""
        if self._watch is None:
            self._watch = weakref.ref(span, lambda _: recording.close(self, outcomes.ABANDONED))
            recording.hold(self, self._close_unended)

    def _describe(self, op: Operation, attributes: reading.Attributes) -> None:
        if operation := reading.text(attributes, catalog.OPERATION):
            op.attributes[catalog.OPERATION] = operation
        if isinstance(op, ProviderCall):
            op.provider = reading.provider_of(attributes)
            op.response_model = reading.text(attributes, catalog.RESPONSE_MODEL) or None
            if response_id := reading.text(attributes, RESPONSE_ID):
                op.attributes[RESPONSE_ID] = response_id

    def run(self, is_for_a_call: bool) -> Run | None:
        """The run that work inside this span belongs to. A call makes a run of its chain."""
        chain = None
        for each in self.lineage():
            each.refresh()
            if isinstance(each._op, Run):
                return each._op
            if each.meaning.is_chain and not (each._is_repeat or each.has_ended):
                chain = each
            if (run := each._run_of_own()) is not None:
                return run
        if chain is None or not is_for_a_call or (span := chain._span()) is None:
            return None
        chain._open(Run, span)
        return chain._op if isinstance(chain._op, Run) else None

    def _outer_run(self, is_for_a_call: bool) -> Run | None:
        return self._run_of_own() or (self.parent.run(is_for_a_call) if self.parent else None)

    def _is_directly_in_own(self) -> bool:
        return self.own is not None and (self.parent is None or self.parent.own is not self.own)

    def _run_of_own(self) -> Run | None:
        return passive.run_of(self.own) if self.own and self._is_directly_in_own() else None

    def _is_told_above(self, kind: type[Operation], run: Run | None, is_mcp: bool) -> bool:
        name, own = self.meaning.name, self.own
        if kind is Run:
            if run is None:
                return False
            if any(each.meaning.kind is ToolCall for each in self._up_to(run)):
                return False
            if own is not None and own.run is run and not isinstance(own, Run | Step):
                return False
            is_same = name == sanitise.name(run.name) or not internal.has_own_span(run)
            return is_same or not self.meaning.is_named
        if own is None:
            return False
        if (call := self._sending) is not None and issubclass(kind, ProviderCall):
            return isinstance(call, kind) or name == sanitise.name(call.name)
        # An operation that a callback has opened is not current.
        started = internal.started_in(own)
        started += [op for step in started for op in internal.started_in(step)]
        return any(
            isinstance(op, kind)
            and (kind is Retrieval or _is_named(op, name, is_mcp))
            and not (isinstance(op, ProviderCall) and (op is own or internal.is_from_client(op)))
            for op in (own, *started)
        )

    def _up_to(self, run: Run) -> Iterator[WatchedSpan]:
        for each in self.lineage():
            if each._op is run:
                return
            yield each
            if each._run_of_own() is run:
                return

    def note_operation(self, op: Operation) -> None:
        """One of our operations has begun, with none of ours between it and this span."""
        if isinstance(op, Run):
            self._note_run(op)
        elif kind := next((kind for kind in _CALLS if isinstance(op, kind)), None):
            self._note_call(kind, sanitise.name(op.name), reading.is_mcp_request(op.attributes))

    def _note_run(self, run: Run) -> None:
        for each in self.lineage():
            each.refresh()
            kind, name, _, is_chain = each.meaning
            if each.own is not self.own or kind not in (None, Run):
                return
            is_same = name == sanitise.name(run.name) or not internal.has_own_span(run)
            if (is_chain and each._op is None) or (isinstance(each._op, Run) and is_same):
                each._drop()
            if kind is Run:
                return

    def _note_call(self, kind: type[Operation], name: str, is_mcp: bool = False) -> None:
        is_direct, is_in_tool = True, False
        for each in self.lineage():
            each.refresh()
            if kind is not ToolCall:
                # A request that a tool makes is not that of a model call around the tool.
                if not (is_in_tool and each.meaning.kind is kind):
                    each._holds.add(kind)
            elif is_direct and len(each._tools) < _MAX_DEFERRED:
                own_name = each.meaning.name
                each._tools.add(own_name if _is_same_name(own_name, name, is_mcp) else name)
            if each._op is not None and each._is_told_below():
                each._drop()
            is_in_tool = is_in_tool or each.meaning.kind is ToolCall
            is_direct = is_direct and each.meaning.kind in (None, ToolCall)

    def _is_told_below(self) -> bool:
        kind, name = self.meaning[:2]
        return kind in self._holds or (kind is ToolCall and name in self._tools)

    def _drop(self) -> None:
        self._is_repeat, op, self._op = True, self._op, None
        self._claims.clear()
        if op is not None:
            recording.forget(op)

    # Its end

    def end(self, span: ReadableSpan, at_ns: int) -> bool:
        """Records the span. Returns whether a call of ours that it does not hold has its tokens."""
        if self.has_ended:
            return False
        try:
            return self._end(span, at_ns)
        finally:
            self._finish()

    def _end(self, span: ReadableSpan, at_ns: int) -> bool:
        attributes, meaning = span.attributes or {}, reading.meaning_of(span, is_open=False)
        if meaning is reading.NOTHING and self._op is None and not self._deferred:
            self.meaning = meaning
            return False
        if isinstance(self._op, Run) and meaning.kind in (None, Run):
            meaning = self.meaning._replace(kind=Run, is_chain=False)  # Its calls have this name.
        elif meaning.kind not in (None, Run) and meaning != self.meaning:
            self._drop()  # What was guessed from the span's name is decided again.
            self._is_repeat = False
        elif meaning.kind is not self.meaning.kind and self._op is not None:
            self._drop()
        self.meaning = meaning
        outcome, error = reading.ending_of(span)
        raised = sys.exception()  # Spans are not marked as failed by a cancellation.
        if raised and id(raised) != self._handled and not isinstance(raised, Exception):
            outcome = outcomes.CANCELLED if outcome == outcomes.OK else outcome

        usage = reading.usage_of(attributes)
        if usage and meaning.kind in (ModelCall, EmbeddingCall):
            self._discard_deferred(meaning.kind)
        self._count_deferred()
        has_remote_work = bool(usage) and ModelCall not in self._holds
        if self._is_repeat or self._is_told_below():
            self._drop()
            if has_remote_work and meaning.kind is Run and (run := self._outer_run(False)):
                self._count_remote_work(run, span, at_ns)
            return False
        kind = Run if meaning.is_chain and outcome == outcomes.ERROR else meaning.kind
        if self._op is None and kind is not None and not (meaning.is_chain and self._is_nested()):
            self._open(kind, span)
        if (op := self._op) is None:
            return False
        self._describe(op, attributes)
        op.attributes[catalog.ERROR_TYPE] = error
        if isinstance(op, ProviderCall):
            op.usage = usage
            return self._end_request(op, outcome, at_ns)
        if isinstance(op, Run) and has_remote_work:
            self._count_remote_work(op, span, at_ns)
        self._count(_Ended(op, outcome, at_ns))
        return False

    def _is_nested(self) -> bool:
        outer = self.parent.lineage() if self.parent else ()
        return self.own is not None or any(e.meaning is not reading.NOTHING for e in outer)

    def _end_request(self, call: ProviderCall, outcome: str, at_ns: int) -> bool:
        if own_calls.claim(call, call.run, self._start_tick):
            recording.forget(call)
            self._note_above(call)
            return True
        ended, outer = _Ended(call, outcome, at_ns), self.parent
        if not call.usage and outer is not None and outer._may_be(type(call), self._tracer):
            outer._defer(ended)
        else:
            self._count(ended)
        return False

    def _may_be(self, kind: type[Operation], tracer: str) -> bool:
        if self.has_ended or isinstance(self._op, Run) or len(self._deferred) >= _MAX_DEFERRED:
            return False
        return self.meaning.kind is kind or (self.meaning.is_chain and self._tracer == tracer)

    def _defer(self, ended: _Ended) -> None:
        recording.forget(ended.op)
        self._deferred.append(ended)
        if (span := self._span()) is not None:
            self._hold(span)

    def _discard_deferred(self, kind: type[Operation]) -> None:
        if kind not in self._holds:
            self._deferred = [each for each in self._deferred if not isinstance(each.op, kind)]

    def _count_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for ended in deferred:
            self._holds.add(type(ended.op))
            self._count(ended)

    def _count_remote_work(self, run: Run, span: ReadableSpan, at_ns: int) -> None:
        """The tokens of an agent whose model calls are not seen, as when it runs on a server."""
        attributes = span.attributes or {}
        call = ModelCall(reading.text(attributes, catalog.REQUEST_MODEL, "llm.model_name"))
        self._describe(call, attributes)
        call.usage = reading.usage_of(attributes)
        if self._sending is None and not own_calls.began_in(run, call, self._start_tick):
            self._begin(call, ModelCall, run, run)
            self._count(_Ended(call, outcomes.OK, at_ns), was_executed=False)

    def _count(self, ended: _Ended, was_executed: bool = True) -> None:
        op = ended.op
        if isinstance(op, ProviderCall):
            internal.mark_as_from_client(op)  # The user may go on to report the same response.
            if response_id := op.attributes.get(RESPONSE_ID):
                repeats.note_id(response_id, op.run is not None)
        recording.end(op, ended.outcome, ended.at_ns, was_executed)
        self._note_above(op)
        if isinstance(op, ToolCall | ModelCall):
            passive.warn_of_guards(op, self.own)

    def _note_above(self, op: Operation) -> None:
        if self.parent is not None and not isinstance(op, Run):
            self.parent._note_call(type(op), op.name)

    def _close_unended(self, outcome: str) -> None:
        try:
            self._count_deferred()
            if self._op is not None:
                recording.end(self._op, outcome, 0)
        except Exception as error:
            diagnostics.report_crash("telemetry", error)
        finally:
            self._finish()

    def _finish(self) -> None:
        recording.release(self)
        if self._op is not None:
            recording.forget(self._op)
        self.has_ended, self._watch = True, None
        self._skip_ended()
