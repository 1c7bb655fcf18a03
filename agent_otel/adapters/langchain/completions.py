"""A text-completion model's request is a `ModelCall`.

Hooks see each prompt as a `HumanMessage` and each answer as an `AIMessage`, so that one written for
chat models holds here too.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.outputs import Generation, LLMResult
from langchain_core.runnables.config import ensure_config, merge_configs

from ...core import internal
from ...kit import (
    Call,
    Format,
    HookError,
    ModelCall,
    Reading,
    StreamFormat,
    Usage,
    field,
    note_chunk,
    record,
)
from .models import as_ai_message, as_messages, new_call
from .run import Method, contain


class _Results(Format[LLMResult]):
    """One request may hold a batch of prompts. Then its output is a list."""

    builds_output = True

    def __init__(self, count: int) -> None:
        self._count = count

    def read(self, op: ModelCall, result: LLMResult) -> Reading:
        answers = [AIMessage(each[0].text if each else "") for each in result.generations]
        return Reading(answers[0] if len(answers) == 1 else answers, usage=_usage(result))

    def write(self, op: ModelCall, output: Any, original: LLMResult | None) -> LLMResult:
        is_batch = self._count != 1 and isinstance(output, list)
        answers = output if is_batch else [output] * self._count
        return LLMResult(generations=[[Generation(text=as_ai_message(a).text)] for a in answers])


class _Chunks(StreamFormat[str]):
    builds_output = True

    def begin(self, op: ModelCall) -> None:
        self._pieces: list[str] = []

    def read_chunk(self, op: ModelCall, chunk: str) -> None:
        note_chunk(op)
        self._pieces.append(chunk)

    def read(self, op: ModelCall, result: Iterable[str]) -> Reading:
        return Reading(AIMessage("".join(self._pieces)))


class _UsageHandler(BaseCallbackHandler):
    run_inline = True
    ignore_chat_model = ignore_chain = True

    def __init__(self, op: ModelCall) -> None:
        self._op = op

    @contain
    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if not internal.end_ns(self._op):
            record(self._op, Reading(usage=_usage(response)))


def generated(
    method: Method,
    model: Any,
    /,
    prompts: Any,
    stop: Any = None,
    callbacks: Any = None,
    **options: Any,
) -> Call | None:
    if not (isinstance(prompts, list) and prompts):
        return None  # Nothing is sent.
    if (found := new_call(model, callbacks, None, options)) is None:
        return None
    active, op = found
    op.messages = [HumanMessage(prompt) for prompt in prompts]

    def send(op: ModelCall) -> Any:
        texts = [str(message.text) for message in convert_to_messages(op.messages)]
        if len(prompts) == 1:
            texts = ["\n\n".join(texts)]
        elif len(texts) != len(prompts):
            raise HookError("a hook cannot add or remove messages in a batch of prompts")
        return method(model, texts, stop=stop, callbacks=callbacks, **options)

    return Call(active, op, send, _Results(len(prompts)))


def streamed(
    method: Method, model: Any, /, input: Any, config: Any = None, **options: Any
) -> Call | None:
    if (found := new_call(model, config and config.get("callbacks"), input, options)) is None:
        return None
    active, op = found
    with suppress(Exception):  # LangChain itself says what is wrong with the input.
        op.messages = as_messages(input)
    asked = _prompt(op.messages)
    config = merge_configs(ensure_config(config), {"callbacks": [_UsageHandler(op)]})

    def send(op: ModelCall) -> Any:
        prompt = _prompt(op.messages)
        return method(model, input if prompt == asked else prompt, config, **options)

    return Call(active, op, send, _Chunks())


def _prompt(messages: Any) -> str:
    return "\n\n".join(message.text for message in as_messages(messages or []))


def _usage(result: LLMResult) -> Usage | None:
    if result.llm_output == {} and result.run is None:  # All of it came from LangChain's cache.
        return Usage(0, 0)
    if counts := field(result.llm_output, "token_usage", "usage"):
        (reader := internal.ResponseReader()).read({"usage": counts})
        return reader.usage
    infos = (each[0].generation_info or {} for each in result.generations if each)
    ollama = [
        Usage(i.get("prompt_eval_count"), i["eval_count"]) for i in infos if "eval_count" in i
    ]
    return sum(ollama, Usage()) or None
