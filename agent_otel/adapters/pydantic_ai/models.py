"""Each request to a model is a `ModelCall`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Final, Self

from pydantic_ai import exceptions
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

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


class WatchedModel(WrapperModel):
    def __init__(self, wrapped: Any, active: PydanticRun) -> None:
        super().__init__(wrapped)
        self._active, self._candidates = active, _candidates(wrapped)
        self._responses = _Responses(active, self._candidates, self._candidates[0] is not wrapped)

    async def __aenter__(self) -> Self:
        return self  # The run has entered the model already.

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> Any:
        args = (model_settings, model_request_parameters)
        return await self._active.call(
            self._new_call(messages, *args),
            lambda call: self.wrapped.request(call.messages, *args),
            self._responses,
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: Any,
        model_settings: Any,
        model_request_parameters: Any,
        *more: Any,
        **kwargs: Any,
    ) -> AsyncIterator[Any]:
        args = (model_settings, model_request_parameters, *more)
        call = self._new_call(messages, model_settings, model_request_parameters)
        limit(call, STREAMED, "output", "around")
        active, responses = self._active, self._responses
        await active.start(call)
        try:
            async with AsyncExitStack() as stack:
                with inside(call):
                    opening = self.wrapped.request_stream(call.messages, *args, **kwargs)
                    stream = await stack.enter_async_context(opening)
                responses.report_fallbacks(call, stream)
                if events := peek(stream, "_get_event_iterator", "the timing of chunks"):
                    stream._get_event_iterator = _noting_chunks(events, call)
                try:
                    yield stream
                finally:
                    with contain:
                        record(call, responses.read_response(call, stream.get()))
        except BaseException as error:
            await active.fail(call, error, responses)
            raise
        if getattr(call.output, "state", None) in ("incomplete", "interrupted"):
            call.outcome = outcomes.CANCELLED
        await active.end(call, call.output)

    def _new_call(self, messages: Any, settings: Any, parameters: Any) -> ModelCall:
        refuse_native_tools(self._candidates, settings, parameters)
        model = self._candidates[0]  # A FallbackModel writes on any span that bears its own name.
        call = ModelCall(model.model_name, provider_name(model.system), messages)
        call.state[_ASKED_TIER] = field(settings, "openai_service_tier", "service_tier")
        return call


class _Responses(Format[Any]):
    def __init__(self, active: PydanticRun, candidates: list[Any], is_chain: bool) -> None:
        self._active, self._candidates, self._is_chain = active, candidates, is_chain

    def read(self, op: ModelCall, result: Any) -> Reading:
        self.report_fallbacks(op, result)
        return self.read_response(op, result)

    def read_response(self, call: ModelCall, response: Any) -> Reading:
        if self._is_chain:
            call.name = response.model_name or call.name
            call.provider = provider_name(response.provider_name)
        return _usage(call, response.usage, response.provider_details)._replace(
            output=response,
            model=response.model_name,
            response_id=response.provider_response_id,
            finish_reason=response.finish_reason,
        )

    def read_error(self, op: ModelCall, error: BaseException) -> Reading | None:
        if isinstance(error, exceptions.FallbackExceptionGroup) and error.attempts:
            *earlier, last = error.attempts
            self._report_attempts(op, earlier)
            op.name, op.provider = last.model_name, provider_name(last.provider_name)
            return _usage(op, last.usage)
        if self._is_chain and (attempts := _carried_attempts(error)):
            # A cancellation, or an error that is no reason to fall back, has cut it short.
            self._report_attempts(op, attempts)
            model = self._candidates[min(len(attempts), len(self._candidates) - 1)]
            op.name, op.provider = model.model_name, provider_name(model.system)
        return None

    @contain
    def report_fallbacks(self, call: ModelCall, response: Any) -> None:
        if self._is_chain:
            self._report_attempts(call, response.failed_attempts or ())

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
            self._active.report(op, cause, began_ns=began, ended_ns=ended)


def _candidates(model: Any) -> list[Any]:
    """The models that a request to `model` may try, in order."""
    inner = model
    while isinstance(inner, WrapperModel):
        inner = inner.wrapped
    if isinstance(inner, FallbackModel):
        return [candidate for each in inner.models for candidate in _candidates(each)]
    return [model]


def _carried_attempts(error: BaseException) -> Any:
    lost = "a fallback that is cut short is recorded as one call"
    read = private.find("pydantic_ai._model_request_attempts:carried_attempts", lost)
    return read and read(error)


def _usage(call: ModelCall, used: Any, details: Any = None) -> Reading:
    if used is None or not (used.input_tokens or used.output_tokens):
        return Reading(usage=Usage())  # Its zeros stand for "unknown".
    cached = used.cache_read_tokens, used.cache_write_tokens
    tier = field(details, "service_tier", "traffic_type")
    return Reading(
        usage=Usage(used.input_tokens, used.output_tokens, *cached, used.output_reasoning_tokens),
        details={
            "service_tier": tier or unconfirmed_tier(call.state.get(_ASKED_TIER)),
            "usage": details,
        },
        parts={part: vars(used).get(name, 0) for part, name in _PARTS.items()},
    )


def _noting_chunks(events: Callable[[], Any], call: ModelCall) -> Callable[[], Any]:
    """A capability that listened for events would make every run stream."""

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
