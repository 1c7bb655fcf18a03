"""A chat model's own `stream_events(version="v3")` is a `ModelCall`.

Its reader gets a stream object, to which an inner generator dispatches events. Here that generator
fills a second stream, and the reader's gets what has passed the hooks.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.language_models.chat_model_stream import ChatModelStream
from langchain_core.messages import convert_to_messages

from ...core.internal import ModelCall
from .calls import Call, Method, as_async_generator, as_generator
from .models import count_unparsed, new_call, read_message


class _Events(Call):
    op: ModelCall

    def __init__(self, op: ModelCall, model: Any, options: dict[str, Any]) -> None:
        self.op, self._model, self._options = op, model, options
        self._stream = options["stream"]
        self._held: list[Any] = []

    def send(self, method: Method) -> Any:
        tap = _Tap(self.op, self._stream)
        messages = convert_to_messages(self.op.messages)
        return method(self._model, messages, **{**self._options, "stream": tap})

    def drained(self) -> None:
        count_unparsed(self.op)

    def deliver(self, event: Any) -> Iterator[Any]:
        """The reader stops at the finishing event, so that waits until the call has ended."""
        if self._held or event["event"] == "message-finish":
            self._held.append(event)
        else:
            self._stream.dispatch(event)
            yield event

    def finish(self) -> Iterator[Any]:
        for event in self._held:
            self._stream.dispatch(event)
            yield event


class _Tap:
    """Takes the place of the reader's stream in one attempt."""

    def __init__(self, op: ModelCall, stream: Any) -> None:
        self._op, self._stream, self._own = op, stream, ChatModelStream()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def dispatch(self, event: Any) -> None:
        self._op._note_chunk()
        self._own.dispatch(event)
        if (message := self._own.output_message) is not None:
            read_message(self._op, message)
            self._op.output = message


def watch(method: Method) -> Method:
    def relay(call: _Events) -> Iterator[Any]:
        with closing(as_generator(lambda: call)(method)()) as events:
            for event in events:
                yield from call.deliver(event)
        yield from call.finish()

    return _diverting(method, relay)


def awatch(method: Method) -> Method:
    async def relay(call: _Events) -> AsyncIterator[Any]:
        async with aclosing(as_async_generator(lambda: call)(method)()) as events:
            async for event in events:
                for delivered in call.deliver(event):
                    yield delivered
        for delivered in call.finish():
            yield delivered

    return _diverting(method, relay)


def _diverting(method: Method, relay: Method) -> Method:
    def wrapper(model: Any, /, messages: Any, **options: Any) -> Any:
        if (op := new_call(model, options["run_manager"], messages, options)) is None:
            return method(model, messages, **options)
        return relay(_Events(op, model, options))

    return wrapper
