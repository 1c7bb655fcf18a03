"""The public route to tool calls: the methods that run a tool, on the tools' own classes."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final

from crewai.tools import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool

from ...kit import (
    Adapter,
    Call,
    HookError,
    Reading,
    Route,
    Seam,
    ToolCall,
    during,
    field,
    refuse_unseen,
)
from ...kit.tool_names import ORIGINAL
from .events import as_error
from .run import CrewRun, Method, call_here, contain, optional
from .tool_results import Results, failure_in

_STRUCTURED: Final = "crewai.tools.structured_tool:CrewStructuredTool"
_RUN: Final = Seam("crewai.tools:BaseTool.run")
_FAILURES: Final = optional("crewai.tools:ToolFailure") or ()
_BLOCKED: Final = "Tool execution blocked by hook"


@dataclass
class _Request:
    name: str  # As the model knows it, which is not always the tool's `name`.
    has_run: bool = False


_request: Final[ContextVar[_Request | None]] = ContextVar("crewai_tool_request", default=None)


def route(adapter: Adapter[CrewRun]) -> Route:
    invoke = adapter.intercept(ToolCall, _invoke)
    seams = [
        _RUN,
        Seam(f"{_STRUCTURED}.invoke", invoke, ("input",)),
        Seam(f"{_STRUCTURED}.ainvoke", invoke, ("input",)),
        # A registered hook could be cleared, or skipped when an earlier one raises.
        Seam("crewai.hooks:ToolCallHookContext.__init__", during(CrewRun, _following_request)),
    ]
    return Route(seams, loses="tool calls' ids, and requests that cannot be read or are cached")


def wrap_tool_classes(adapter: Adapter[CrewRun]) -> None:
    if any(_RUN in route.seams for route in adapter.choice.routes):
        adapter.patches.patch_subclasses(BaseTool, "run", adapter.intercept(ToolCall, _run))


def identify(call: ToolCall, tool: Any) -> None:
    if isinstance(tool, CrewStructuredTool):  # It calls a method of the user's tool.
        tool = getattr(tool.func, "__self__", tool)
    # `_run` is what a subclass of `BaseTool` defines.
    call.instance, call.function = tool, field(tool, "func", "_run")
    if original := hasattr(type(tool), "original_tool_name") and tool.original_tool_name:
        call.state[ORIGINAL] = original


class _ToolResults(Results):
    def read(self, op: ToolCall, result: Any) -> Reading:
        is_failure = isinstance(result, _FAILURES)
        return Reading(result, as_error(result)) if is_failure else super().read(op, result)


def _run(run: Method, tool: Any, /, *args: Any, **named: Any) -> Call | None:
    return _new_call(tool, named, lambda call: run(tool, *args, **call.args))


def _invoke(invoke: Method, tool: Any, /, input: Any, *args: Any, **options: Any) -> Call | None:
    return _new_call(tool, input, lambda call: invoke(tool, call.args, *args, **options))


def _new_call(tool: Any, args: Any, send: Method) -> Call | None:
    if (active := CrewRun.current()) is None or call_here(ToolCall):
        return None
    request = _request.get() or _Request(tool.name)
    request.has_run = True
    identify(call := ToolCall(request.name, args), tool)
    return Call(active, active.cancel_with_run(call), send, _ToolResults())


def _following_request(
    active: CrewRun, initialise: Method, context: Any, /, *args: Any, **options: Any
) -> None:
    """CrewAI makes one context before each request for a tool, and one with its result."""
    initialise(context, *args, **options)
    request, result = _request.get(), context.tool_result
    _request.set(_Request(context.tool_name) if result is None else None)
    if result is None or request is None or request.has_run or str(result).startswith(_BLOCKED):
        return
    call = ToolCall(context.tool_name, context.tool_input)
    with contain:
        identify(call, context.tool)
    if (failure := failure_in(call, result)) is not None:
        active.report(call, failure)
        return
    try:
        refuse_unseen("a tool's result from CrewAI's cache", call)
    except HookError as error:
        active.defer(error)  # The run then ends before the model is shown the result.
