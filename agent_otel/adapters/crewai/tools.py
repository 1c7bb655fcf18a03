"""Running a tool is a `ToolCall`, whether it was asked for by function calling or in text."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from crewai.hooks.dispatch import HookAborted, InterceptionPoint, source_name
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.agent_utils import NativeToolCallResult, extract_tool_call_info
from crewai.utilities.string_utils import sanitize_tool_name

from ...core.internal import Reject, Signal, ToolCall, field, outcomes, phases, run_sync
from ..base import refusal
from ..patching import Seam
from .delegation import hidden_failure
from .run import CrewLoop, Halt, call_here, contain
from .human_input import asked_a_person


class _Used(NamedTuple):
    result: Any  # CrewAI's own; None if the tool did not run, or its result was refused.
    text: str | None  # What hooks want the model to be told instead.


def seams() -> list[Seam]:
    executor = "crewai.agents.agent_executor:AgentExecutor"
    return [
        Seam(f"{executor}._execute_single_native_tool_call", _wrap_in_loop, ("tool_call",)),
        Seam("crewai.agents.step_executor:execute_single_native_tool_call", _wrap_in_plan),
        Seam("crewai.tools.tool_usage:ToolUsage.use", _wrap_in_text, ("calling", "tool_string")),
        Seam("crewai.hooks.tool_hooks:dispatch", _noting_refusals, ("point", "ctx")),
    ]


def _wrap_in_loop(execute: Callable[..., Any]) -> Callable[..., Any]:
    def watched(executor: Any, tool_call: Any) -> Any:
        tools = getattr(executor, "original_tools", None)
        call, used = _use_native(tool_call, tools, lambda asked: execute(executor, asked))
        if call is None or used.text is None:
            return used.result
        blank = {"call_id": call.call_id, "func_name": call.name, "original_tool": None}
        return {**(used.result or {**blank, "from_cache": False}), "result": used.text}

    return watched


def _wrap_in_plan(execute: Callable[..., Any]) -> Callable[..., Any]:
    def watched(tool_call: Any, **options: Any) -> Any:
        tools = options.get("original_tools")
        call, used = _use_native(tool_call, tools, lambda asked: execute(asked, **options))
        if call is None or used.text is None:
            return used.result
        message = {"role": "tool", "tool_call_id": call.call_id, "name": call.name}
        return NativeToolCallResult(
            call.call_id,
            call.name,
            used.text,
            result_as_answer=bool(field(used.result, "result_as_answer")),
            tool_message={**message, "content": used.text},
        )

    return watched


def _use_native(
    tool_call: Any, tools: Any, execute: Callable[[Any], Any]
) -> tuple[ToolCall | None, _Used]:
    loop = CrewLoop.here()
    if loop is None or (asked := extract_tool_call_info(tool_call)) is None:
        return None, _Used(execute(tool_call), None)
    call_id, name, args = asked
    call = ToolCall(name, args, call_id)
    _identify(call, tools)
    given = call.args

    def send() -> Any:
        rewritten = {"id": call_id, "name": name, "arguments": call.args}
        return execute(tool_call if call.args is given else rewritten)

    return call, _use(loop, call, send)


def _wrap_in_text(use: Callable[..., Any]) -> Callable[..., Any]:
    def watched(usage: Any, calling: Any, tool_string: str) -> Any:
        loop, outer = CrewLoop.here(), call_here(ToolCall)
        if loop is None or (outer and usage in outer.state):  # It calls itself to try again.
            return use(usage, calling, tool_string)
        call = ToolCall(sanitize_tool_name(calling.tool_name), calling.arguments)
        _identify(call, usage.tools)
        call.state[usage] = True

        def send() -> Any:
            return use(usage, calling.model_copy(update={"arguments": call.args}), tool_string)

        used = _use(loop, call, send)
        if call.outcome != outcomes.OK and used.result is None and _is_an_answer(usage, call):
            usage.last_failure = ToolFailure(
                message=used.text
            )  # Or the refusal would end the task.
        loop.recorded_failure = usage.last_failure
        return used.result if used.text is None else used.text

    return watched


@contain
def _identify(call: ToolCall, tools: Any) -> None:
    tool = next((each for each in tools or () if sanitize_tool_name(each.name) == call.name), None)
    if isinstance(tool, CrewStructuredTool):  # It calls a method of the user's tool.
        tool = getattr(tool.func, "__self__", tool)
    # `_run` is what a subclass of `BaseTool` writes.
    call.instance, call.function = tool, field(tool, "func", "_run")


def _is_an_answer(usage: Any, call: ToolCall) -> bool:
    named = (tool for tool in usage.tools if sanitize_tool_name(tool.name) == call.name)
    return any(tool.result_as_answer for tool in named)


def _use(loop: CrewLoop, call: ToolCall, send: Callable[[], Any]) -> _Used:
    result = own_output = swallowed = None

    def body() -> None:
        nonlocal result, own_output, swallowed
        result = send()
        own_output = call.output = result if isinstance(result, str) else field(result, "result")
        if (failure := hidden_failure(call)) is not None:
            call.fail(failure)
        # CrewAI has turned it into a result, but an `around` hook expects the exception.
        if call.outcome == outcomes.ERROR and isinstance(call.error, Exception):
            swallowed = call.error
            raise swallowed

    try:
        output = run_sync(loop.perform(loop.adopt(call), body, False))
    except Exception as error:
        if error is swallowed:
            return _Used(result, None)
        if isinstance(error, Halt) and isinstance(signal := error.__cause__, Signal):
            return _Used(None, refusal(signal))  # A Stop sticks, and ends the run at the next step.
        raise
    if result is not None and output is own_output:
        return _Used(result, None)
    return _Used(result, output if isinstance(output, str) else json.dumps(output, default=str))


def _noting_refusals(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    """CrewAI reports a call that one of its own hooks blocked as a success."""

    def watched(point: Any, ctx: Any, *args: Any, **options: Any) -> Any:
        try:
            return dispatch(point, ctx, *args, **options)
        except HookAborted as aborted:
            if point is InterceptionPoint.PRE_TOOL_CALL:
                _record_refusal(ctx, aborted)
            raise

    return watched


@contain
def _record_refusal(ctx: Any, aborted: Any) -> None:
    by = "human" if asked_a_person(ctx) else source_name(aborted.source)
    if call := call_here(ToolCall):
        call._executed = False
        call.reject(aborted.reason, by)
    elif loop := CrewLoop.here():
        phases.report(
            loop.adopt(ToolCall(ctx.tool_name, ctx.tool_input)), Reject(aborted.reason, by)
        )
