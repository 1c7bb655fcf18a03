"""Running a tool is a `ToolCall`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final

from google.adk.tools import AgentTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool

from ...core import internal
from ...core.internal import Reject, Signal, ToolCall, outcomes, phases
from ..base import UnknownTool, refusal
from ..endings import acall_seeing_failures
from ..patching import Seam
from .loop import AdkLoop, contain, waits_for_person

_FAILED: Final = ("error", "ERROR")
_RAISED: Final = "adk.raised"  # In a call's state.


def seams() -> list[Seam]:
    path = "google.adk.flows.llm_flows.tools._caller:_execute_single_prepared_call"
    authenticated = "google.adk.tools.base_authenticated_tool:BaseAuthenticatedTool"
    return [
        Seam(path, _wrap_call, ("invocation_context", "prepared_call", "tool_runner")),
        # Google's tools, MCP tools and single-turn agents call these, and return what they raise.
        Seam("google.adk.tools:FunctionTool.run_async", _noting_raised),
        Seam(f"{authenticated}.run_async", _noting_raised),
        Seam("google.adk.tools:ToolContext.run_node", _noting_raised),
    ]


def _noting_raised(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def noting(owner: Any, *args: Any, **options: Any) -> Any:
        try:
            return await method(owner, *args, **options)
        except Exception as error:
            call = internal.current()
            tool = call.instance if isinstance(call, ToolCall) else None
            if call is not None and (tool is owner or isinstance(tool, AgentTool)):
                call.state[_RAISED] = error
            raise

    return noting


def _wrap_call(execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def watched(ctx: Any, prepared: Any, *args: Any, tool_runner: Any, **options: Any) -> Any:
        is_structured_answer = isinstance(prepared.tool, SetModelResponseTool)
        if is_structured_answer or (loop := AdkLoop.here()) is None:
            return await execute(ctx, prepared, *args, tool_runner=tool_runner, **options)
        use = _Use(loop, prepared, tool_runner)
        event = await execute(ctx, prepared, *args, tool_runner=use.run, **options)
        if use.crash is not None:
            raise use.crash
        if not use.was_reached and not _report_unreached(loop, prepared, event):
            await _judge_answer(_new_call(loop, prepared), event)
        return event

    return watched


class _Use:
    def __init__(self, loop: AdkLoop, prepared: Any, run_tool: Callable[[], Any]) -> None:
        self._loop, self._prepared, self._run_tool = loop, prepared, run_tool
        self._own_errors: list[Exception] = []
        self._denial: object = None  # By a person.
        self._result: Any = None
        self.was_reached = False
        # A guard's. It is kept from `on_tool_error_callback`, which would let the run go on.
        self.crash: Exception | None = None

    async def run(self) -> Any:
        self.was_reached = True
        call = _new_call(self._loop, self._prepared)
        try:
            return await acall_seeing_failures(call, self._body)
        except Signal as signal:
            if signal is self._denial:
                return self._result
            if call.outcome not in (outcomes.REJECTED, outcomes.STOPPED):
                raise
            return {"error": refusal(signal)}  # A Stop sticks, and ends the run at the next step.
        except Exception as error:
            if call.outcome != outcomes.ERROR or any(error is own for own in self._own_errors):
                raise
            self.crash = error
            return {"error": "This tool call was interrupted."}

    async def _body(self, call: ToolCall) -> Any:
        self._prepared.function_args.clear()
        self._prepared.function_args.update(call.args)
        try:
            call.output = self._result = await self._run_tool()
        except Exception as error:
            self._own_errors.append(error)
            raise
        finally:
            raised = call.state.pop(_RAISED, None)
        _judge(call, self._prepared)
        if call.outcome == outcomes.REJECTED:
            self._denial = call.error
        elif raised and (call.outcome == outcomes.ERROR or isinstance(call.instance, AgentTool)):
            call.fail(raised)
        return self._result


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
    elif isinstance(result, dict) and (result.get("error") or result.get("status") in _FAILED):
        call.fail(call.text)


@contain
def _report_unreached(loop: AdkLoop, prepared: Any, event: Any) -> bool:
    """There is no such tool, a person must approve it, or a callback refused. Else False."""
    call = _new_call(loop, prepared)
    call.output = None if event is None else event.get_function_responses()[0].response
    _judge(call, prepared)
    if call.outcome is None and event is not None:
        return False
    if call.outcome != outcomes.ERROR:
        phases.report(call, None)
    elif prepared.tool_lookup_error is not None:
        phases.report(call, UnknownTool())
    else:
        phases.report(call, Reject(call.text, by="before_tool_callback"))
    return True


async def _judge_answer(call: ToolCall, event: Any) -> None:
    """A callback has answered in the tool's place. Guards decide what the model is told."""
    answer = event.get_function_responses()[0]
    call._limits = {"args": "a callback has already answered in the tool's place"}

    def body(call: ToolCall) -> Any:
        call._executed = False  # No tool has run, so there is no duration to record.
        return answer.response

    try:
        output = await call.acall(body)
    except Signal as signal:
        output = {"error": refusal(signal)}
    if output is not answer.response:
        answer.response = output if isinstance(output, dict) else {"result": output}
        answer.parts = None
