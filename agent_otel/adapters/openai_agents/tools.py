"""Tool calls: function tools, MCP's included, and the shell, patch, custom and computer tools."""

from __future__ import annotations

import json
from functools import partial
from time import monotonic
from typing import Any, Final

from agents import ToolApprovalItem, ToolTimeoutError
from agents.run_internal.items import apply_patch_rejection_item, shell_rejection_item
from agents.tool import _FunctionToolInvocationResult

from ...core import internal
from ...core.internal import Reject, ToolCall, as_arguments, field, outcomes, phases
from ..base import Adapter, refusal
from ..endings import acall_seeing_failures
from ..patching import Seam
from ..private import peek
from .journey import Journey, current_journey

_LOOP: Final = "agents.run_internal"
_BUILT_IN_OBSTACLES: Final = dict.fromkeys(
    ("args", "output", "after", "around"), "the SDK runs and records its built-in tools in one go"
)

# For each built-in tool: where its plan keeps it, and how to answer a refusal, if there is a way.
_BUILT_INS: Final = {
    "ShellAction": ("shell_tool", shell_rejection_item),
    "ApplyPatchAction": ("apply_patch_tool", apply_patch_rejection_item),
    "CustomToolAction": (
        "custom_tool",
        partial(apply_patch_rejection_item, output_type="custom_tool_call_output"),
    ),
    "LocalShellAction": ("local_shell_tool", None),
    "ComputerAction": ("computer_tool", None),
}


def seams(adapter: Adapter) -> list[Seam]:
    return [
        Seam(
            f"{_LOOP}.tool_execution:_invoke_function_tool_with_metadata",
            _wrap_function_tool,
            ("function_tool", "context", "arguments"),
        ),
        *(
            Seam(f"{_LOOP}.tool_actions:{name}.execute", partial(_wrap_built_in, *how), ("agent",))
            for name, how in _BUILT_INS.items()
        ),
        # The SDK turns failures into text for the model. These three see them first.
        Seam(
            "agents.tool:maybe_invoke_function_tool_failure_error_function",
            _wrap_failure_handler,
            ("function_tool", "error"),
        ),
        Seam(f"{_LOOP}.tool_actions:log_tool_action_error", _wrap_failure_log, ("exc",)),
        Seam(
            "agents.mcp.util:MCPUtil._extract_custom_data",
            _wrap_mcp_result,
            ("result", "tool_output"),
        ),
        # A call that the SDK's guardrails or a person refuse never gets as far as its tool.
        Seam(
            f"{_LOOP}.tool_execution:_execute_tool_input_guardrails",
            partial(_wrap_guardrails, adapter),
            ("tool_context",),
        ),
        *(
            Seam(
                f"{_LOOP}.{module}:resolve_approval_rejection_message",
                partial(_wrap_refusal, adapter),
                ("tool_name", "call_id", "tool_call"),
            )
            for module in ("tool_execution", "tool_actions", "turn_resolution")
        ),
    ]


def _watched() -> Journey | None:
    journey = current_journey.get()
    return journey if journey is not None and journey.runs else None


def _running() -> ToolCall | None:
    op = internal.entered()
    return op if type(op) is ToolCall else None


def _wrap_function_tool(original: Any) -> Any:
    async def invoke(*, function_tool: Any, context: Any, arguments: str, **more: Any) -> Any:
        run = partial(original, function_tool=function_tool, context=context, **more)
        if (journey := _watched()) is None:
            return await run(arguments=arguments)
        call = journey.child(ToolCall(function_tool.name, arguments, context.tool_call_id))
        call.instance, asked = function_tool, call.args
        call.function = getattr(function_tool, "__wrapped__", None)
        result: Any = None

        async def body(call: ToolCall) -> Any:
            nonlocal result
            given = arguments
            if call.args is not asked:
                given = context.tool_arguments = json.dumps(call.args)
                # Parsed early, for an approval. If they stay, the SDK fails the call as a mismatch.
                if peek(context, "_function_tool_arguments", "a rewrite of an approved call"):
                    context._function_tool_arguments = None
            began = monotonic()
            result = await run(arguments=given)
            if call.error is None and _timed_out(function_tool, result, began):
                call.fail(ToolTimeoutError(function_tool.name, function_tool.timeout_seconds))
            return result.output

        try:
            output = await acall_seeing_failures(call, body)
        except Reject as veto:
            if call.outcome != outcomes.REJECTED:
                raise
            return _FunctionToolInvocationResult(refusal(veto), is_sdk_generated_error=True)
        is_own = result is not None and output is result.output
        return result if is_own else _FunctionToolInvocationResult(output)

    return invoke


def _timed_out(tool: Any, result: Any, began: float) -> bool:
    if tool.timeout_seconds is None:
        return False
    if tool.timeout_error_function is None:
        return bool(result.is_sdk_generated_error)
    return bool(monotonic() - began >= tool.timeout_seconds)


def _wrap_built_in(tool_field: str, rejection_item: Any, original: Any) -> Any:
    async def execute(**options: Any) -> Any:
        if (journey := _watched()) is None:
            return await original(**options)
        plan = options.get("call") or options["action"]
        tool, request = getattr(plan, tool_field), plan.tool_call
        args = field(request, "action", "actions", "operation", "operations", "input")
        args = args.model_dump() if hasattr(args, "model_dump") else args
        call = journey.child(ToolCall(tool.name, args, field(request, "call_id", "id")))
        call.instance, call._limits = tool, _BUILT_IN_OBSTACLES
        try:
            async with call:
                item = await original(**options)
                call.output = field(item, "output")
                if isinstance(item, ToolApprovalItem):
                    call.outcome = outcomes.PAUSED
                elif call.outcome is None and field(item.raw_item, "status") == "failed":
                    call.fail(call.text)
        except Reject as veto:
            if rejection_item is None:
                raise
            return rejection_item(
                options["agent"], call.call_id, tool_call=request, rejection_message=refusal(veto)
            )
        return item

    return execute


def _wrap_failure_handler(original: Any) -> Any:
    async def handle(**options: Any) -> Any:
        if (call := _running()) is not None and call.instance is options["function_tool"]:
            call.fail(options["error"])
        return await original(**options)

    return handle


def _wrap_failure_log(original: Any) -> Any:
    def log(message: str, exc: BaseException, *args: Any, **kwargs: Any) -> Any:
        if (call := _running()) is not None and _watched() is not None:
            call.fail(exc)
        return original(message, exc, *args, **kwargs)

    return log


def _wrap_mcp_result(original: Any) -> Any:
    async def extract(**options: Any) -> Any:
        failed = field(options["result"], "is_error", "isError")
        if failed and (call := _running()) is not None and _watched() is not None:
            call.fail(field(options["tool_output"], "text") or "the MCP server reported an error")
        return await original(**options)

    return extract


def _wrap_guardrails(adapter: Adapter, original: Any) -> Any:
    async def check(**options: Any) -> Any:
        message = await original(**options)
        if message is not None and (journey := _watched()) is not None:
            with adapter.contain:
                asked = options["tool_context"]
                call = ToolCall(asked.tool_name, asked.tool_arguments, asked.tool_call_id)
                phases.report(journey.child(call), Reject(message, by="guardrail"))
        return message

    return check


def _wrap_refusal(adapter: Adapter, original: Any) -> Any:
    async def resolve(**options: Any) -> Any:
        message = await original(**options)
        with adapter.contain:
            journey, call_id = _watched(), options["call_id"]
            if journey is not None and call_id not in journey.refused:
                journey.refused.add(call_id)
                if (call := _running()) is not None and call.call_id == call_id:
                    call.reject(message, by="human")
                else:
                    args = as_arguments(field(options.get("tool_call"), "arguments"))
                    call = journey.child(ToolCall(options["tool_name"], args, call_id))
                    phases.report(call, Reject(message, by="human"))
        return message

    return resolve
