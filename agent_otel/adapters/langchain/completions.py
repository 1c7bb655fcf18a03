"""A text-completion model's request is a `ModelCall`.

Hooks see each prompt as a `HumanMessage` and each answer as an `AIMessage`, so that one written for
chat models holds here too.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.outputs import Generation, LLMResult
from langchain_core.runnables.config import ensure_config, merge_configs

from ...core.internal import HookError, ModelCall, ResponseReader, Usage, field
from .. import bills
from .calls import Call, Method
from .models import as_ai_message, as_messages, new_call
from .scope import contain


class Completion(Call):
    """One request, which may hold a batch of prompts. Then its output is a list."""

    op: ModelCall

    def __init__(self, op: ModelCall, model: Any, options: dict[str, Any]) -> None:
        self.op, self._model, self._options = op, model, options
        self._count = len(op.messages)
        self._result: Any = None
        self._output: Any = None

    def send(self, method: Method) -> Any:
        prompts = [str(message.text) for message in convert_to_messages(self.op.messages)]
        if self._count == 1:
            prompts = ["\n\n".join(prompts)]
        elif len(prompts) != self._count:
            raise HookError("a hook cannot add or remove messages in a batch of prompts")
        return method(self._model, prompts, **self._options)

    def read(self, result: LLMResult) -> Any:
        _read_usage(self.op, result)
        answers = [AIMessage(each[0].text if each else "") for each in result.generations]
        self._result, self._output = result, answers[0] if len(answers) == 1 else answers
        return self._output

    def reply(self, output: Any) -> Any:
        if self._result is not None and output is self._output:
            return self._result
        is_batch = self._count != 1 and isinstance(output, list)
        answers = output if is_batch else [output] * self._count
        return LLMResult(generations=[[Generation(text=as_ai_message(a).text)] for a in answers])


class Stream(Call):
    op: ModelCall

    def __init__(self, op: ModelCall, model: Any, input: Any, config: Any, options: Any) -> None:
        self.op, self._model, self._config, self._options = op, model, config, options
        self._input, self._messages = input, op.messages

    def send(self, method: Method) -> Any:
        input = self._input
        if self.op.messages is not self._messages:
            input = "\n\n".join(message.text for message in as_messages(self.op.messages))
        config = merge_configs(self._config, {"callbacks": [_UsageHandler(self.op)]})
        return method(self._model, input, config, **self._options)


class _UsageHandler(BaseCallbackHandler):
    run_inline = True
    ignore_chat_model = ignore_chain = True

    def __init__(self, op: ModelCall) -> None:
        self._op = op

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if not self._op._end_ns:
            _read_usage(self._op, response)


def generated(
    model: Any, /, prompts: Any, stop: Any = None, callbacks: Any = None, **options: Any
) -> Completion | None:
    if not (isinstance(prompts, list) and prompts):
        return None  # Nothing is sent.
    if (op := new_call(model, callbacks, None, options)) is None:
        return None
    op.messages = [HumanMessage(prompt) for prompt in prompts]
    return Completion(op, model, {"stop": stop, "callbacks": callbacks, **options})


def streamed(model: Any, /, input: Any, config: Any = None, **options: Any) -> Stream | None:
    if (op := new_call(model, config and config.get("callbacks"), input, options)) is None:
        return None
    with suppress(Exception):  # LangChain itself says what is wrong with the input.
        op.messages = as_messages(input)
    return Stream(op, model, input, ensure_config(config), options)


@contain
def _read_usage(op: ModelCall, result: LLMResult) -> None:
    usage = op._usage
    if result.llm_output == {} and result.run is None:  # All of it came from LangChain's cache.
        usage = Usage(0, 0)
    elif counts := field(result.llm_output, "token_usage", "usage"):
        (reader := ResponseReader()).read({"usage": counts})
        usage = reader.usage or usage
    else:
        for info in (each[0].generation_info or {} for each in result.generations if each):
            if "eval_count" in info:  # Ollama
                usage += Usage(info.get("prompt_eval_count"), info["eval_count"])
    bills.tell(op, usage)
