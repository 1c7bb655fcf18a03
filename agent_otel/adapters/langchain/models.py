"""A chat model's request is a `ModelCall`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult, LLMResult
from langchain_core.runnables.config import ensure_config, merge_configs

from ...core.model_call import ModelCall
from ...core.responses import ResponseReader
from ...core.usage import Usage, add_known
from ..providers import provider_name
from .calls import Call, Method
from .scope import Scope, contain, locate
from .tools import report_unparsed


class Generation(Call):
    op: ModelCall

    def __init__(self, op: ModelCall, model: Any, run_manager: Any, options: dict[str, Any]):
        self.op, self._model, self._run_manager, self._options = op, model, run_manager, options
        self._result: ChatResult | None = None
        if run_manager is not None:
            run_manager.handlers = [*run_manager.handlers, _ChunkHandler(op)]

    def send(self, method: Method) -> Any:
        messages = convert_to_messages(self.op.messages)
        return method(self._model, messages, run_manager=self._run_manager, **self._options)

    def read(self, result: ChatResult) -> Any:
        self._result = result
        if not result.generations:
            return None
        _read_message(self.op, result.generations[0].message)
        return result.generations[0].message

    @contain
    def failed(self, error: Exception) -> None:
        # An answer that does not fit its schema has been paid for. `ChatOpenAI` attaches it.
        response = getattr(error, "response", None)
        if response is not None and getattr(response, "status_code", None) == HTTPStatus.OK:
            with suppress(ValueError, RuntimeError):  # Not JSON, or a stream that was not kept.
                self.op.record(response.json())

    def reply(self, output: Any) -> ChatResult:
        _count_unparsed(self.op)
        result = self._result
        if result and (not result.generations or output is result.generations[0].message):
            return result
        return ChatResult(generations=[ChatGeneration(message=as_ai_message(output))])


class Stream(Call):
    op: ModelCall

    def __init__(self, op: ModelCall, model: Any, config: Any, options: dict[str, Any]) -> None:
        self.op, self._model, self._config, self._options = op, model, config, options

    def send(self, method: Method) -> Any:
        config = merge_configs(self._config, {"callbacks": [_ChunkHandler(self.op)]})
        return method(self._model, self.op.messages, config, **self._options)

    def drained(self) -> None:
        _count_unparsed(self.op)


class _ChunkHandler(BaseCallbackHandler):
    run_inline = True
    ignore_chat_model = ignore_chain = True

    def __init__(self, op: ModelCall) -> None:
        self._op = op

    @contain
    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self.on_stream_event()
        # Chunks carry increments. Kept in case the stream breaks off.
        if counts := getattr(getattr(chunk, "message", None), "usage_metadata", None):
            self._op.usage = self._op._usage + _usage(counts)

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        if not self._op._first_chunk_ns:
            self._op._cannot = {"output": "its chunks have already been delivered"}
        self._op._note_chunk()

    @contain
    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if not self._op._end_ns:
            message = response.generations[0][0].message  # type: ignore[union-attr]
            _read_message(self._op, message)
            self._op.output = message


def generated(
    model: Any, /, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
) -> Generation | None:
    if (op := _new_call(run_manager, messages)) is None:
        return None
    with contain:
        _name(op, run_manager.metadata if run_manager else model._get_ls_params(**options))
    return Generation(op, model, run_manager, {"stop": stop, **options})


def streamed(model: Any, /, input: Any, config: Any = None, **options: Any) -> Stream | None:
    if (op := _new_call(config and config.get("callbacks"), input)) is None:
        return None
    with contain:
        op.messages = model._convert_input(input).to_messages()
        _name(op, model._get_ls_params(**options))
    return Stream(op, model, ensure_config(config), options)


def as_ai_message(output: Any) -> BaseMessage:
    return output if isinstance(output, BaseMessage) else AIMessage(output or "")


def _new_call(callbacks: Any, messages: Any) -> ModelCall | None:
    if (found := locate(callbacks)) is None:
        return None
    scope, here = found
    if isinstance(here, ModelCall) and not here._end_ns:
        return None  # A model delegating to another, or `stream` falling back on `invoke`.
    return scope.attachment.prepare(ModelCall(messages=messages, parent=scope.parent(here)))


@contain
def _count_unparsed(op: ModelCall) -> None:
    """In `create_agent` the step does this, once middleware has had its chance to mend them."""
    scope = op.run and op.run.state.get(Scope)
    if scope and not scope.agent_nodes:
        report_unparsed(scope.attachment, op.output, op.parent)


def _name(op: ModelCall, described: Mapping[str, Any]) -> None:
    op.name = described.get("ls_model_name") or ""
    op.provider = provider_name(described.get("ls_provider"))


@contain
def _read_message(op: ModelCall, message: BaseMessage) -> None:
    said = message.response_metadata
    # Without a reader the core would read the message too, and take LangChain's own id for it.
    op._reader = ResponseReader()
    op.attributes.pop("gen_ai.response.id", None)
    op.response_model = said.get("model_name")
    if response_id := said.get("id"):
        op.attributes["gen_ai.response.id"] = response_id
    if reason := said.get("finish_reason") or said.get("stop_reason"):
        op.attributes["gen_ai.response.finish_reasons"] = [reason]
    if counts := getattr(message, "usage_metadata", None):
        # This is how LangChain marks an answer from its own cache, which used no tokens.
        op.usage = Usage(0, 0) if counts.get("total_cost") == 0 else _usage(counts)


def _usage(counts: Mapping[str, Any]) -> Usage:
    sent, received = counts.get("input_token_details"), counts.get("output_token_details")
    # Anthropic's cache writes may be given only by lifetime.
    written = _part(sent, "cache_creation") or _part(sent, "m_input_tokens", "h_input_tokens")
    return Usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        _part(sent, "cache_read"),
        written,
        _part(received, "reasoning"),
    )


def _part(details: Mapping[str, Any] | None, *endings: str) -> int | None:
    """OpenAI's service tiers put a prefix on these keys."""
    total = None
    for key, count in (details or {}).items():
        if key.endswith(endings):
            total = add_known(total, count)
    return total
