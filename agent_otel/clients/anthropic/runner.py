"""The tool runner as a run, with a step for each of its requests."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import (
    AsyncExitStack,
    ExitStack,
    aclosing,
    asynccontextmanager,
    closing,
    contextmanager,
)
from typing import Any, Final

from ...kit import (
    ActiveRun,
    Capability,
    ClientAdapter,
    Feature,
    Reading,
    Route,
    Run,
    Seam,
    Step,
    StreamFormat,
    ToolCall,
    at_step_limit,
    field,
    inside,
    refuse_unseen,
    run_sync,
)

MODULE: Final = "anthropic.lib.tools._beta_runner"
_NAME: Final = "tool_runner"
_READING: Final = "_agent_otel_reading"  # In the runner's dictionary.
_GOES_ON: Final = ("tool_use", "pause_turn", "compaction")
_LACKS: Final = dict.fromkeys(
    (Capability.REWRITE_RUN, Capability.REWRITE_STEP),
    "the tool runner keeps its own messages; rewrite the model call's instead",
)
_END: Final[Any] = object()


class RunnerRun(ActiveRun):
    """It must not refer to its runner: a run that is left open ends when that is freed."""

    rewrites_step_output = False
    message: Any = None
    is_answered = False

    async def take_message(self, message: Any, wait: bool) -> None:
        if self.step is None:  # The step began in a run that its reader has left.
            await self.begin_step(None, wait)
        is_final = field(message, "stop_reason") not in _GOES_ON
        self.message = message
        await self.finish_step(message, is_final, wait)
        if self.veto is not None:  # The runner cannot be made to go on.
            raise self.veto
        self.is_answered = is_final


class _Items(StreamFormat[Any]):
    def __init__(self, active: RunnerRun) -> None:
        self._active = active

    def read(self, op: Any, result: Any) -> Reading:
        active = self._active
        is_cut_short = active.message is not None and not active.is_answered
        return at_step_limit(active.message) if is_cut_short else Reading(active.message)

    def is_done(self, op: Any) -> bool:
        return self._active.is_answered


class _Reading:
    """One runner's latest run. A `break` ends it, and reading on begins another."""

    def __init__(self) -> None:
        self.active: RunnerRun | None = None
        self.stream: Any = None
        self.reads = 0

    def leave(self) -> Any:
        stream, self.stream = self.stream, None
        return stream


def active_run_of(runner: Any) -> RunnerRun | None:
    """Not by the context: the reader of a runner may ask for its tools to be run."""
    reading: _Reading | None = vars(runner).get(_READING)
    return None if reading is None else reading.active


def feature(adapter: ClientAdapter) -> Feature:
    runs = _Runs(adapter)
    seams = [
        Seam(f"{MODULE}:BaseSyncToolRunner.__run__", runs.running),
        Seam(f"{MODULE}:BaseAsyncToolRunner.__run__", runs.running_async),
        Seam(f"{MODULE}:BaseSyncToolRunner.__iter__", _iterating),
        Seam(f"{MODULE}:BaseAsyncToolRunner.__aiter__", _iterating_async),
        *(
            Seam(f"{MODULE}:Beta{way}{form}ToolRunner._handle_request", wrap)
            for way, wrap in (("", _asking), ("Async", _asking_async))
            for form in ("", "Streaming")
        ),
    ]
    refusals = [
        Seam(f"anthropic.resources.beta:{way}Messages.tool_runner", runs.refusing)
        for way in ("", "Async")
    ]
    return Feature(
        "the tool runner's runs and steps",
        [Route(seams, lacks=_LACKS), Route(refusals, loses="the tool runner's runs and tools")],
        sees=(Step,),
        only_if="anthropic.lib.tools:BetaToolRunner",
    )


class _Runs:
    def __init__(self, adapter: ClientAdapter) -> None:
        self._adapter = adapter

    def _begin(self, runner: Any) -> RunnerRun | None:
        reading = vars(runner).setdefault(_READING, _Reading())
        reading.active = None
        with self._adapter.framework.contain:
            client = runner._client  # noqa: SLF001
            reading.active = self._adapter.begin_run(
                client, _NAME, _messages(runner), instance=None
            )
        return active_run_of(runner)

    def refusing(self, make: Callable[..., Any]) -> Callable[..., Any]:
        def make_or_refuse(messages: Any, /, *args: Any, **kwargs: Any) -> Any:
            if attachment := self._adapter.attachment_for(getattr(messages, "_client", None)):
                what = "this release's tool runner"
                refuse_unseen(what, Run, Step, ToolCall, hooks=attachment.hooks)
            return make(messages, *args, **kwargs)

        return make_or_refuse

    def running(self, run: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def runs(runner: Any) -> Generator[Any, None, None]:
            with closing(run(runner)) as items:
                while (active := self._begin(runner)) is not None:
                    reading = vars(runner)[_READING]
                    # Closing a generator expression leaves `items` open.
                    stream = reading.stream = active.stream_sync(
                        active.run, lambda op: (item for item in items), _Items(active)
                    )
                    with closing(stream):
                        while reading.stream is stream:
                            reading.reads += 1
                            if (item := next(stream, _END)) is _END:
                                return
                            yield item
                yield from items

        return runs

    def running_async(self, run: Callable[[Any], Any]) -> Callable[[Any], Any]:
        async def runs(runner: Any) -> AsyncGenerator[Any, None]:
            async with aclosing(run(runner)) as items:
                while (active := self._begin(runner)) is not None:
                    reading = vars(runner)[_READING]
                    stream = reading.stream = active.stream(
                        active.run, lambda op: (item async for item in items), _Items(active)
                    )
                    try:
                        while reading.stream is stream:
                            reading.reads += 1
                            if (item := await anext(stream, _END)) is _END:
                                return
                            yield item
                    finally:
                        if reading.stream is stream:  # Else another task may be closing it.
                            await reading.leave().aclose()
                async for item in items:
                    yield item

        return runs


def _messages(runner: Any) -> Any:
    messages = field(getattr(runner, "_params", None), "messages")
    return list(messages) if isinstance(messages, list | tuple) else None


# A runner refers to itself, so after a `break` its run would stay open until garbage is collected.


def _unread_since(runner: Any, reads: int | None) -> Any:
    reading: _Reading | None = vars(runner).get(_READING)
    return reading.leave() if reading is not None and reading.reads == reads else None


def _reads(runner: Any) -> int | None:
    return getattr(vars(runner).get(_READING), "reads", None)


def _iterating(iterate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def items(runner: Any) -> Iterator[Any]:
        for item in iterate(runner):
            reads = _reads(runner)
            try:
                yield item
            except GeneratorExit:
                if (stream := _unread_since(runner, reads)) is not None:
                    stream.close()
                raise

    return items


def _iterating_async(iterate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    async def items(runner: Any) -> AsyncIterator[Any]:
        async with aclosing(iterate(runner)) as source:
            async for item in source:
                reads = _reads(runner)
                try:
                    yield item
                except GeneratorExit:
                    if (stream := _unread_since(runner, reads)) is not None:
                        await stream.aclose()
                    raise

    return items


# Each request gives the reader a message, or a stream that is whole once the reader has moved on.


def _asking(handle: Callable[..., Any]) -> Callable[..., Any]:
    @contextmanager
    def ask(runner: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        if (active := active_run_of(runner)) is None:
            with handle(runner, *args, **kwargs) as item:
                yield item
            return
        with ExitStack() as stack:
            with inside(active.begin_step_sync(_messages(runner))):
                item = stack.enter_context(handle(runner, *args, **kwargs))
            if not hasattr(item, "get_final_message"):
                run_sync(active.take_message(item, False))
            yield item
            if hasattr(item, "get_final_message") and (active := active_run_of(runner)):
                run_sync(active.take_message(item.get_final_message(), False))

    return ask


def _asking_async(handle: Callable[..., Any]) -> Callable[..., Any]:
    @asynccontextmanager
    async def ask(runner: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if (active := active_run_of(runner)) is None:
            async with handle(runner, *args, **kwargs) as item:
                yield item
            return
        async with AsyncExitStack() as stack:
            with inside(await active.begin_step(_messages(runner))):
                item = await stack.enter_async_context(handle(runner, *args, **kwargs))
            if not hasattr(item, "get_final_message"):
                await active.take_message(item, True)
            yield item
            if hasattr(item, "get_final_message") and (active := active_run_of(runner)):
                await active.take_message(await item.get_final_message(), True)

    return ask
