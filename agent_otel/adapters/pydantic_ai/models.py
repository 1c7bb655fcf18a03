"""Each request to a model is a `ModelCall`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Final

from pydantic_ai import ModelResponse, exceptions
from pydantic_ai.models.fallback import FallbackModel

from ...kit import (
    Format,
    ModelCall,
    Reading,
    Reject,
    Usage,
    field,
    inside,
    limit,
    note_chunk,
    outcomes,
    peek,
    private,
    provider_name,
    record,
    unconfirmed_tier,
)
from ...kit.recorders import move_response
from .durable import layers
from .hosted import refuse_native_tools
from .run import STREAMED, PydanticRun, contain

_PARTS: Final = {
    "cache_write_1h": "cache_write_1h_tokens",
    "cache_read_audio": "cache_audio_read_tokens",
    "input_audio": "input_audio_tokens",
    "output_audio": "output_audio_tokens",
    "output_image": "output_image_tokens",
    "web_search": "web_searches",
    "file_search": "storage_searches",
    "code_execution": "code_executions",
}
_ASKED_TIER: Final = "pydantic_ai.asked_tier"  # In a call's state.


class Requests(Format[Any]):
    """Sends requests to one model under the run's hooks, and reads its responses."""

    def __init__(self, active: PydanticRun, model: Any) -> None:
        self.active, self._candidates = active, _candidates(model)
        self.is_chain = self._candidates[0] is not model

    async def request(self, send: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
        """`send` is the model's `request`, and the other arguments are its own."""
        self.active.is_streamed = False
        call = self._new_call(messages, *args, **kwargs)
        return await self.active.call(call, lambda op: send(op.messages, *args, **kwargs), self)

    @asynccontextmanager
    async def request_stream(
        self, send: Any, messages: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        active, call = self.active, self._new_call(messages, *args, **kwargs)
        active.is_streamed = True
        limit(call, STREAMED, "output", "around")
        await active.start(call)
        try:
            async with AsyncExitStack() as stack:
                with inside(call):
                    stream = await stack.enter_async_context(send(call.messages, *args, **kwargs))
                self._report_fallbacks(call, stream)
                if events := peek(stream, "_get_event_iterator", "the timing of chunks"):
                    stream._get_event_iterator = _noting_chunks(events, call)  # noqa: SLF001
                active.end_stream = partial(self._end_stream, call, stream)
                try:
                    yield stream
                finally:
                    active.end_stream = None
                    self._read_stream(call, stream)
        except BaseException as error:
            await active.fail(call, error, self)
            raise
        await self._end_stream(call)

    @contain
    def _read_stream(self, call: ModelCall, stream: Any) -> None:
        record(call, self._read_response(call, stream.get()))

    async def _end_stream(self, call: ModelCall, unread: Any = None) -> None:
        if unread is not None:
            self._read_stream(call, unread)
        if getattr(call.output, "state", None) in ("incomplete", "interrupted"):
            call.outcome = outcomes.CANCELLED
        await self.active.end(call, call.output)

    def _new_call(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, *_: Any, **__: Any
    ) -> ModelCall:
        refuse_native_tools(self._candidates, model_settings, model_request_parameters)
        model = self._candidates[0]  # A FallbackModel writes on any span that bears its own name.
        call = ModelCall(model.model_name, provider_name(model.system), messages)
        call.state[_ASKED_TIER] = field(model_settings, "openai_service_tier", "service_tier")
        return call

    def read(self, op: ModelCall, result: Any) -> Reading:
        self._report_fallbacks(op, result)
        return self._read_response(op, result)

    def _read_response(self, call: ModelCall, response: Any) -> Reading:
        if self.is_chain:
            call.name = response.model_name or call.name
            call.provider = provider_name(response.provider_name)
        return _usage(call, response.usage, response.provider_details)._replace(
            output=response,
            model=response.model_name,
            response_id=response.provider_response_id,
            finish_reason=response.finish_reason,
        )

    def read_error(self, op: ModelCall, error: BaseException) -> Reading | None:
        if isinstance(error, exceptions.FallbackExceptionGroup) and field(error, "attempts"):
            *earlier, last = error.attempts
            self._report_attempts(op, earlier)
            op.name, op.provider = last.model_name, provider_name(last.provider_name)
            return _usage(op, last.usage)
        if self.is_chain and (attempts := _carried_attempts(error)):
            # A cancellation, or an error that is no reason to fall back, has cut it short.
            self._report_attempts(op, attempts)
            model = self._candidates[min(len(attempts), len(self._candidates) - 1)]
            op.name, op.provider = model.model_name, provider_name(model.system)
        return None

    @contain
    def _report_fallbacks(self, call: ModelCall, response: Any) -> None:
        if self.is_chain:
            self._report_attempts(call, field(response, "failed_attempts") or ())

    def _report_attempts(self, call: ModelCall, attempts: Any) -> None:
        """The models that a `FallbackModel` moved on from. A discarded answer was paid for."""
        for attempt in attempts:
            provider = provider_name(attempt.provider_name)
            op = ModelCall(attempt.model_name, provider, parent=call.parent)
            record(op, _usage(op, attempt.usage)._replace(executed=True))
            move_response(call, op)
            if attempt.error:
                op.attributes["error.type"] = attempt.error.partition(":")[0]
            began = int(attempt.timestamp.timestamp() * 1e9)
            ended = began + int(attempt.duration.total_seconds() * 1e9)
            cause = attempt.error or Reject("the answer was discarded", by="fallback_on")
            self.active.report(op, cause, began_ns=began, ended_ns=ended)


def _candidates(model: Any) -> list[Any]:
    """The models that a request to `model` may try, in order."""
    if isinstance(inner := layers(model)[-1], FallbackModel):
        return [candidate for each in inner.models for candidate in _candidates(each)]
    return [model]


def _carried_attempts(error: BaseException) -> Any:
    if "failed_attempts" not in ModelResponse.__dataclass_fields__:
        return None  # This release keeps no attempts.
    lost = "a fallback that is cut short is recorded as one call"
    read = private.find("pydantic_ai._model_request_attempts:carried_attempts", lost)
    return read and read(error)


def _usage(call: ModelCall, used: Any, details: Any = None) -> Reading:
    if used is None or not (used.input_tokens or used.output_tokens):
        return Reading(usage=Usage())  # Its zeros stand for "unknown".
    cached = used.cache_read_tokens, used.cache_write_tokens
    reasoning = field(used, "output_reasoning_tokens")
    if reasoning is None:
        reasoning = field(used.details, "reasoning_tokens", "thoughts_tokens")
    tier = field(details, "service_tier", "traffic_type")
    return Reading(
        usage=Usage(used.input_tokens, used.output_tokens, *cached, reasoning),
        details={
            "service_tier": tier or unconfirmed_tier(call.state.get(_ASKED_TIER)),
            "usage": details,
        },
        parts={part: vars(used).get(name, 0) for part, name in _PARTS.items()},
    )


def _noting_chunks(events: Callable[[], Any], call: ModelCall) -> Callable[[], Any]:
    """Chunks are timed here, as a capability that listened for them would make every run stream."""

    async def noted() -> AsyncIterator[Any]:
        source = events()
        try:
            async for event in source:
                note_chunk(call)
                yield event
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()

    return noted
