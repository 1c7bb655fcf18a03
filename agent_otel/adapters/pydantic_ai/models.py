"""Each request to a model is a `ModelCall`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Final, Self

from pydantic_ai import exceptions
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from ...core.internal import (
    ModelCall,
    Reject,
    Usage,
    context,
    field,
    outcomes,
    phases,
    run_sync,
    watchers,
)
from .. import bills, private
from ..private import peek
from ..providers import provider_name
from .hosted import refuse_native_tools
from .loop import STREAMED, contain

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
    def __init__(self, wrapped: Any, adopt: Callable[[ModelCall], ModelCall]) -> None:
        super().__init__(wrapped)
        self._adopt, self._candidates = adopt, _candidates(wrapped)
        self._is_chain = self._candidates[0] is not wrapped

    async def __aenter__(self) -> Self:
        return self  # The run has entered the model already.

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> Any:
        args = (model_settings, model_request_parameters)

        async def body(call: ModelCall) -> Any:
            try:
                response = await self.wrapped.request(call.messages, *args)
            except BaseException as error:
                self._read_failure(call, error)
                raise
            self._report_fallbacks(call, response)
            self._read(call, response)
            return response

        return await self._new_call(messages, *args).acall(body)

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
        call._limits = {"output": STREAMED, "around": STREAMED}
        await call.astart()
        stream = None
        try:
            async with AsyncExitStack() as stack:
                frame = context.enter(call)
                try:
                    opening = self.wrapped.request_stream(call.messages, *args, **kwargs)
                    stream = await stack.enter_async_context(opening)
                except BaseException as error:
                    self._read_failure(call, error)
                    raise
                finally:
                    context.leave(frame)
                self._report_fallbacks(call, stream)
                if events := peek(stream, "_get_event_iterator", "the timing of chunks"):
                    stream._get_event_iterator = _noting_chunks(events, call)
                try:
                    yield stream
                finally:
                    with contain:
                        call.output = stream.get()
                        self._read(call, call.output)
        except BaseException as error:
            await call.aend(error)
            raise
        is_whole = getattr(call.output, "state", None) not in ("incomplete", "interrupted")
        await call.aend(outcome=None if is_whole else outcomes.CANCELLED)

    def _new_call(self, messages: Any, settings: Any, parameters: Any) -> ModelCall:
        refuse_native_tools(self._candidates, settings, parameters)
        model = self._candidates[0]  # A FallbackModel writes on any span that bears its own name.
        call = ModelCall(model.model_name, provider_name(model.system), messages)
        call.state[_ASKED_TIER] = field(settings, "openai_service_tier", "service_tier")
        return self._adopt(call)

    def _read(self, call: ModelCall, response: Any) -> None:
        bills.tell(call, Usage())  # Its zeros stand for "unknown": the core must not read them.
        with contain:
            if self._is_chain:
                call.name = response.model_name or call.name
                call.provider = provider_name(response.provider_name)
            if response.provider_response_id:
                call.attributes["gen_ai.response.id"] = response.provider_response_id
            if response.finish_reason:
                call.attributes["gen_ai.response.finish_reasons"] = [response.finish_reason]
            _tell(call, response.usage, response.model_name, response.provider_details)

    def _report_fallbacks(self, call: ModelCall, response: Any) -> None:
        with contain:
            if self._is_chain:
                self._report_attempts(call, response.failed_attempts or ())

    def _read_failure(self, call: ModelCall, error: BaseException) -> None:
        with contain:
            if isinstance(error, exceptions.FallbackExceptionGroup) and error.attempts:
                *earlier, last = error.attempts
                self._report_attempts(call, earlier)
                call.name, call.provider = last.model_name, provider_name(last.provider_name)
                _tell(call, last.usage)
            elif self._is_chain and (attempts := _carried_attempts(error)):
                # A cancellation, or an error that is no reason to fall back, has cut it short.
                self._report_attempts(call, attempts)
                model = self._candidates[min(len(attempts), len(self._candidates) - 1)]
                call.name, call.provider = model.model_name, provider_name(model.system)

    def _report_attempts(self, call: ModelCall, attempts: Any) -> None:
        """The models that a `FallbackModel` moved on from. A discarded answer was paid for."""
        for attempt in attempts:
            op = ModelCall(attempt.model_name, provider_name(attempt.provider_name))
            self._adopt(op).parent = call.parent
            op._executed = True
            _tell(op, attempt.usage)
            bills.hand_over(call, op)
            if attempt.error:
                op.attributes["error.type"] = attempt.error.partition(":")[0]
            began = int(attempt.timestamp.timestamp() * 1e9)
            ended = began + int(attempt.duration.total_seconds() * 1e9)
            op._open(began)
            run_sync(watchers.notify(op._chain.on_start, op, False))
            cause = attempt.error or Reject("the answer was discarded", by="fallback_on")
            run_sync(phases.close(op, False, cause, None, ended))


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


def _tell(call: ModelCall, used: Any, model: str | None = None, said: Any = None) -> None:
    if used is None or not (used.input_tokens or used.output_tokens):
        bills.tell(call, Usage(), model)
        return
    cached = used.cache_read_tokens, used.cache_write_tokens
    usage = Usage(used.input_tokens, used.output_tokens, *cached, used.output_reasoning_tokens)
    tier = field(said, "service_tier", "traffic_type") or bills.unconfirmed(
        call.state.get(_ASKED_TIER)
    )
    parts = {part: vars(used).get(name, 0) for part, name in _PARTS.items()}
    bills.tell(call, usage, model, details={"service_tier": tier, "usage": said}, parts=parts)


def _noting_chunks(events: Callable[[], Any], call: ModelCall) -> Callable[[], Any]:
    """A capability that listened for events would make every run stream."""

    async def noted() -> AsyncIterator[Any]:
        source = events()
        try:
            async for event in source:
                call._note_chunk()
                yield event
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()

    return noted
