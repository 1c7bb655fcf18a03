"""Running a tool is a `ToolCall`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.tools.set_model_response_tool import SetModelResponseTool

from ...core import outcomes
from ...core.errors import Reject, Signal
from ...core.interceptors import warn_of_missed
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
        use = _Use(loop, prepared, tool_runner)
        event = await execute(ctx, prepared, *args, tool_runner=use.run, **options)
        if use.crash is not None:
            raise use.crash
        if not use.was_reached:
            _report_unreached(loop, prepared, event)
        return event

    return watched


class _Use:
    def __init__(self, loop: AdkLoop, prepared: Any, run_tool: Callable[[], Any]) -> None:
        self._loop, self._prepared, self._run_tool = loop, prepared, run_tool
        self._own_errors: list[Exception] = []
        self.was_reached = False
        # A guard's. It is kept from `on_tool_error_callback`, which would let the run go on.
        self.crash: Exception | None = None

    async def run(self) -> Any:
        self.was_reached = True
        call = _new_call(self._loop, self._prepared)
        try:
            return await call.acall(self._body)
        except Signal as signal:
            if call.outcome not in (outcomes.REJECTED, outcomes.STOPPED):
                raise
            return {"error": refusal(signal)}  # A Stop sticks, and ends the run at the next step.
        except Exception as error:
            if call.outcome != outcomes.ERROR or any(error is own for own in self._own_errors):
                raise
            self.crash = error
            return {"error": "This tool call was interrupted."}

    async def _body(self, call: ToolCall) -> None:
        self._prepared.function_args.clear()
        self._prepared.function_args.update(call.args)
        try:
            call.output = await self._run_tool()
        except Exception as error:
            self._own_errors.append(error)
            raise
        _judge(call, self._prepared)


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
        if call.outcome == outcomes.OK:
            warn_of_missed(call, "a callback answered in the tool's place")
    elif prepared.tool_lookup_error is not None:
        report(call, UnknownTool())
    else:
        report(call, Reject(call.text, by="before_tool_callback"))
