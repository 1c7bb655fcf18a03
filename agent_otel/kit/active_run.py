"""`ActiveRun`: what an adapter calls to report a run and everything in it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, Final, Self

from ..core import internal
from ..core.internal import (
    Chain,
    ModelCall,
    Operation,
    ProviderCall,
    Run,
    Tracker,
    Usage,
    context,
    outcomes,
    phases,
    run_sync,
)
from . import other_clients
from .attachment import Attachment, Op
from .calls import Exchange, Send
from .formats import C, Format, R, Reading, StreamFormat, record
from .progress import RunProgress
from .recorders import IS_REMOTE
from .streams import StreamExchange
from .turns import FollowUp, Turn

_PLAIN: Final = Format[Any]()


class ActiveRun(RunProgress):
    """Each adapter has its own subclass, so that agents of different frameworks can nest.

    The operation given to `call`, `stream`, `start` and `end` may be `run` itself.
    """

    # Whether the framework calls models from this process, where their responses can be read.
    calls_models_here: ClassVar[bool] = True

    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        self._cancelled_with_run: set[Operation] | None = None
        run.state[type(self)] = self

    @classmethod
    def of(cls, op: Operation | None) -> Self | None:
        """That of the nearest run of this class around `op`."""
        if op is not None and op.run is not None:
            for run in internal.enclosing_runs(op.run):
                if (active := run.state.get(cls)) is not None:
                    return active  # type: ignore[no-any-return]
        return None

    @classmethod
    def current(cls) -> Self | None:
        """It may have ended: a run's guards hold for the work that outlives it."""
        return cls.of(internal.entered())

    @classmethod
    def is_running(cls, agent: object) -> bool:
        """Whether `agent`'s run is the innermost operation, as when one entry calls another."""
        active = cls.current()
        return bool(active and active.run.instance is agent and active.run is internal.current())

    @classmethod
    def makes_spans(cls) -> bool:
        """Whether there is a current run, and the framework's own spans would repeat ours."""
        active = cls.current()
        return active is not None and internal.has_own_span(active.run)

    def hooks_for(self, kind: type[Operation]) -> Chain:
        return internal.chain_under(self.run, kind)

    def adopt(self, op: Op) -> Op:
        """Prepare an operation to open. One made directly in the run goes under the open step."""
        if op is self.run:
            return op
        if op.parent is None and internal.entered() is self.run:
            op.parent = self.step
        if isinstance(op, ProviderCall):
            if self.calls_models_here:
                other_clients.record_responses(op, self.attachment.adapter)
            else:
                op.state[IS_REMOTE] = True
        return self.prepare(op)

    # Where the framework hands over the body, so that every hook works

    async def call(
        self, op: Op, send: Send, form: Format[R] = _PLAIN, *, wait: bool = True, began_ns: int = 0
    ) -> R:
        """Run `send(op)` under `op`'s hooks, and return the framework's kind of result.

        A failure that the framework hides in a result is raised to `around` hooks. If none
        recovers, the framework gets its own result or exception back. A rejected tool call
        returns `form.write_error`.
        """
        exchange = Exchange(self, self.adopt(op), form)
        return await exchange.call(send, began_ns) if wait else exchange.call_sync(send, began_ns)

    def call_sync(self, op: Op, send: Send, form: Format[R] = _PLAIN) -> R:
        return Exchange(self, self.adopt(op), form).call_sync(send, 0)

    def stream(self, op: Op, send: Send, form: StreamFormat[C]) -> AsyncGenerator[C, None]:
        """As `call`, where `send` returns an async iterable. `op` opens at the first read."""
        return StreamExchange(self, self.adopt(op), form).stream(send)

    def stream_sync(self, op: Op, send: Send, form: StreamFormat[C]) -> Generator[C, None, None]:
        return StreamExchange(self, self.adopt(op), form).stream_sync(send)

    async def take_turn(
        self,
        messages: Any,
        ask: Callable[[Any], Any],
        is_final: Callable[[Any], bool],
        follow_up: FollowUp,
        limit: int | None = None,
        wait: bool = True,
    ) -> Any:
        """Call `ask(messages)` in a new step, and again while a hook vetoes finishing."""
        turn = Turn(self, messages, follow_up, limit, wait)
        while await turn.begin():
            async with turn:
                reply = await ask(turn.messages) if wait else ask(turn.messages)
            await turn.finish(reply, bool(self.contain(is_final)(reply)))
        return turn.output

    # Where the framework only calls back, so that `around` hooks cannot work

    @cached_property
    def open_calls(self) -> Tracker[Any]:
        """Finds operations by the framework's own ids: `track(key, op)`, then `get(key)`."""
        return Tracker()

    async def start(self, op: Operation, *, wait: bool = True, at_ns: int = 0) -> str | None:
        """Open `op`. If it is a tool call that may not run, returns what to tell the model."""
        exchange = Exchange(self, self.adopt(op), _PLAIN)
        try:
            await op.astart(at_ns or None) if wait else op.start(at_ns or None)
            try:
                exchange.begin()
            except Exception as error:
                await internal.end_operation(op, wait, error, None, None)
                raise
            return None
        except Exception as error:
            failure = error
        return exchange.recover(failure)  # type: ignore[no-any-return]

    async def end(
        self,
        op: Operation,
        result: R,
        form: Format[R] = _PLAIN,
        *,
        wait: bool = True,
        at_ns: int = 0,
    ) -> R:
        """End what `start` opened, and return the result as hooks left it."""
        return await Exchange(self, op, form).end(result, wait, at_ns)

    async def fail(
        self, op: Operation, error: BaseException, form: Format[R] = _PLAIN, *, wait: bool = True
    ) -> BaseException:
        """End what `start` opened with the framework's exception. Returns the one to raise."""
        cause = await Exchange(self, op, form).failed(error, wait)
        await internal.end_operation(op, wait, cause, None, None)
        return self.cause_of(error) if op is self.run else error

    # Where it is all over

    def report(
        self,
        op: Operation,
        failure: BaseException | str | None = None,
        *,
        outcome: str | None = None,
        began_ns: int = 0,
        ended_ns: int = 0,
    ) -> None:
        """Report a call that the framework refused or gave up by itself. No guard runs."""
        phases.report(self.adopt(op), failure, outcome, began_ns, ended_ns)

    def report_remainder(self, call: ModelCall, usage: Usage) -> None:
        """Report tokens that were learned of late. They are no request, so they are not timed."""
        record(call, Reading(usage=usage))
        call.attributes["agent_otel.remainder"] = True
        phases.report(self.prepare(call), None)

    def cancel_with_run(self, op: Op) -> Op:
        """For work that a cancellation does not reach, as on a thread or in a dropped generator."""
        if self._cancelled_with_run is None:
            self._cancelled_with_run = set()
            internal.at_end(self.run, self._cancel)
        self._cancelled_with_run.add(op)
        internal.at_end(op, self._cancelled_with_run.discard)
        return op

    def _cancel(self, run: Operation) -> None:
        if run.outcome == outcomes.CANCELLED:
            for op in list(self._cancelled_with_run or ()):
                run_sync(phases.close(op, False, None, outcomes.CANCELLED, internal.end_ns(run)))


@contextmanager
def inside(op: Operation) -> Iterator[None]:
    """Make an open operation current for a block, which must not yield."""
    frame = context.enter(op)
    try:
        yield
    finally:
        context.leave(frame)
