"""How an adapter translates between a framework's results and an operation's fields."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Final, Generic, NamedTuple, TypeVar

from ..core import internal
from ..core.internal import (
    FINISH_REASONS,
    Bill,
    Chain,
    ModelCall,
    Operation,
    ProviderCall,
    Signal,
    Stop,
    Usage,
    outcomes,
)

R = TypeVar("R")
C = TypeVar("C")

DELIVERED: Final = "its chunks have already been delivered"


class UnknownTool(Exception):
    """The `error.type` of a call to a tool that the model invented."""


class InvalidArguments(Exception):
    """The `error.type` of a call that the framework refused without raising anything itself."""


class Reading(NamedTuple):
    """What an adapter found in a result, a chunk or an exception. None leaves a field as it is."""

    output: Any = None
    # An exception is raised to `around` hooks, so that they can retry. Text is only recorded.
    failure: BaseException | str | None = None
    # For an ending that is no failure, such as a pause. `failure` is then recorded as its cause.
    outcome: str | None = None
    # False if the body did not really run, as when a callback answered in a tool's place.
    executed: bool | None = None
    # The rest is for model calls. The provider's own response, if it is seen, outranks it.
    usage: Usage | None = None
    model: str | None = None
    response_id: str | None = None
    finish_reason: str | None = None
    details: Mapping[str, Any] | None = None  # What a price depends on, as a response has it.
    parts: Mapping[str, int] | None = None  # Tokens and tool uses that have their own price.


class Format(Generic[R]):
    """Translates results of type `R`. The defaults pass values through.

    Mistakes in the `read` methods are contained. The `write` methods may raise, and should raise
    `HookError` for an output that the framework cannot take.
    """

    # Whether the output is an object that the framework never sees, such as a joined stream. A
    # hook's edit in place then counts as a rewrite. The object must support `deepcopy` and `==`.
    builds_output = False

    def read(self, op: Any, result: R) -> Reading:
        return Reading(result)

    def read_error(self, op: Any, error: BaseException) -> Reading | None:
        """A `failure` here is the cause that hooks see. The framework still gets `error` back."""
        return None

    def write(self, op: Any, output: Any, original: R | None) -> R:
        """The result for an output that a hook supplied. `original` is None if no body ran."""
        return output  # type: ignore[no-any-return]

    def write_error(self, op: Any, text: str) -> R:
        """The result that tells the model why a tool call was refused."""
        return self.write(op, text, None)


class StreamFormat(Format[Iterable[C]]):
    """Translates a stream of chunks of type `C`. Use one instance for each call.

    Chunks go to the reader as they come, but for those that the format holds back until the
    operation has ended. Those are the "result" that `read` gets, and that `write` replaces.
    """

    # Why hooks cannot rewrite the output. Set it to None, and define `write`, if they can.
    # `around` hooks then wrap the whole stream. Otherwise they wrap only its creation.
    output_limit: str | None = DELIVERED

    def begin(self, op: Any) -> None:
        """An attempt begins, so forget the chunks of any earlier one."""

    def read_chunk(self, op: Any, chunk: C) -> Reading | None:
        if isinstance(op, ModelCall):
            internal.note_chunk(op)
        return None

    def read(self, op: Any, result: Iterable[C]) -> Reading:
        return Reading(op.output)

    def releasable(self, op: Any, held: list[C]) -> int:
        """How many of the undelivered chunks, oldest first, may go to the reader now."""
        return len(held)

    def holds_all(self, op: Any) -> bool:
        """By default, if an `after` hook may rewrite or refuse a model's answer."""
        is_rewritable = self.output_limit is None and isinstance(op, ModelCall)
        return is_rewritable and bool(internal.chain_of(op).after)

    def is_done(self, op: Any) -> bool:
        """Whether a reader that leaves now has all it wants. If not, leaving cancels `op`."""
        return False


class ResponseStream(StreamFormat[C], ABC):
    """A model's streamed response, which hooks see and rewrite as one whole.

    `is_live` means that the application shows chunks as they come. They are then held back only
    for an `around` hook, and an `after` hook cannot rewrite the response.
    """

    builds_output = True

    def __init__(self, hooks: Chain, is_live: bool) -> None:
        self.chunks: list[C] = []
        if hooks.around or (hooks.after and not is_live):
            self.output_limit = None

    @abstractmethod
    def join(self, chunks: list[C]) -> Any:
        """The whole response."""

    @abstractmethod
    def split(self, output: Any) -> Iterable[C]:
        """The chunks for a response that a hook supplied."""

    def begin(self, op: Any) -> None:
        self.chunks = []

    def read_chunk(self, op: Any, chunk: C) -> Reading | None:
        self.chunks.append(chunk)
        return super().read_chunk(op, chunk)

    def read(self, op: Any, result: Iterable[C]) -> Reading:
        return Reading(self.join(self.chunks))

    def write(self, op: Any, output: Any, original: Iterable[C] | None) -> Iterable[C]:
        return list(self.split(output))

    def holds_all(self, op: Any) -> bool:
        return self.output_limit is None


def record(op: Operation, reading: Reading | None) -> None:
    """Set an open operation's fields. A failure that it has already is kept, unless it is text."""
    if reading is None:
        return
    if reading.output is not None:
        op.output = reading.output
    if reading.executed is not None:
        internal.set_executed(op, reading.executed)
    if reading.outcome is not None:
        op.outcome, op.error = reading.outcome, reading.failure
    elif reading.failure is not None and not isinstance(op.error, BaseException):
        op.fail(reading.failure)
    if isinstance(op, ProviderCall):
        _record_usage(op, reading)


def _record_usage(call: ProviderCall, reading: Reading) -> None:
    bill = None
    if reading.details or reading.parts:
        bill = Bill()
        bill.read(internal.fields(reading.details))
        for name, count in (reading.parts or {}).items():
            bill.note_part(name, count)
    usage = internal.attempt_usage(call) if reading.usage is None else reading.usage
    internal.report_usage(call, usage, reading.model, bill)
    if reading.response_id:
        call.attributes["gen_ai.response.id"] = reading.response_id
    if reading.finish_reason:
        call.attributes[FINISH_REASONS] = [reading.finish_reason]


def refusal(signal: Signal) -> str:
    """What the model is told in place of a rejected tool's result."""
    return f"This tool call was rejected: {signal.reason}"


def at_step_limit(output: Any = None, by: str = outcomes.STEP_LIMIT) -> Reading:
    """For a framework that returns, rather than raises, when it reaches a limit of its own."""
    return Reading(output, Stop("the framework's limit was reached", by=by), outcomes.STOPPED)
