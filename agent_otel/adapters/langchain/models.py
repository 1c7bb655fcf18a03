"""A chat model's request is a `ModelCall`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Final

from langchain_core.callbacks import BaseCallbackHandler, BaseRunManager
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult, LLMResult
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables.config import ensure_config, merge_configs

from ...core import internal
from ...kit import (
    DELIVERED,
    Action,
    Call,
    Format,
    ModelCall,
    Reading,
    StreamFormat,
    Usage,
    add_known,
    field,
    inside,
    limit,
    note_chunk,
    outcomes,
    peek,
    provider_name,
    record,
    refuse_hosted,
    refuse_unseen,
)
from ...kit.recorders import owner_of
from .run import GraphRun, Method, Site, adds_hooks, contain, site_of
from .tools import report_unparsed

_REPEATED: Final = re.compile(r"(.{3,200}?)\1+")


class _Results(Format[ChatResult]):
    def read(self, op: ModelCall, result: ChatResult) -> Reading:
        return read_message(op, result.generations[0].message) if result.generations else Reading()

    def write(self, op: ModelCall, output: Any, original: ChatResult | None) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=as_ai_message(output))])


class _BatchResults(Format[LLMResult]):
    def read(self, op: ModelCall, result: Any) -> Reading:
        [answers] = result.generations
        return read_message(op, answers[0].message) if answers else Reading()

    def write(self, op: ModelCall, output: Any, original: LLMResult | None) -> LLMResult:
        return LLMResult(generations=[[ChatGeneration(message=as_ai_message(output))]])


class _Chunks(StreamFormat[Any]):
    builds_output = True

    def read_chunk(self, op: ModelCall, chunk: Any) -> None:
        """`_ChunkHandler` has read it."""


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
            record(self._op, Reading(usage=internal.attempt_usage(self._op) + _usage(counts)))

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        if not internal.first_chunk_ns(self._op):
            limit(self._op, DELIVERED, "output")
        note_chunk(self._op)

    @contain
    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if not internal.end_ns(self._op):
            message = response.generations[0][0].message  # type: ignore[union-attr]
            record(self._op, read_message(self._op, message))


def generated(
    method: Method,
    model: Any,
    /,
    messages: Any,
    stop: Any = None,
    run_manager: Any = None,
    **options: Any,
) -> Call | None:
    if (found := new_call(model, run_manager, messages, options)) is None:
        return None
    active, op = found
    if run_manager is not None:
        run_manager.handlers = [*run_manager.handlers, _ChunkHandler(op)]

    def send(op: ModelCall) -> Any:
        messages = convert_to_messages(op.messages)
        return method(model, messages, stop=stop, run_manager=run_manager, **options)

    return Call(active, op, send, _Results())


def generated_batch(
    method: Method,
    model: Any,
    /,
    messages: Any,
    stop: Any = None,
    callbacks: Any = None,
    **options: Any,
) -> Call | None:
    """`invoke` makes a batch of one."""
    if not messages or (found := new_call(model, callbacks, messages[0], options)) is None:
        return None
    active, op = found
    if len(messages) > 1:
        with _under(site_of(model, callbacks)):
            refuse_unseen("a batch of requests given to a chat model's generate()", op)
        return None
    handlers = merge_configs({"callbacks": callbacks}, {"callbacks": [_ChunkHandler(op)]})

    def send(op: ModelCall) -> Any:
        batch = [convert_to_messages(op.messages)]
        return method(model, batch, stop, handlers["callbacks"], **options)

    return Call(active, op, send, _BatchResults())


def streamed(
    method: Method, model: Any, /, input: Any, config: Any = None, **options: Any
) -> Call | None:
    if (found := new_call(model, config and config.get("callbacks"), input, options)) is None:
        return None
    active, op = found
    with suppress(Exception):  # LangChain itself says what is wrong with the input.
        op.messages = as_messages(input)
    config = merge_configs(ensure_config(config), {"callbacks": [_ChunkHandler(op)]})
    return Call(active, op, lambda op: method(model, op.messages, config, **options), _Chunks())


def as_ai_message(output: Any) -> BaseMessage:
    return output if isinstance(output, BaseMessage) else AIMessage(output or "")


def new_call(
    model: Any, callbacks: Any, messages: Any, options: dict[str, Any]
) -> tuple[GraphRun, ModelCall] | None:
    if (site := site_of(model, callbacks)) is None:
        return None
    active, here, own = site
    # A model delegating to another, `stream` falling back on `invoke`, or the app's own call.
    if site.is_in_body_of(ModelCall):
        if not adds_hooks(own, here):
            return None
        assert isinstance(here, ModelCall)
        internal.leave_tokens_to_children(here)
    offers = options.get("tools"), field(getattr(model, "model_kwargs", None), "tools")
    if any(offers):  # A worker thread may know of the run only from the config.
        with _under(site):
            refuse_hosted(*offers)
    op = site.place(ModelCall(messages=messages))
    is_started = isinstance(callbacks, BaseRunManager)  # Then it is this model's own.
    _name(op, model, callbacks.metadata if is_started else {}, options)
    if not site.is_in_a_run:
        if owner_of(op) is not None and not adds_hooks(own, here):
            return None  # The app's own callback has opened a call for it.
        internal.mark_as_from_client(op)
        internal.at_end(op, contain(_note_response))
    # In `create_agent` the step does this, once middleware has had its chance to mend them.
    elif active.is_graph and not active.agent_nodes:
        internal.at_end(op, contain(lambda op: _report_unparsed(active, op)))
    return active, op


@contextmanager
def _under(site: Site | None) -> Iterator[None]:
    """Put in force the hooks that a call would have there, for a check made before it opens."""
    if site is None or site.own is None:
        with inside(site.here) if site and site.here else nullcontext():
            yield
        return
    scope = Action("", parent=site.here)
    internal.open_operation(scope)
    internal.add_hooks(scope, site.own.hooks)
    internal.set_chain(scope, internal.Chain())
    try:
        with inside(scope):
            yield
    finally:
        scope.end()


def _note_response(op: ModelCall) -> None:
    """The app may go on to report this response itself, by either of its ids."""
    for known in {op.attributes.get(internal.RESPONSE_ID), field(op.output, "id")}:
        if isinstance(known, str):
            internal.repeats.note_id(known, op.run is not None)


def as_messages(input: Any) -> list[BaseMessage]:
    if isinstance(input, PromptValue):
        return input.to_messages()
    return convert_to_messages([input] if isinstance(input, str) else input)


def _report_unparsed(active: GraphRun, op: ModelCall) -> None:
    if op.outcome == outcomes.OK:
        report_unparsed(active, op.output, op.parent)


@contain
def _name(op: ModelCall, model: Any, described: Mapping[str, Any], options: dict[str, Any]) -> None:
    if "ls_provider" not in described:
        describe = peek(model, "_get_ls_params", "the model's provider")
        # Guards select by the model's name, so it must not go missing too.
        own_name = options.get("model") or field(model, "model_name", "model", "model_id")
        described = describe(**options) if describe else {"ls_model_name": own_name}
    op.name = described.get("ls_model_name") or ""
    op.provider = provider_name(described.get("ls_provider"))


def read_message(op: ModelCall, message: BaseMessage) -> Reading:
    said, usage = message.response_metadata, internal.attempt_usage(op)
    if counts := getattr(message, "usage_metadata", None) or {}:
        # This is how LangChain marks an answer from its own cache, which used no tokens.
        usage = Usage(0, 0) if counts.get("total_cost") == 0 else _usage(counts)
    reason = _once(said.get("finish_reason") or said.get("stop_reason"))
    if said.get("finish_reason") and (responses := internal.provider_responses(op)):
        reason = next(iter(responses[-1].finish_reasons), reason)
    return Reading(
        message,
        usage=usage,
        model=_once(said.get("model_name")),
        response_id=said.get("id"),
        finish_reason=reason,
        details=_details(said, counts) if usage.total_tokens else None,
    )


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
