"""Calls of function tools, which include MCP tools and agents used as tools."""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, Final
from weakref import WeakValueDictionary

import agents
import wrapt

from ...kit import (
    Feature,
    Format,
    Patches,
    Reading,
    Reject,
    Route,
    Seam,
    ToolCall,
    entered,
    field,
    peek,
)
from ...kit.patching import attach_lock
from ...kit.tool_names import ORIGINAL
from .handoffs import AgentRun, HandoffChain, active_run, admitted_run

_EXECUTION: Final = "agents.run_internal.tool_execution"
_PARAMETERS: Final = ("function_tool", "context", "arguments")
_MCP_FAILURE: Final = "agent_otel.mcp_failure"  # A key in the state of an MCP tool's call.
_RESULT: Final = Seam(
    "agents.tool:_FunctionToolInvocationResult", None, ("is_sdk_generated_error",)
)

# The tools whose `on_invoke_tool` is an `_Invoker`, by `id`, since they are not hashable.
_wrapped_tools: Final[WeakValueDictionary[int, Any]] = WeakValueDictionary()


def running_call() -> ToolCall | None:
    """The tool call of the current agent whose body this is."""
    op, active = entered(), active_run()
    return op if type(op) is ToolCall and active is not None and op.run is active.run else None


class _Outputs(Format[Any]):
    """One call of a function tool, whose result is its output."""

    def __init__(self, tool: Any, context: Any, arguments: str) -> None:
        self._tool, self._context, self._arguments = tool, context, arguments
        self._began = 0.0

    async def call(self, active: AgentRun, invoke: Callable[[str], Awaitable[Any]]) -> Any:
        tool, context = self._tool, self._context
        call = ToolCall(tool.name, self._arguments, getattr(context, "tool_call_id", None))
        call.instance, call.function = tool, getattr(tool, "__wrapped__", None)
        asked = call.args

        def send(call: ToolCall) -> Awaitable[Any]:
            self._began = monotonic()
            return invoke(self._arguments if call.args is asked else self._rewrite(call.args))

        return await active.call(call, send, self)

    def _rewrite(self, args: Any) -> str:
        context = self._context
        context.tool_arguments = arguments = json.dumps(args)
        # Some releases parse early, for an approval, and fail a call whose arguments then differ.
        parses_early = hasattr(self._tool.on_invoke_tool, "prepare_arguments")
        if parses_early and peek(context, "_function_tool_arguments", "a rewrite of a call"):
            context._function_tool_arguments = None  # noqa: SLF001
        return arguments

    def read(self, op: ToolCall, result: Any) -> Reading:
        return Reading(result, op.state.pop(_MCP_FAILURE, None) or self._timeout(result))

    def _timeout(self, output: Any) -> Exception | None:
        """The SDK answers the model with the timeout's text, or with what the user makes of it."""
        if (seconds := getattr(self._tool, "timeout_seconds", None)) is None:
            return None
        error: Exception = agents.ToolTimeoutError(self._tool.name, seconds)
        if self._tool.timeout_error_function is None:
            return error if isinstance(output, str) and output == str(error) else None
        return error if monotonic() - self._began >= seconds else None


class _Results(_Outputs):
    """For releases that mark error text, so that it need not fit the tool's output schema."""

    def read(self, op: ToolCall, result: Any) -> Reading:
        return super().read(op, result.output)

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        return _RESULT.value(output)

    def write_error(self, op: ToolCall, text: str) -> Any:
        return _RESULT.value(text, is_sdk_generated_error=True)


def _wrap_invoke(form: type[_Outputs], original: Any) -> Any:
    async def invoke(*, function_tool: Any, context: Any, arguments: str, **more: Any) -> Any:
        def run(given: str) -> Any:
            return original(function_tool=function_tool, context=context, arguments=given, **more)

        if (active := await admitted_run()) is None:
            return await run(arguments)
        return await form(function_tool, context, arguments).call(active, run)

    return invoke


# Through public names


def expect_call(chain: HandoffChain, tool: Any) -> None:
    """The loop is about to run `tool`. Fails closed if that call would not be seen."""
    if (active := chain.active) is None:
        return
    if isinstance(tool, agents.FunctionTool):
        if _ON_EACH_TOOL.is_chosen:
            _wrap_tool(chain.adapter.patches, tool)
    elif (call := running_call()) is None or call.instance is not tool:
        unseen = ToolCall(tool.name)
        del unseen.args  # They are unknown, so a predicate that reads them must count as selecting.
        active.refuse_unseen(f"the tool {tool.name!r}", unseen)


def _wrap_tool(patches: Patches, tool: Any) -> None:
    """In place, because the SDK and the user's hooks compare tools by identity."""
    with attach_lock:
        invoker = tool.on_invoke_tool
        if type(invoker) is _Invoker:
            if invoker.belongs_to(tool):
                return
            invoker = invoker.__wrapped__  # `tool` is a copy of another.
        if patches.is_active:
            tool.on_invoke_tool = _Invoker(invoker, tool)
            _wrapped_tools[id(tool)] = tool


def _unwrap_tools() -> None:
    for tool in list(_wrapped_tools.values()):
        if type(tool.on_invoke_tool) is _Invoker:
            tool.on_invoke_tool = tool.on_invoke_tool.__wrapped__
    _wrapped_tools.clear()


class _Invoker(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy, because the SDK inspects a tool's `on_invoke_tool`."""

    def __init__(self, invoker: Any, tool: Any) -> None:
        super().__init__(invoker)
        self._self_tool = tool

    def belongs_to(self, tool: Any) -> bool:
        return self._self_tool is tool

    def __call__(self, context: Any, arguments: str) -> Any:
        run = partial(self.__wrapped__, context)
        if (active := active_run()) is None or running_call() is not None:
            return run(arguments)
        return _Outputs(self._self_tool, context, arguments).call(active, run)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return next, (iter([self.__wrapped__]),)


# Failures that the SDK turns into text for the model


def _wrap_set_error(original: Any) -> Any:
    """The SDK marks its span while it handles a tool's exception, also with its tracing off."""

    def set_error(span: Any, error: Any) -> None:
        raised, call = sys.exception(), running_call()
        if raised and call and str(field(error, "message")).startswith("Error running tool"):
            call.fail(raised)
        original(span, error)

    return set_error


def _wrap_invoke_mcp_tool(original: Any) -> Any:
    async def invoke_mcp_tool(server: Any, *args: Any, **kwargs: Any) -> Any:
        if (active := active_run()) is not None and (call := running_call()) is not None:
            active.chain.adapter.patches.patch_class_of(server, "call_tool", _wrap_call_tool)
            call.state[_MCP_FAILURE] = None
            if call.function is None:  # A function of the user's is a tool in its own right.
                call.state[ORIGINAL] = field(args[0] if args else kwargs.get("tool"), "name")
        return await original(server, *args, **kwargs)

    return invoke_mcp_tool


def _wrap_call_tool(original: Any) -> Any:
    async def call_tool(*args: Any, **kwargs: Any) -> Any:
        result = await original(*args, **kwargs)
        if (call := running_call()) is not None and _MCP_FAILURE in call.state:
            texts = (field(part, "text") for part in field(result, "content") or ())
            text = next(filter(None, texts), "the MCP server reported an error")
            call.state[_MCP_FAILURE] = text if field(result, "is_error", "isError") else None
        return result

    return call_tool


# Calls that the SDK's guardrails or a person refuse, which never get as far as their tool


def _wrap_guardrail(original: Any) -> Any:
    async def run(guardrail: Any, data: Any) -> Any:
        verdict = await original(guardrail, data)
        if (active := active_run()) is not None:
            with active.contain:
                if verdict.behavior["type"] == "reject_content":
                    asked = data.context
                    call = ToolCall(asked.tool_name, asked.tool_arguments, asked.tool_call_id)
                    active.report(call, Reject(verdict.behavior["message"], by="guardrail"))
        return verdict

    return run


def _wrap_refusal(original: Any) -> Any:
    async def resolve(**options: Any) -> Any:
        message = await original(**options)
        if (active := await admitted_run()) is not None:
            with active.contain:
                _report_refusal(active, message, options)
        return message

    return resolve


def _report_refusal(active: AgentRun, message: str, options: dict[str, Any]) -> None:
    if (call_id := options["call_id"]) in active.chain.refused_call_ids:
        return
    active.chain.refused_call_ids.add(call_id)
    if (call := running_call()) is not None and call.call_id == call_id:
        call.reject(message, by="human")
    else:
        args = field(options.get("tool_call"), "arguments")
        active.report(ToolCall(options["tool_name"], args, call_id), Reject(message, by="human"))


def _invoke_seam(name: str, form: type[_Outputs]) -> Seam:
    return Seam(f"{_EXECUTION}:{name}", partial(_wrap_invoke, form), _PARAMETERS)


_ON_EACH_TOOL: Final = Route(
    [Seam("agents:FunctionTool", parameters=("on_invoke_tool",))],
    install=lambda patches: patches.on_undo(_unwrap_tools),
)

FEATURES: Final = (
    Feature(
        "function tools",
        [
            # These two are outside the tool's timeout, so waiting for a guard does not use it up.
            Route([_invoke_seam("_invoke_function_tool_with_metadata", _Results), _RESULT]),
            Route([_invoke_seam("invoke_function_tool", _Outputs)]),
            _ON_EACH_TOOL,
        ],
        sees=(ToolCall,),
    ),
    Feature(
        "the exceptions of tools",
        [
            Route(
                [
                    Seam(f"agents.tracing.spans:{kind}.set_error", _wrap_set_error, ("error",))
                    for kind in ("SpanImpl", "NoOpSpan")
                ]
            )
        ],
    ),
    Feature(
        "the failures that MCP servers report",
        [Route([Seam("agents.mcp:MCPUtil.invoke_mcp_tool", _wrap_invoke_mcp_tool, ("server",))])],
    ),
    Feature(
        "the rejections of tool guardrails",
        [Route([Seam("agents:ToolInputGuardrail.run", _wrap_guardrail, ("data",))])],
    ),
    Feature(
        "the tool calls that a person refuses",
        [
            Route(
                [
                    Seam(
                        f"agents.run_internal.{module}:resolve_approval_rejection_message",
                        _wrap_refusal,
                        ("tool_name", "call_id"),
                    )
                    for module in ("tool_execution", "tool_actions", "turn_resolution")
                ]
            )
        ],
        only_if="agents:RunState",
    ),
)
