"""A chat model's request is a `ModelCall`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from langchain_core.callbacks import BaseCallbackHandler, BaseRunManager
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult, LLMResult
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables.config import ensure_config, merge_configs

from ...core.internal import ModelCall, Usage, add_known, context, field
from .. import bills, clients
from ..hosted import refuse_hosted
from ..private import peek
from ..providers import provider_name
from .calls import Call, Method
from .scope import Scope, contain, locate
from .tools import report_unparsed

_REPEATED: Final = re.compile(r"(.{3,200}?)\1+")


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
        read_message(self.op, result.generations[0].message)
        return result.generations[0].message

    def reply(self, output: Any) -> ChatResult:
        count_unparsed(self.op)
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
        count_unparsed(self.op)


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
            bills.tell(self._op, self._op._usage + _usage(counts))

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        if not self._op._first_chunk_ns:
            self._op._limits = {"output": "its chunks have already been delivered"}
        self._op._note_chunk()

    @contain
    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if not self._op._end_ns:
            message = response.generations[0][0].message  # type: ignore[union-attr]
            read_message(self._op, message)
            self._op.output = message


def generated(
    model: Any, /, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
) -> Generation | None:
    if (op := new_call(model, run_manager, messages, options)) is None:
        return None
    return Generation(op, model, run_manager, {"stop": stop, **options})


def streamed(model: Any, /, input: Any, config: Any = None, **options: Any) -> Stream | None:
    if (op := new_call(model, config and config.get("callbacks"), input, options)) is None:
        return None
    with suppress(Exception):  # LangChain itself says what is wrong with the input.
        op.messages = as_messages(input)
    return Stream(op, model, ensure_config(config), options)


def as_ai_message(output: Any) -> BaseMessage:
    return output if isinstance(output, BaseMessage) else AIMessage(output or "")


def new_call(
    model: Any, callbacks: Any, messages: Any, options: dict[str, Any]
) -> ModelCall | None:
    if (found := locate(callbacks)) is None:
        return None
    scope, here = found
    if isinstance(here, ModelCall) and not here._end_ns:
        return None  # A model delegating to another, or `stream` falling back on `invoke`.
    offers = options.get("tools"), field(getattr(model, "model_kwargs", None), "tools")
    if any(offers):  # A worker thread may know of the run only from the config.
        context.call_in(context.handed_on(here), refuse_hosted, *offers)
    op = scope.attachment.prepare(ModelCall(messages=messages, parent=scope.parent(here)))
    is_started = isinstance(callbacks, BaseRunManager)  # Then it is this model's own.
    _name(op, model, callbacks.metadata if is_started else {}, options)
    return clients.listen(op, scope.attachment)


def as_messages(input: Any) -> list[BaseMessage]:
    if isinstance(input, PromptValue):
        return input.to_messages()
    return convert_to_messages([input] if isinstance(input, str) else input)


@contain
def count_unparsed(op: ModelCall) -> None:
    """In `create_agent` the step does this, once middleware has had its chance to mend them."""
    scope = op.run and op.run.state.get(Scope)
    if scope and not scope.agent_nodes:
        report_unparsed(scope.attachment, op.output, op.parent)


@contain
def _name(op: ModelCall, model: Any, described: Mapping[str, Any], options: dict[str, Any]) -> None:
    if "ls_provider" not in described:
        describe = peek(model, "_get_ls_params", "the model's provider")
        # Guards select by the model's name, so it must not go missing too.
        own_name = options.get("model") or field(model, "model_name", "model", "model_id")
        described = describe(**options) if describe else {"ls_model_name": own_name}
    op.name = described.get("ls_model_name") or ""
    op.provider = provider_name(described.get("ls_provider"))


@contain
def read_message(op: ModelCall, message: BaseMessage) -> None:
    said, usage = message.response_metadata, op._usage
    if counts := getattr(message, "usage_metadata", None) or {}:
        # This is how LangChain marks an answer from its own cache, which used no tokens.
        usage = Usage(0, 0) if counts.get("total_cost") == 0 else _usage(counts)
    details = _details(said, counts) if usage.total_tokens else None
    bills.tell(op, usage, _once(said.get("model_name")), details=details)
    op.attributes.pop("gen_ai.response.id", None)
    if response_id := said.get("id"):
        op.attributes["gen_ai.response.id"] = response_id
    if reason := said.get("finish_reason") or said.get("stop_reason"):
        heard = (
            op._responses[-1].finish_reasons[:1]
            if op._responses and said.get("finish_reason")
            else []
        )
        op.attributes["gen_ai.response.finish_reasons"] = heard or [_once(reason)]


def _once(said: Any) -> Any:
    """LangChain joins the strings of a stream's chunks, so one that came twice is there twice."""
    repeated = _REPEATED.fullmatch(said) if isinstance(said, str) else None
    return repeated[1] if repeated else said


def _details(said: Mapping[str, Any], counts: Mapping[str, Any]) -> dict[str, Any]:
    """What LangChain keeps of the provider's usage, put back in the provider's format."""
    sent, received = counts.get("input_token_details"), counts.get("output_token_details")
    raw = field(said, "token_usage", "usage")
    usage = {
        "input_tokens_details": {"audio_tokens": _part(sent, "audio")},
        "output_tokens_details": {"audio_tokens": _part(received, "audio")},
        "cache_creation": sent,
        **{key: said.get(key) for key in ("cost", "cost_details", "is_byok")},
        **(raw if isinstance(raw, Mapping) else {}),
    }
    return {"usage": usage, "service_tier": _once(said.get("service_tier"))}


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
