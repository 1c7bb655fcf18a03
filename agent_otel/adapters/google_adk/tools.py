"""Running a tool is a `ToolCall`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.tools.set_model_response_tool import SetModelResponseTool

from ...core import outcomes
from ...core.errors import Reject, Signal
from ...core.lifecycle import report
from ...core.operations import ToolCall
from ..base import UnknownTool, refusal
from ..patching import Seam
from .loop import AdkLoop, contain, waits_for_person


def seams() -> list[Seam]:
    path = "google.adk.flows.llm_flows.tools._caller:_execute_single_prepared_call"
    return [Seam(path, _wrap_call, ("invocation_context", "prepared_call", "tool_runner"))]


def _wrap_call(execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def watched(ctx: Any, prepared: Any, *args: Any, tool_runner: Any, **options: Any) -> Any:
        is_structured_answer = isinstance(prepared.tool, SetModelResponseTool)
        if is_structured_answer or (loop := AdkLoop.here()) is None:
            return await execute(ctx, prepared, *args, tool_runner=tool_runner, **options)
        was_reached = False

        async def run_tool() -> Any:
            nonlocal was_reached
            was_reached = True
            return await _run(loop, prepared, tool_runner)

        event = await execute(ctx, prepared, *args, tool_runner=run_tool, **options)
        if not was_reached:
            _report_unreached(loop, prepared, event)
        return event

    return watched


async def _run(loop: AdkLoop, prepared: Any, run_tool: Callable[[], Awaitable[Any]]) -> Any:
    async def body(call: ToolCall) -> Any:
        prepared.function_args.clear()
        prepared.function_args.update(call.args)
        call.output = await run_tool()
        _judge(call, prepared)

    call = _new_call(loop, prepared)
    try:
        return await call.acall(body)
    except Signal as signal:
        if call.outcome not in (outcomes.REJECTED, outcomes.STOPPED):
            raise
        return {"error": refusal(signal)}  # A Stop sticks, and ends the run at the next step.


def _new_call(loop: AdkLoop, prepared: Any) -> ToolCall:
    tool = prepared.tool
    call = ToolCall(tool.name, prepared.function_args, prepared.function_call.id)
    call.instance, call.function = tool, getattr(tool, "func", None)
    return loop.adopt(call)


@contain
def _judge(call: ToolCall, prepared: Any) -> None:
    """ADK reports pauses, refusals and bad arguments alike as a result with an `error`."""
    result, tool_context = call.output, prepared.tool_context
    if waits_for_person(tool_context.actions) or (prepared.tool.is_long_running and not result):
        call.outcome = outcomes.PAUSED
    elif tool_context.tool_confirmation and not tool_context.tool_confirmation.confirmed:
        call.reject(by="human")
    elif isinstance(result, dict) and (result.get("error") or result.get("status") == "error"):
        call.fail(call.text)


@contain
def _report_unreached(loop: AdkLoop, prepared: Any, event: Any) -> None:
    """There is no such tool, a person must approve it, or one of the agent's callbacks answered."""
    call = _new_call(loop, prepared)
    call.output = None if event is None else event.get_function_responses()[0].response
    _judge(call, prepared)
    if call.outcome != outcomes.ERROR:
        report(call, None)
    elif prepared.tool_lookup_error is not None:
        report(call, UnknownTool())
    else:
        report(call, Reject(call.text, by="before_tool_callback"))
