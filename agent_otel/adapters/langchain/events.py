"""A chat model's own `stream_events(version="v3")` is a `ModelCall`.

Its reader gets a stream object, to which an inner generator dispatches events. Here that generator
fills a second stream, and the reader's gets what has passed the hooks.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any, Final

from langchain_core.messages import convert_to_messages

from ...kit import (
    Call,
    Feature,
    ModelCall,
    Route,
    Seam,
    StreamFormat,
    during,
    note_chunk,
    record,
    refuse_unseen,
)
from .models import new_call, read_message
from .run import GraphRun, Method, contain

_STREAM: Final = Seam("langchain_core.language_models.chat_model_stream:ChatModelStream")


def feature(model: str) -> Feature:
    parameters = ("messages", "run_manager", "stream")
    watched = [
        _STREAM,
        Seam(f"{model}._iter_v2_events", _watch, parameters),
        Seam(f"{model}._aiter_v2_events", _awatch, parameters),
    ]
    refused = [
        Seam(f"{model}.{name}", during(GraphRun, _refuse_if_guarded), ("version",))
        for name in ("stream_events", "astream_events")
    ]
    return Feature(
        "a chat model's own event streams",
        [Route(watched), Route(refused)],
        sees=(ModelCall,),
        only_if=_STREAM.path,
    )


def _refuse_if_guarded(active: GraphRun, method: Method, /, *args: Any, **options: Any) -> Any:
    if options.get("version") == "v3":
        refuse_unseen('a chat model\'s stream_events(version="v3") on this release', ModelCall)
    return method(*args, **options)


class _Events(StreamFormat[Any]):
    builds_output = True

    def read_chunk(self, op: ModelCall, chunk: Any) -> None:
        """`_Tap` has read it."""

    def releasable(self, op: ModelCall, held: list[Any]) -> int:
        """The reader stops at the finishing event, so that waits until the call has ended."""
        return 0 if held[0]["event"] == "message-finish" else len(held)


class _Tap:
    """Takes the place of the reader's stream in one attempt."""

    def __init__(self, op: ModelCall, stream: Any) -> None:
        self._op, self._stream, self._own = op, stream, _STREAM.value()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def dispatch(self, event: Any) -> None:
        note_chunk(self._op)
        self._own.dispatch(event)
        if (message := self._own.output_message) is not None:
            with contain:
                record(self._op, read_message(self._op, message))


def _watch(method: Method) -> Method:
    def relay(call: Call, stream: Any) -> Iterator[Any]:
        with closing(call.active.stream_sync(call.op, call.send, _Events())) as events:
            for event in events:
                stream.dispatch(event)
                yield event

    return _diverting(method, relay)


def _awatch(method: Method) -> Method:
    async def relay(call: Call, stream: Any) -> AsyncIterator[Any]:
        async with aclosing(call.active.stream(call.op, call.send, _Events())) as events:
            async for event in events:
                stream.dispatch(event)
                yield event

    return _diverting(method, relay)


def _diverting(method: Method, relay: Method) -> Method:
    def wrapper(model: Any, /, messages: Any, **options: Any) -> Any:
        if (found := new_call(model, options["run_manager"], messages, options)) is None:
            return method(model, messages, **options)

        def send(op: ModelCall) -> Any:
            tapped = {**options, "stream": _Tap(op, options["stream"])}
            return method(model, convert_to_messages(op.messages), **tapped)

        return relay(Call(*found, send), options["stream"])

    return wrapper
