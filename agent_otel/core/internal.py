"""The core's interface to the rest of the package. It is not public, and may change in any release.

Other packages import only this module. Private fields of operations have plain names here.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter, methodcaller
from typing import Any, Final

from . import context, diagnostics, outcomes, registry
from .errors import ConfigError, HookError, Reject, Signal, Stop
from .hooks.chain import Chain
from .hooks.collection import Hooks, as_hooks, guard_listeners, hook_method, hooks
from .hooks.hook import INTERCEPTING, Hook, SyncAsyncHook, is_async
from .hooks.selectors import Selector, Target, check_arity, match
from .lifecycle import background, interceptors, phases, replay, streams, sync, watchers
from .lifecycle.interceptors import is_from_hook
from .lifecycle.sync import run_sync
from .node import Node, Subject
from .operations import passive, provider_call, repeats
from .operations.base import Operation, Run, totals_lock
from .operations.current import current, entered
from .operations.events import Event, emit_in
from .operations.kinds import Action, Plan, Retrieval, Step, ToolCall, as_arguments
from .operations.model_call import EmbeddingCall, ModelCall
from .operations.passive import PassiveRun
from .operations.provider_call import FINISH_REASONS, RESPONSE_ID, ProviderCall
from .operations.same_call import open_for_unasked_hooks
from .operations.scores import Score, is_score
from .operations.tracker import Tracker
from .operations.unseen import needs_only, refuse_if_guarded, refuse_unseen
from .propagation import blocks, places, threads
from .responses.bills import PLAIN, Bill, Charge, Terms
from .responses.fields import fields
from .responses.reader import ResponseReader, field, text_of
from .responses.tool_requests import StreamedAnswer
from .runtime import backoff, greenlets, loops, native, sandbox
from .runtime.imports import when_imported
from .runtime.text import printable
from .usage import NO_USAGE, Usage, add_known, token_count, unpriced_cost

# Readers are `attrgetter`s where they can be: telemetry calls dozens for each operation.

# Times, in nanoseconds since the epoch. Each is 0 until it has happened.

start_ns: Final[Callable[[Operation], int]] = attrgetter("_start_ns")
end_ns: Final[Callable[[Operation], int]] = attrgetter("_end_ns")
first_chunk_ns: Final[Callable[[ModelCall], int]] = attrgetter("_first_chunk_ns")
event_ns: Final[Callable[[Event], int]] = attrgetter("_time_ns")
now_ns: Final[Callable[[Operation], int]] = methodcaller("_now")

# Durations

waited_ns: Final[Callable[[Operation], int]] = attrgetter("_waited_ns")
busy_seconds: Final[Callable[[Operation], float]] = methodcaller("_busy_seconds")
active_at: Final[Callable[[Operation], int]] = attrgetter("_active_at")
read_by: Final[Callable[[Operation], places.Place | None]] = attrgetter("_read_by")
yielded_at: Final[Callable[[Operation], int]] = attrgetter("_yielded_at")
chunk_gaps: Final[Callable[[ModelCall], list[float]]] = attrgetter("_chunk_gaps")
note_activity: Final = Operation._touch
note_chunk: Final = ModelCall._note_chunk


def silent_seconds(op: Operation, tick: int) -> float:
    return op._silent_seconds(tick)


def awaits_reader(op: Operation) -> bool:
    """Whether it is a stream between two items, or a block of a generator that is."""
    block = getattr(op, "_block", None)
    return bool(op._yielded_at) or (block is not None and blocks.is_suspended(block))


def start_tick(op: Operation) -> int:
    """The start by the monotonic clock."""
    return op._start_ns - op._epoch


# For whom and for what

scope_of: Final[Callable[[Subject], Any]] = attrgetter("_scope")
metadata_of: Final[Callable[[Run], tuple[Any, ...]]] = attrgetter("_metadata")


def add_metadata(run: Run, *sources: Any) -> None:
    """The framework's own mappings about a run, nearest first. Only keys in `labels=` are read."""
    run._metadata += tuple(source for source in sources if source is not None)


def has_scope_with_hooks() -> bool:
    return bool((scope := context.scope()) and scope._hooks)


# A run's own counts, without its sub-agents'

steps_taken: Final[Callable[[Run], int]] = attrgetter("_steps")
model_calls_made: Final[Callable[[Run], int]] = attrgetter("_model_calls")
tool_calls_made: Final[Callable[[Run], int]] = attrgetter("_tool_calls")

# The tree

lineage: Final[Callable[[Operation], Iterator[Operation]]] = Operation._lineage
is_within: Final = Operation._is_within
enclosing_runs: Final = Run._and_outer_runs


def place_in(op: Operation, run: Run) -> None:
    """Give a run to an operation that will never be opened."""
    op._run = run


def started_in(op: Operation) -> list[Operation]:
    """The open children that `start` opened, and that are therefore not current."""
    return list(op._children or ())  # type: ignore[arg-type]


def outlive_parent(op: Operation) -> None:
    """Keep an operation that `start` opened from ending with its parent."""
    if op.parent is not None and op.parent._children:
        op.parent._children.pop(op, None)


# Opening and ending

open_operation: Final = Operation._open
end_operation: Final = Operation._end
at_end: Final = Operation._at_end
was_executed: Final[Callable[[Operation], bool]] = attrgetter("_executed")


def set_executed(op: Operation, executed: bool) -> None:
    """Say whether the body ran. Only then does the operation have a duration in metrics."""
    op._executed = executed


def set_id(op: Operation, id: str) -> None:
    op._id = id


# Stopping

raise_if_stopped: Final[Callable[[Operation], None]] = methodcaller("_raise_if_stopped")
active_stop: Final[Callable[[Operation], Stop | None]] = methodcaller("_active_stop")
signal_owner: Final[Callable[[Signal], Operation | None]] = attrgetter("_owner")


def stop_run(run: Run, stop: Stop) -> None:
    run._stop = run._stop or stop


# Pausing. A run that resumes a key is linked to the run that last paused under that key.

resume_key: Final[Callable[[Run], Hashable]] = attrgetter("_resumes")
pause_key: Final[Callable[[Run], Hashable]] = attrgetter("_pauses_as")


def set_resume_key(run: Run, key: Hashable) -> None:
    run._resumes = key


def set_pause_key(run: Run, key: Hashable) -> None:
    run._pauses_as = key


# Hooks

chain_of: Final[Callable[[Operation], Chain]] = attrgetter("_chain")
limits_of: Final[Callable[[Operation], Mapping[str, str]]] = attrgetter("_limits")
pin: Final = Hooks._pin


def chain_under(op: Operation, kind: type[Operation]) -> Chain:
    """The hooks that a child of `op` would have, if it were of this kind."""
    return op._active_hooks.chain(kind)


def set_chain(op: Operation, chain: Chain) -> None:
    op._chain = chain


caused_by: Final[Callable[[Operation], tuple[Hook, ...]]] = attrgetter("_caused_by")


def mark_as_request(op: Operation) -> None:
    """Hide an operation that has yet to open from any hook whose own code is making it."""
    op._is_request = True


def add_hooks(op: Operation, more: Hooks) -> None:
    """Apply more hooks to an operation that is open and has yet to begin, and to its children."""
    op._active_hooks = op._active_hooks.joined(more)
    chain = op._active_hooks.chain(type(op))
    op._chain = chain.for_request_by(op._caused_by, op._asks_model) if op._is_request else chain


def hooks_in_force(op: Operation) -> Iterator[Hook]:
    """Those that apply to `op` and its children, whatever they select."""
    return (hook for source in op._active_hooks.sources for hook in all_hooks(source))


def limit(op: Operation, reason: str, *keys: str) -> None:
    """Make hooks that need one of `keys` fail closed, with `reason` in their error.

    A key is a field that cannot be rewritten, a phase that cannot veto or wrap, or "stop".
    """
    op._limits = {**op._limits, **dict.fromkeys(keys, reason)}


def add_limits(op: Operation, limits: Mapping[str, str]) -> None:
    """As `limit`, with a reason for each key. Reasons that `op` has already are kept."""
    op._limits = {**limits, **op._limits} if op._limits else limits


def all_hooks(collection: Hooks) -> Iterator[Hook]:
    """Those of nested plug-ins too."""
    return (hook for _, hook in collection._flatten())


def plugins_of(collection: Hooks) -> Iterator[Hooks]:
    return (entry.item for entry in collection._entries if isinstance(entry.item, Hooks))


@contextmanager
def restoring(collection: Hooks) -> Iterator[None]:
    """Undo what the block registers or removes, pinned plug-ins apart."""
    before = [entry for entry in collection._entries if not entry.pinned]
    try:
        yield
    finally:
        collection._replace((*(entry for entry in collection._entries if entry.pinned), *before))


def is_empty(collection: Hooks) -> bool:
    return not collection._entries


def admits(selector: Selector, kind: type[Subject]) -> bool:
    return selector._admits(kind)


def names_kinds(selector: Selector) -> bool:
    return bool(selector._kinds)


# Telemetry's fields

has_own_span: Final[Callable[[Operation], bool]] = attrgetter("_own_span")
telemetry_of: Final[Callable[[Node], Any]] = attrgetter("_telemetry")
otel_context_of: Final[Callable[[Operation], Any]] = attrgetter("_ambient")


SPAN_ONLY: Final = "agent_otel.span_only"  # In the state of an action that is only a span.


def leave_span_to_framework(op: Operation) -> None:
    op._own_span = False


def set_telemetry(op: Operation, record: object) -> None:
    op._telemetry = record


def set_trace(op: Operation, trace_id: int, otel_context: object) -> None:
    """`otel_context` becomes current with the operation, unless the framework makes the span."""
    op._trace_id = trace_id
    if op._scope is not None and (op.parent is None or isinstance(op, Run)):
        for scope in op._scope._lineage():
            scope._note_trace(trace_id, isinstance(op, Run))
    if op._own_span:
        op._ambient = otel_context


# A server's tool calls

is_served: Final[Callable[[ToolCall], bool]] = attrgetter("_is_served")


def mark_as_served(call: ToolCall) -> None:
    call._is_served = True


# Durable execution

engine_of: Final[Callable[[Operation], replay.Engine | None]] = attrgetter("_engine")


def set_engine(op: Operation, engine: replay.Engine) -> None:
    op._engine = engine


# A model call's usage

is_sending: Final[Callable[[ProviderCall], bool]] = attrgetter("_is_sending")
is_from_client: Final[Callable[[ProviderCall], bool]] = attrgetter("_is_from_client")
is_repeat: Final[Callable[[ProviderCall], bool]] = attrgetter("_is_repeat")
attempt_usage: Final[Callable[[ProviderCall], Usage]] = attrgetter("_usage")
attempt_cost: Final = ProviderCall._attempt_cost
attempt_charges: Final = ProviderCall._charges
next_attempt: Final = methodcaller("_set_attempt_aside")
own_reader: Final[Callable[[ProviderCall], ResponseReader | None]] = attrgetter("_reader")
provider_responses: Final[Callable[[ProviderCall], tuple[ResponseReader, ...]]] = attrgetter(
    "_responses"
)
set_provider_responses: Final = ProviderCall._record_responses
joined_responses: Final[Callable[[ProviderCall], tuple[ResponseReader, ...] | None]] = attrgetter(
    "_joined"
)
open_model_calls: Final[Callable[[Run], dict[ProviderCall, bool]]] = attrgetter("_open_calls")
unpriced_usage: Final = Run._unpriced_usage
instructions_of: Final[Callable[[ModelCall], Any]] = attrgetter("_instructions")
tools_of: Final[Callable[[ModelCall], Any]] = attrgetter("_tools")


def mark_as_from_client(call: ProviderCall) -> None:
    call._is_from_client = True


def leave_tokens_to_children(call: ProviderCall) -> None:
    call._leaves_tokens = True


def set_joined_responses(call: ProviderCall, responses: tuple[ResponseReader, ...]) -> None:
    """As the call ends, these count if they have more tokens than the user has reported."""
    call._joined = responses


def set_own_reader(call: ProviderCall, reader: ResponseReader, is_sending: bool) -> None:
    """`is_sending` is for a stream, whose request outlasts the body that made it."""
    call._reader, call._is_sending = reader, is_sending


def set_prompt_parts(call: ModelCall, instructions: Any, tools: Any) -> None:
    """Content that is exported beside the messages. None leaves a part as it is."""
    call._instructions = call._instructions if instructions is None else instructions
    call._tools = call._tools if tools is None else tools


def report_usage(call: ProviderCall, usage: Usage, model: str | None, bill: Bill | None) -> None:
    """Set a framework's figures. They count only where no provider's response was recorded."""
    # With a reader, the call does not take the framework's result for a provider's response.
    reader = call._reader = call._reader or ResponseReader()
    if bill is not None:
        reader.bill = bill
    call._report_usage(usage, model)
