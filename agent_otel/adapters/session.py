"""One run of a loop whose turns, model calls and tool calls an adapter wraps.

These loops catch `Exception` around a model call, to pay for another or to make up an answer. So
what a hook raises travels through them as a `Halt`, and becomes itself again at the run.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

from ..core import internal
from ..core.internal import ModelCall, Reject, Run, ToolCall, outcomes, phases, streams
from .base import Attachment, Containment, Op, refusal
from .endings import acall_seeing_failures, ending_of, step_limit
from .loops import Loop

Failure = BaseException | str | None

_RAISED: Final = "agent_otel.raised"
_DELIVERED: Final = "it has already been delivered"


class Halt(BaseException):
    """Carries its `__cause__` past a framework's `except Exception`."""


class StreamFormat(NamedTuple):
    """How a framework's stream of chunks relates to a whole response."""

    note: Callable[[ModelCall, Any], None]
    join: Callable[[list[Any]], Any]
    split: Callable[[Any], Iterable[Any]]


@contextmanager
def halting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Halt from error


def carried(error: BaseException) -> BaseException:
    """What a `Halt` stands for, even inside a task group's exception. Else `error` itself."""
    if isinstance(error, BaseExceptionGroup) and (halts := error.subgroup(Halt)):
        return carried(halts.exceptions[0])
    return error.__cause__ or error if isinstance(error, Halt) else error


def note_raised(error: BaseException | None) -> None:
    """Keep the current tool's exception, which the framework is about to turn into text."""
    if isinstance(call := internal.current(), ToolCall):
        call.state[_RAISED] = error


def noting_raised(body: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            return await body(*args, **kwargs)
        except Exception as error:
            note_raised(error)
            raise

    return noting


class Session(Loop):
    """Each adapter has its own subclass."""

    def __init__(self, agent: Any, run: Run, attachment: Attachment, contain: Containment) -> None:
        super().__init__(attachment, run)
        self.agent, self.contain = agent, contain
        # The last model call's error, for loops that hide it.
        self.model_error: Exception | None = None
        # A loop that returns in the middle of a turn is at its limit too.
        self.is_at_limit = False
        # Once a stream has delivered its last item, to close it cancels nothing.
        self.is_streamed = self.is_delivered = False
        self._veto: Reject | None = None
        self._deferred: Exception | None = None

    # The run

    async def perform(self, body: Callable[[Run], Awaitable[Any]]) -> Any:
        async def whole(run: Run) -> Any:
            try:
                output = await body(run)
                await self._conclude()
            except BaseException as error:
                if (cause := await self.break_off(error)) is error:
                    raise
                raise cause from cause.__cause__
            return output

        return await self.run.acall(whole)

    def perform_stream(
        self,
        body: Callable[[Run], Any],
        note: Callable[[Any], None],
        ended: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Any, None]:
        """`body` returns the loop's generator. `note` sees each item, and `ended` the end."""
        self.is_streamed = True

        async def whole(run: Run) -> AsyncGenerator[Any, None]:
            source = body(run)
            try:
                try:
                    turn = streams.first_turn(source)
                    while (item := await _next(turn)) is not StopAsyncIteration:
                        with self.contain:
                            note(item)
                        yield item
                        turn = anext(source)
                finally:
                    await source.aclose()
                self.contain(ended)()
                await self._conclude()
            except BaseException as error:
                if (cause := await self.break_off(error)) is error:
                    raise
                raise cause from cause.__cause__

        async def open_stream() -> Any:
            self.run._open()
            items = await phases.perform(self.run, whole, True)
            return items if self.run._end_ns else _RunStream(self, items)

        return streams.async_generator_function(open_stream)()

    async def _conclude(self) -> None:
        is_at_limit = self.is_at_limit or self.step is not None
        await self.end_turn()
        self.run._raise_if_stopped()
        if self._veto is not None:
            raise Reject(self._veto.reason, self._veto.by)
        if is_at_limit and self.run.outcome is None:
            self.run.fail(step_limit())

    async def break_off(self, error: BaseException) -> BaseException:
        error, self._deferred = carried(error), None
        await self.end_step(error=error)
        return error

    # Its turns

    async def next_turn(self, messages: Any = None) -> Any:
        """End the turn under way and begin another. Return its messages, as hooks left them."""
        await self.end_turn()
        with halting():
            step = await self.begin_step(messages)
        step._limits = {"output": "rewrite the model call's output instead", **step._limits}
        self._veto = None
        return step.messages

    async def replied(self, output: Any, final: bool) -> str | None:
        """Return the reason to go on, if a hook will not let the agent finish with this turn."""
        self.raise_deferred()
        if (step := self.step) is None:
            return None
        with halting():
            reason = await self.answered(step, output, final)
        # A veto stands unless there is another turn.
        self._veto = step.error if isinstance(step.error, Reject) else None
        return reason

    @property
    def has_answered(self) -> bool:
        """Whether the latest turn was a final one that no hook vetoed."""
        return self.run._steps > 0 and self.step is None and self._veto is None

    async def end_turn(self) -> None:
        self.raise_deferred()
        with halting():
            await self.end_step()

    async def take_turn(
        self,
        messages: Any,
        ask: Callable[[Any], Awaitable[Any]],
        is_final: Callable[[Any], bool],
        follow_up: Callable[[Any, str], Any],
        limit: int,
    ) -> Any:
        """Ask the model in a new turn, and again with `follow_up` while its answer is vetoed."""
        while True:
            reply = await ask(await self.next_turn(messages))
            reason = await self.replied(reply, bool(self.contain(is_final)(reply)))
            if reason is None or self.run._steps >= limit:
                return reply
            messages = follow_up(reply, reason)

    # Their calls

    async def call(self, op: Op, body: Callable[[Op], Awaitable[Any]]) -> Any:
        """Run an operation. The framework gets its own exceptions back, and none of a hook's."""
        raised: list[Exception] = []

        async def attempt(op: Op) -> Any:
            try:
                return await body(op)
            except Halt as halt:
                raise carried(halt) from None
            except Exception as error:
                raised.append(error)
                raise

        try:
            self.model_error = None
            return await self.adopt(op).acall(attempt)
        except Exception as error:
            if not any(error is own for own in raised):
                raise Halt from error
            self.model_error = error
            raise

    async def stream(
        self,
        call: ModelCall,
        request: Callable[[ModelCall], Any],
        form: StreamFormat,
        is_shown: bool = True,
    ) -> AsyncGenerator[Any, None]:
        """Relay a streamed model call. If hooks need the whole response first, hold it back.

        `is_shown` means that somebody reads the chunks as they come.
        """
        chain = self.run._active_hooks.chain(ModelCall)
        if chain.around or (chain.after and not is_shown):
            for chunk in await self._collect(call, request, form):
                yield chunk
            return

        self.model_error = None
        chunks: list[Any] = []
        with halting():
            await self.adopt(call).astart()
        inside = streams.Stream(call, None)
        try:
            with inside:
                source = aiter(request(call))
            while True:
                with inside:
                    chunk = await _next(anext(source))
                if chunk is StopAsyncIteration:
                    break
                self._note_chunk(call, chunk, form, chunks)
                yield chunk
        except BaseException as error:
            self.model_error = error if isinstance(error, Exception) else None
            await call.aend(error)
            raise
        call.output = self.contain(form.join)(chunks)
        call._limits = {**call._limits, "output": _DELIVERED}
        with halting():
            await call.aend()

    async def _collect(
        self, call: ModelCall, request: Callable[[ModelCall], Any], form: StreamFormat
    ) -> Iterable[Any]:
        chunks: list[Any] = []
        received = None

        async def body(call: ModelCall) -> None:
            nonlocal received
            chunks.clear()
            async for chunk in request(call):
                self._note_chunk(call, chunk, form, chunks)
            call.output = received = self.contain(form.join)(chunks)

        output = await self.call(call, body)
        with halting():
            return chunks if output is received else list(form.split(output))

    def _note_chunk(self, call: ModelCall, chunk: Any, form: StreamFormat, seen: list[Any]) -> None:
        seen.append(chunk)
        call._note_chunk()
        with self.contain:
            form.note(call, chunk)

    async def use_tool(
        self,
        call: ToolCall,
        execute: Callable[[dict[str, Any]], Awaitable[Any]],
        read: Callable[[Any], tuple[Any, Failure]],
        write: Callable[[Any, bool], Any],
    ) -> Any:
        """Run a tool call, and return the framework's kind of result.

        `read` gives a result's output and failure. `write` makes a result of an output and whether
        it is a failure. A hook's exception waits for `raise_deferred`: tools have their own tasks.
        """
        result = received = None
        own_error: Failure = None

        async def body(call: ToolCall) -> Any:
            nonlocal result, received, own_error
            result = None
            try:
                result = await execute(call.args)
            except Exception as error:
                own_error = error
                raise
            received, failure = self.contain(read)(result) or (result, None)
            raised = call.state.pop(_RAISED, None)
            if failure is not None and call.outcome is None:
                call.fail(raised or failure)
            own_error = call.error
            return received

        try:
            output = await acall_seeing_failures(self.adopt(call), body)
        except Exception as error:
            if error is own_error:
                if result is None:
                    raise
                return result
            if isinstance(error, Reject):
                return write(refusal(error), True)
            self._deferred = self._deferred or error
            return write("This tool call was interrupted.", True)
        if result is not None and output is received:
            return result
        return write(output, call.outcome == outcomes.ERROR)

    def raise_deferred(self) -> None:
        if self._deferred is not None:
            raise Halt from self._deferred


class _RunStream(streams.Stream):
    def __init__(self, session: Session, source: Any) -> None:
        super().__init__(session.run, source)
        self._session = session

    async def end(self, wait: bool, error: BaseException | None, returned: Any = None) -> Any:
        error = ending_of(self, error, lambda: self._session.is_delivered)
        return await super().end(wait, error, returned)


async def _next(turn: Awaitable[Any]) -> Any:
    """The next item of an async iterator, or the class `StopAsyncIteration` at its end."""
    try:
        return await turn
    except StopAsyncIteration:
        return StopAsyncIteration
