"""Model calls. Each attempt that the SDK makes is one.

The SDK looks at a model's class, so the methods of each class are wrapped when it is first used.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Final
from weakref import WeakSet

import agents
import wrapt
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai import AsyncAzureOpenAI

from ...core.internal import phases
from ...kit import (
    Adapter,
    Feature,
    Format,
    ModelCall,
    Reading,
    Route,
    Seam,
    Step,
    StreamFormat,
    ToolCall,
    UnknownTool,
    Usage,
    entered,
    field,
    gateway_model,
    inside,
    note_chunk,
    peek,
    unconfirmed_tier,
)
from .handoffs import AgentRun, ExpectedRequest, HandoffChain, current_chain
from .hosted import refuse_hosted_tools
from .temporal import is_stub

_PARAMETERS: Final = ("instructions", "input", "model_settings", "tools", "schema", "handoffs")
_FAILURE_EVENTS: Final = ("error", "response.error", "response.failed", "response.incomplete")
_TIMEOUT: Final = Seam("agents.util._error_tracing:get_current_task_model_timeout_error")

_wrappers: Final[WeakSet[Any]] = WeakSet()


# Finding the model


def watch_provider(adapter: Adapter[AgentRun], run_config: Any) -> None:
    provider = field(run_config, "model_provider") or agents.MultiProvider
    adapter.patches.patch_class_of(provider, "get_model", _wrap_provider)


def _wrap_provider(original: Any) -> Any:
    def get_model(*args: Any, **kwargs: Any) -> Any:
        model = original(*args, **kwargs)
        if (chain := current_chain.get()) is not None:
            chain.provided_model = model
        return model

    return get_model


def expect_request(chain: HandoffChain, agent: Any, run_config: Any, input: Any) -> None:
    """The loop is about to ask its model. Fails closed if that call would not be seen."""
    chain.request = ExpectedRequest(agent, input, id(entered()))
    if (active := chain.active) is None or REPLACED_METHODS.is_present:
        return
    model = field(run_config, "model") or agent.model
    model = model if isinstance(model, agents.Model) else chain.provided_model
    if not _watch(chain, model):
        active.refuse_unseen(f"the calls of this {type(model).__name__}", Step, ModelCall)


def refuse_if_missed(chain: HandoffChain) -> None:
    if (active := chain.active) is not None and chain.request and not chain.request.was_seen:
        active.refuse_unseen("further calls of this agent's model", Step, ModelCall)


def _watch(chain: HandoffChain, model: Any) -> bool:
    """Wrap the methods of `model`'s class. Returns whether they are those that `model` uses."""
    for name, wrap in _METHODS.items():
        chain.adapter.patches.patch_class_of(model, name, wrap)
    methods = (getattr(model, name, None) for name in _METHODS)
    return all(
        inspect.ismethod(method) and method.__self__ is model and method.__func__ in _wrappers
        for method in methods
    )


def _wrap_get_model(original: Any) -> Any:
    def get_model(*args: Any, **kwargs: Any) -> Any:
        model, chain = original(*args, **kwargs), current_chain.get()
        if chain is None or chain.active is None or _watch(chain, model):
            return model
        return _Replaced(model)

    return get_model


class _Replaced(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy for a model whose methods are not those of its class. The model is not changed."""

    def get_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("get_response", args, kwargs)

    def stream_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("stream_response", args, kwargs)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def send(model: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(model, name)(*args, **kwargs)

        return _METHODS[name](send)(self.__wrapped__, *args, **kwargs)


# Calling it


class _Request:
    """A call of `get_response` or `stream_response`. The SDK passes their arguments both ways."""

    def __init__(self, method: Any, model: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        self._method, self._model, self._args, self._kwargs = method, model, args, kwargs
        self.named = dict(zip(_PARAMETERS, args, strict=False), **kwargs)

    def owner(self) -> AgentRun | None:
        """The run whose loop makes this call, if any."""
        chain = current_chain.get()
        if chain is None or not (chain.request and chain.request.matches(self.named.get("input"))):
            return None
        return chain.active

    async def begin(self, active: AgentRun) -> ModelCall:
        expected, step = active.chain.request, active.step
        assert expected is not None
        if step is None or not expected.was_seen:  # A retry stays in its step.
            step = await active.begin_step(self.named["input"])
        expected.was_seen = True
        with inside(step):  # For the hooks of an agent that was handed to.
            refuse_hosted_tools(self.named.get("tools"))
        return ModelCall(*_name_and_provider(self._model), step.messages)

    def send(self, call: ModelCall) -> Any:
        args, kwargs = self._args, self._kwargs
        if len(args) > 1:
            return self._method(self._model, args[0], call.messages, *args[2:], **kwargs)
        return self._method(self._model, *args, **{**kwargs, "input": call.messages})

    def details(self, response: Any, raw_usage: Any) -> dict[str, Any]:
        settings = self.named.get("model_settings")
        asked = field(field(settings, "extra_args"), "service_tier")
        asked = asked or field(field(settings, "extra_body"), "service_tier")
        tier = field(response, "service_tier") or unconfirmed_tier(asked)
        return {"output": response.output, "usage": raw_usage, "service_tier": tier}

    def report_unknown_tools(self, active: AgentRun, response: Any) -> None:
        asked = [item for item in field(response, "output") or () if item.type == "function_call"]
        if not asked:
            return
        tools, handoffs = self.named["tools"], self.named["handoffs"]
        known = {tool.name for tool in tools} | {handoff.tool_name for handoff in handoffs}
        # The SDK makes up the first for LiteLLM's structured output, and reroutes the second.
        made_up = ("json_tool_call", "apply_patch")
        for item in asked:
            if item.name not in known and not item.name.startswith(made_up):
                call = ToolCall(item.name, item.arguments, item.call_id)
                active.report(call, UnknownTool(item.name))


def _wrap_whole(original: Any) -> Any:
    async def get_response(model: Any, *args: Any, **kwargs: Any) -> Any:
        request = _Request(original, model, args, kwargs)
        if (active := request.owner()) is None:
            return await original(model, *args, **kwargs)
        response = await active.call(await request.begin(active), request.send, _Responses(request))
        with active.contain:
            request.report_unknown_tools(active, response)
        return response

    _wrappers.add(get_response)
    return get_response


def _wrap_stream(original: Any) -> Any:
    def stream_response(model: Any, *args: Any, **kwargs: Any) -> Any:
        request = _Request(original, model, args, kwargs)
        if (active := request.owner()) is None:
            return original(model, *args, **kwargs)
        return stream(active, request)

    async def stream(active: AgentRun, request: _Request) -> AsyncGenerator[Any, None]:
        call = await request.begin(active)
        async with aclosing(active.stream(call, request.send, _Events(request))) as events:
            async for event in events:
                if call.error is not None:
                    # The SDK raises on reading a failure event, and may never close the stream.
                    await phases.close(call, True)
                yield event
        with active.contain:
            request.report_unknown_tools(active, call.output)

    _wrappers.add(stream_response)
    return stream_response


_METHODS: Final = {"get_response": _wrap_whole, "stream_response": _wrap_stream}


def _name_and_provider(model: Any) -> tuple[str, str | None]:
    name = getattr(model, "model", None)
    if is_stub(model):
        name = peek(model, "model_name", "the name of a workflow's model")
    if not isinstance(name, str):
        return type(model).__name__, None
    if isinstance(model, agents.OpenAIResponsesModel | agents.OpenAIChatCompletionsModel):
        client = peek(model, "_client", "whether a model is Azure's")
        return name, "azure.ai.openai" if isinstance(client, AsyncAzureOpenAI) else "openai"
    return gateway_model(name)  # LiteLLM and any-llm


# Reading its answer


class _Responses(Format[Any]):
    def __init__(self, request: _Request) -> None:
        self._request = request

    def read(self, op: ModelCall, result: Any) -> Reading:
        details = self._request.details(result, field(result, "raw_usage"))
        usage = _usage(result.usage)
        return Reading(result, usage=usage, response_id=result.response_id, details=details)

    def read_error(self, op: ModelCall, error: BaseException) -> Reading | None:
        return _read_error(error)


class _Events(StreamFormat[Any]):
    builds_output = True  # The text has gone out in other events, which an edit would not reach.

    def __init__(self, request: _Request) -> None:
        self._request = request

    def read_chunk(self, op: ModelCall, chunk: Any) -> Reading | None:
        note_chunk(op)
        kind = getattr(chunk, "type", None)
        failure = kind if kind in _FAILURE_EVENTS else None
        if failure is None and kind != "response.completed":
            return None
        if (response := field(chunk, "response")) is None:
            return Reading(failure=failure)
        return Reading(
            None if failure else response,
            failure,
            usage=_usage(response.usage),
            model=response.model,
            response_id=None if response.id == FAKE_RESPONSES_ID else response.id,
            details=self._request.details(response, response.usage),
        )

    def read_error(self, op: ModelCall, error: BaseException) -> Reading | None:
        return _read_error(error)

    def is_done(self, op: ModelCall) -> bool:
        return op.output is not None


def _read_error(error: BaseException) -> Reading | None:
    if isinstance(error, agents.ModelBehaviorError):
        spent = peek(error, "_terminal_usage", "the usage of a failed call")
        return None if spent is None else Reading(usage=_usage(spent))
    if isinstance(error, asyncio.CancelledError) and TIMEOUTS.is_present:
        # The SDK enforces its timeout by cancelling, but a model that never answers has failed.
        return Reading(failure=_TIMEOUT.value())
    return None


def _usage(usage: Any) -> Usage:
    if usage is None or not (usage.input_tokens or usage.output_tokens):
        return Usage()  # The SDK's zeros stand for "unknown".
    sent = usage.input_tokens_details
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        field(sent, "cached_tokens"),
        field(sent, "cache_write_tokens"),
        field(usage.output_tokens_details, "reasoning_tokens"),
    )


REPLACED_METHODS: Final = Feature(
    "the calls of a model whose methods were replaced on the object",
    [
        Route([Seam("agents.run_internal.run_loop:get_model", _wrap_get_model)]),
        Route([Seam("agents.run:AgentRunner._get_model", _wrap_get_model)]),
    ],
)

TIMEOUTS: Final = Feature(
    "the failure of a model call that times out, which is recorded as cancelled",
    [Route([_TIMEOUT])],
    only_if="agents:ModelTimeoutError",
)
