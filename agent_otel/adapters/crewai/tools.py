"""A request for a tool is a `ToolCall`, whether it was made by function calling or in text.

The executors' methods are wrapped, because only they see a call's id, the calls that reach no tool,
and those that the cache answers. They are private, so `tool_classes` is the fallback.
"""

from __future__ import annotations

import inspect
from typing import Any, Final

from ...kit import (
    Adapter,
    Call,
    Feature,
    InvalidArguments,
    Route,
    Seam,
    ToolCall,
    UnknownTool,
    during,
)
from . import tool_classes
from .run import (
    EXECUTOR,
    LEGACY_EXECUTOR,
    LEGACY_EXECUTORS,
    CrewRun,
    Method,
    call_here,
    contain,
    if_legacy,
)
from .tool_results import PLAN_RESULT, NativeResults, PlanResults, Refused, TextResults

_USAGE: Final = "crewai.tools.tool_usage:ToolUsage"
_PARSE: Final = Seam("crewai.utilities.agent_utils:extract_tool_call_info", is_undocumented=True)
_SANITISE: Final = Seam("crewai.utilities.string_utils:sanitize_tool_name", is_undocumented=True)
_TEXT_RESULT: Final = Seam("crewai.tools.tool_types:ToolResult", is_undocumented=True)
_NO_SUCH_ACTION: Final = "these are the only available Actions"


def feature(adapter: Adapter[CrewRun]) -> Feature:
    def seam(path: str, translate: Method, *parameters: str) -> Seam:
        return Seam(path, adapter.intercept(ToolCall, translate), parameters, is_undocumented=True)

    native = "execute_single_native_tool_call"
    executors = [
        seam(f"{EXECUTOR}._{native}", _in_loop, "tool_call"),
        seam(f"crewai.agents.step_executor:{native}", _in_plan, "tool_call", "original_tools"),
        seam(f"{_USAGE}.use", _in_text, "calling", "tool_string"),
        seam(f"{_USAGE}.ause", _in_text, "calling", "tool_string"),
        *if_legacy(
            seam(f"{LEGACY_EXECUTOR}._{native}", _in_legacy, "call_id", "func_name", "func_args")
        ),
        Seam(f"{_USAGE}.parse_tool_calling", during(CrewRun, _parsing), is_undocumented=True),
        *(_PARSE, _SANITISE, PLAN_RESULT),
    ]
    return Feature("tool calls", [Route(executors), tool_classes.route(adapter)], sees=(ToolCall,))


def refusals() -> Feature:
    """A plan's step and the legacy executor would fail on `Refused`, rather than tell the model."""

    def seam(module: str, prefix: str = "") -> Seam:
        path = f"{module}:{prefix}execute_tool_and_check_finality"
        return Seam(path, _returning_refusals, is_undocumented=True)

    legacy = if_legacy(seam(LEGACY_EXECUTORS), seam(LEGACY_EXECUTORS, "a"))
    route = Route([seam("crewai.agents.step_executor"), *legacy, _TEXT_RESULT])
    return Feature("going on after a `result_as_answer` tool is refused", [route])


def _returning_refusals(execute: Method) -> Method:
    def function(*args: Any, **options: Any) -> Any:
        try:
            return execute(*args, **options)
        except Refused as refused:
            return _TEXT_RESULT.value(str(refused), False)

    async def coroutine(*args: Any, **options: Any) -> Any:
        try:
            return await execute(*args, **options)
        except Refused as refused:
            return _TEXT_RESULT.value(str(refused), False)

    return coroutine if inspect.iscoroutinefunction(execute) else function


def _in_loop(execute: Method, executor: Any, /, tool_call: Any) -> Call | None:
    tools = executor.original_tools
    return _native(tool_call, tools, lambda asked: execute(executor, asked), NativeResults())


def _in_plan(execute: Method, /, tool_call: Any, **options: Any) -> Call | None:
    tools = options["original_tools"]
    return _native(tool_call, tools, lambda asked: execute(asked, **options), PlanResults())


def _native(tool_call: Any, tools: Any, execute: Method, form: NativeResults) -> Call | None:
    if (active := CrewRun.current()) is None or (asked := _PARSE.value(tool_call)) is None:
        return None
    call_id, name, args = asked
    call = _new_call(active, ToolCall(name, args, call_id), tools)
    given = call.args

    def send(call: ToolCall) -> Any:
        rewritten = {"id": call_id, "function": {"name": name, "arguments": call.args}}
        return execute(tool_call if call.args is given else rewritten)

    return Call(active, call, send, form)


def _in_legacy(execute: Method, executor: Any, /, func_args: Any, **options: Any) -> Call | None:
    if (active := CrewRun.current()) is None:
        return None
    call = ToolCall(options["func_name"], func_args, options["call_id"])
    given = call.args

    def send(call: ToolCall) -> Any:
        args = func_args if call.args is given else call.args
        return execute(executor, func_args=args, **options)

    return Call(active, _new_call(active, call, executor.original_tools), send, NativeResults())


def _in_text(use: Method, usage: Any, /, calling: Any, tool_string: str) -> Call | None:
    active, outer = CrewRun.current(), call_here(ToolCall)
    if active is None or (outer and usage in outer.state):  # It calls itself to try again.
        return None
    call = ToolCall(_SANITISE.value(calling.tool_name), calling.arguments)
    call.state[usage] = True

    def send(call: ToolCall) -> Any:
        return use(usage, calling.model_copy(update={"arguments": call.args}), tool_string)

    return Call(active, _new_call(active, call, usage.tools), send, TextResults(usage.agent))


def _parsing(active: CrewRun, parse: Method, usage: Any, /, *args: Any, **options: Any) -> Any:
    """A request in text that names no tool, or cannot be read, never reaches `use`."""
    calling = parse(usage, *args, **options)
    with contain:
        if isinstance(calling, Exception):
            kind = UnknownTool if _NO_SUCH_ACTION in str(calling) else InvalidArguments
            call = ToolCall(usage.action.tool or "unknown", usage.action.tool_input)
            active.report(call, kind(str(calling)))
        elif _find(name := _SANITISE.value(calling.tool_name), usage.tools) is None:
            active.report(ToolCall(name, calling.arguments), UnknownTool(name))
    return calling


def _new_call(active: CrewRun, call: ToolCall, tools: Any) -> ToolCall:
    with contain:
        tool_classes.identify(call, _find(call.name, tools))
    return active.cancel_with_run(call)


def _find(name: str, tools: Any) -> Any:
    return next((tool for tool in tools or () if _SANITISE.value(tool.name) == name), None)
