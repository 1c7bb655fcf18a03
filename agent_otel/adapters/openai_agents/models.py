"""Model calls. Each attempt that the SDK makes is one."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, Final

import wrapt
from agents import ModelBehaviorError, OpenAIChatCompletionsModel, OpenAIResponsesModel
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai import AsyncAzureOpenAI

from ...core import internal
from ...core.internal import ModelCall, ToolCall, Usage, context, field, phases
from .. import bills, clients, private
from ..base import UnknownTool, _attaching
from ..patching import PatchingAdapter, Seam
from ..private import peek
from ..providers import provider_name
from .hosted import refuse_hosted_tools
from .journey import Turn, current_turn
from .temporal import is_stub

_PARAMETERS: Final = ("instructions", "input", "settings", "tools", "schema", "handoffs")
_TIMEOUT: Final = "agents.util._error_tracing:get_current_task_model_timeout_error"
_FAILURE_EVENTS: Final = ("error", "response.error", "response.failed", "response.incomplete")


def seams(adapter: PatchingAdapter) -> list[Seam]:
    return [Seam("agents.run_internal.run_loop:get_model", partial(_wrap_get_model, adapter))]


def _wrap_get_model(adapter: PatchingAdapter, original: Any) -> Any:
    """The SDK looks at a model's class, so each class is wrapped when met."""
    wrappers: dict[type, dict[str, Any]] = {}

    def get_model(*args: Any, **kwargs: Any) -> Any:
        model = original(*args, **kwargs)
        if (turn := current_turn.get()) is not None:
            turn.model = model
            if type(model) not in wrappers:
                wrap(type(model))
            ours = wrappers[type(model)]
            if not all(_is_bound(model, name, ours.get(name)) for name in _METHODS):
                return _Replaced(model, adapter)
        return model

    def wrap(kind: type) -> None:
        with _attaching:
            if kind not in wrappers:
                ours = wrappers[kind] = {}
                for name, wrapper in _METHODS.items():
                    if inspect.isfunction(getattr(kind, name, None)):
                        adapter.patches.patch(kind, name, partial(wrapper, adapter))
                        ours[name] = getattr(kind, name)

    return get_model


def _is_bound(model: Any, name: str, function: Any) -> bool:
    method = getattr(model, name, None)
    return inspect.ismethod(method) and method.__func__ is function and method.__self__ is model


class _Replaced(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for a model whose methods are not those of its class, and leaves it as it is."""

    def __init__(self, model: Any, adapter: PatchingAdapter) -> None:
        super().__init__(model)
        self._self_adapter = adapter

    def get_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._watch("get_response")(self.__wrapped__, *args, **kwargs)

    def stream_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._watch("stream_response")(self.__wrapped__, *args, **kwargs)

    def _watch(self, name: str) -> Any:
        def send(model: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(model, name)(*args, **kwargs)

        return _METHODS[name](self._self_adapter, send)


def _turn_of(model: Any) -> Turn | None:
    """None for a call that is not the loop's own: one through `super()`, or one in a tool."""
    turn = current_turn.get()
    if turn is not None and turn.model is model and turn.scope is internal.entered():
        return turn
    return None


class _Request:
    """The arguments of `get_response` or `stream_response`, which the SDK passes both ways."""

    __slots__ = ("_args", "_kwargs", "named")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._args, self._kwargs = args, kwargs
        self.named = dict(zip(_PARAMETERS, args, strict=False), **kwargs) if args else kwargs

    def send(self, method: Any, model: Any, input: Any) -> Any:
        if len(self._args) > 1:
            return method(model, self._args[0], input, *self._args[2:], **self._kwargs)
        return method(model, *self._args, **{**self._kwargs, "input": input})


def _wrap_whole(adapter: PatchingAdapter, original: Any) -> Any:
    async def get_response(model: Any, *args: Any, **kwargs: Any) -> Any:
        if (turn := _turn_of(model)) is None:
            return await original(model, *args, **kwargs)
        request = _Request(args, kwargs)

        async def body(call: ModelCall) -> Any:
            # The SDK's zeros stand for "unknown": the core must not read them.
            bills.tell(call, Usage())
            try:
                response = await request.send(original, model, call.messages)
            except BaseException as error:
                await _note_failure(call, error)
                raise
            with adapter.contain:
                bills.tell(call, _usage(response.usage), details=_details(response, request))
                if response.response_id:
                    call.attributes["gen_ai.response.id"] = response.response_id
            return response

        response = await (await _new_call(turn, request)).acall(body)
        with adapter.contain:
            _report_invented(turn, response.output, request)
        return response

    return get_response


def _wrap_stream(adapter: PatchingAdapter, original: Any) -> Any:
    def stream_response(model: Any, *args: Any, **kwargs: Any) -> Any:
        if (turn := _turn_of(model)) is None:
            return original(model, *args, **kwargs)
        return relay(turn, model, _Request(args, kwargs))

    async def relay(turn: Turn, model: Any, request: _Request) -> AsyncGenerator[Any, None]:
        async def body(call: ModelCall) -> AsyncGenerator[Any, None]:
            source = request.send(original, model, call.messages)
            try:
                async for event in source:
                    if getattr(event, "type", None) == "response.completed":
                        call.output = event.response
                    yield event
                    if call.attributes.get("gen_ai.response.id") == FAKE_RESPONSES_ID:
                        del call.attributes["gen_ai.response.id"]
            except BaseException as error:
                await _note_failure(call, error)
                raise
            finally:
                if hasattr(source, "aclose"):
                    await source.aclose()

        call = await _new_call(turn, request)
        call._limits = {"output": "its events have already been streamed"}
        async with aclosing(await call.acall(body)) as events:
            async for event in events:
                if getattr(event, "type", None) in _FAILURE_EVENTS:
                    # The SDK raises on reading it, and all that we would see is being closed.
                    await phases.close(call, True, event.type)
                yield event
        with adapter.contain:
            _report_invented(turn, getattr(call.output, "output", ()), request)

    return stream_response


_METHODS: Final = {"get_response": _wrap_whole, "stream_response": _wrap_stream}


async def _new_call(turn: Turn, request: _Request) -> ModelCall:
    messages = await turn.messages(request.named["input"])
    frame = context.enter(turn.step)  # The hooks of an agent that was handed to are in force there.
    try:
        refuse_hosted_tools(request.named.get("tools"))
    finally:
        context.leave(frame)
    model = turn.model
    name, provider = getattr(model, "model", None), None
    if is_stub(model):
        name = peek(model, "model_name", "the name of a workflow's model")
    if not isinstance(name, str):
        name = type(model).__name__
    elif isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel):
        is_azure = isinstance(
            peek(model, "_client", "whether a model is Azure's"), AsyncAzureOpenAI
        )
        provider = "azure.ai.openai" if is_azure else "openai"
    elif "/" in name:  # LiteLLM and any-llm
        prefix, name = name.split("/", 1)
        provider = provider_name(prefix)
    call = turn.journey.child(ModelCall(name, provider, messages))
    return clients.listen(call, turn.journey.attachment) if turn.journey.attachment else call


async def _note_failure(call: ModelCall, error: BaseException) -> None:
    if isinstance(error, ModelBehaviorError):
        spent = peek(error, "_terminal_usage", "the usage of a failed call")
        if spent is not None:
            bills.tell(call, _usage(spent))
    # The SDK enforces its timeout by cancelling, but a model that never answers has failed.
    if isinstance(error, asyncio.CancelledError):
        timeout = private.find(_TIMEOUT, "a model call that times out is recorded as cancelled")
        if timeout and (late := timeout()):
            await phases.close(call, False, late)


def _details(response: Any, request: _Request) -> dict[str, Any]:
    settings = request.named.get("settings") or request.named.get("model_settings")
    asked = field(field(settings, "extra_args"), "service_tier")
    asked = asked or field(field(settings, "extra_body"), "service_tier")
    raw = field(response, "raw_usage")
    return {"output": response.output, "usage": raw, "service_tier": bills.unconfirmed(asked)}


def _usage(usage: Any) -> Usage:
    if not (usage.input_tokens or usage.output_tokens):
        return Usage()
    sent = usage.input_tokens_details
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        sent.cached_tokens,
        getattr(sent, "cache_write_tokens", None),
        usage.output_tokens_details.reasoning_tokens,
    )


def _report_invented(turn: Turn, output: Any, request: _Request) -> None:
    asked = [item for item in output if item.type == "function_call"]
    if not asked:
        return
    tools, handoffs = request.named["tools"], request.named["handoffs"]
    known = {tool.name for tool in tools} | {handoff.tool_name for handoff in handoffs}
    for item in asked:
        # The SDK makes up the first for LiteLLM's structured output, and reroutes the second.
        if item.name not in known and not item.name.startswith(("json_tool_call", "apply_patch")):
            call = turn.journey.child(ToolCall(item.name, item.arguments, item.call_id))
            phases.report(call, UnknownTool(item.name))
