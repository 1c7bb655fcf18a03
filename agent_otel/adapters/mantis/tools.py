"""Tool calls: those that run, and those that Mantis refuses."""

from __future__ import annotations

import functools
import sys
from typing import Any, Final

import msgspec
from mantis_agent import ImageBlock, TextBlock, ToolResultBlock, ToolUseBlock

from ...kit import (
    Feature,
    Format,
    InvalidArguments,
    Reading,
    Reject,
    Route,
    Seam,
    ToolCall,
    UnknownTool,
    current,
    during,
    note_exception,
    outcomes,
)
from .run import AGENT, MantisRun

_EXECUTOR: Final = "mantis_agent.streaming.executor:StreamingToolExecutor"
_RESULTS: Final = "mantis.results"  # In a call's state.
_GUARDED: Final = "agent_otel_guarded"  # On our wrapper of a function: the tool and the function.

# How Mantis begins the result of a call that it has refused, and who decided.
_REFUSALS: Final = {
    "permission denied: denied by user": "human",
    "permission denied:": "permissions",
    "blocked by hook:": "PreToolUse",
    "Stopping:": "max_repeated_tool_calls",
}


# Through the executor, where a call has its id and a guard's time is outside the tool's timeout


async def _invoke(
    active: MantisRun, invoke: Any, executor: Any, index: int, tool: Any, use: Any
) -> None:
    async def send(call: ToolCall) -> Any:
        results: list[Any] = call.state.setdefault(_RESULTS, [])
        try:
            await invoke(executor, index, tool, ToolUseBlock(use.id, use.name, call.args))
        finally:
            del call.state[_RESULTS]
        return results[0]

    call = ToolCall(tool.name, use.input, use.id)
    call.instance, call.function = tool, tool.fn
    _RECORD.value(executor, index, await active.call(call, send, _Result(use.id)))


def _hold_result(active: MantisRun, record: Any, executor: Any, index: int, result: Any) -> None:
    """Mantis keeps a call's first result, so it is recorded only after the hooks have run."""
    call = current()
    if call is None or _RESULTS not in call.state:
        record(executor, index, result)
    else:
        call.state[_RESULTS].append(result)
        note_exception(call, sys.exception())  # Mantis records a failure in its `except` block.


class _Result(Format[Any]):
    def __init__(self, id: str) -> None:
        self._id = id

    def read(self, op: ToolCall, result: Any) -> Reading:
        failure = InvalidArguments(result.content) if result.is_error else None
        return Reading(result.content, failure)

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        return ToolResultBlock(self._id, _content(output), is_error=op.outcome == outcomes.ERROR)

    def write_error(self, op: ToolCall, text: str) -> Any:
        return ToolResultBlock(self._id, text, is_error=True)


def _content(output: Any) -> Any:
    if isinstance(output, str):
        return output
    blocks = output if isinstance(output, list) else [output]
    if blocks and all(isinstance(block, TextBlock | ImageBlock) for block in blocks):
        return list(blocks)
    return msgspec.json.encode(output, enc_hook=str).decode()


# Through `Tool.fn`, for a release with another executor


def wrap_functions(active: MantisRun) -> None:
    """The wrappers act only in runs, and stay: a list to undo would keep every tool alive."""
    for tool in active.run.instance.tools if _FUNCTIONS.is_chosen else ():
        owner, function = getattr(tool.fn, _GUARDED, (None, None))
        if getattr(tool.fn, "__wrapped__", tool) is not function:  # Not ours, or decorated since.
            owner, function = None, tool.fn
        if owner is not tool:
            wrap = during(MantisRun, functools.partial(_call_function, tool))
            tool.fn = functools.update_wrapper(wrap(function), function)
            setattr(tool.fn, _GUARDED, (tool, function))


async def _call_function(tool: Any, active: MantisRun, function: Any, /, **args: Any) -> Any:
    if isinstance(outer := current(), ToolCall) and outer.instance is tool:
        return await function(**args)
    call = ToolCall(tool.name, args)
    call.instance, call.function = tool, function
    return await active.call(call, lambda call: function(**call.args), _Returned())


class _Returned(Format[Any]):
    def write_error(self, op: ToolCall, text: str) -> Any:
        raise RuntimeError(text)  # Mantis makes an error result of it.


# Before the executor


async def _report_refusal(active: MantisRun, check: Any, agent: Any, use: Any, *more: Any) -> Any:
    checked, result = await check(agent, use, *more)
    with active.contain:
        failure: Exception | None = None
        if result is not None:
            text = str(result.content)
            by = next((by for start, by in _REFUSALS.items() if text.startswith(start)), None)
            failure = Reject(text, by) if by else InvalidArguments(text)
        elif agent.tools.resolve(use.name) is None:
            failure = UnknownTool(use.name)
        if failure is not None:
            active.report(ToolCall(checked.name, checked.input, use.id), failure)
    return checked, result


async def _wait_for_approval(active: MantisRun, ask: Any, *args: Any) -> Any:
    call = active.latest_call
    with (call if call and call.outcome is None else active.run).waiting():
        return await ask(*args)


_INVOKE: Final = Seam(f"{_EXECUTOR}._invoke", during(MantisRun, _invoke), ("idx", "tool", "block"))
_RECORD: Final = Seam(
    f"{_EXECUTOR}._record_result", during(MantisRun, _hold_result), ("idx", "result")
)
# The functions are wrapped at each model call.
_FUNCTIONS: Final = Route(
    [Seam("mantis_agent:Tool", None, ("fn",)), Seam("mantis_agent.providers.base:Provider.stream")]
)
_CHECK: Final = Seam(f"{AGENT}._preflight_call", during(MantisRun, _report_refusal), ("call",))
_ASK: Final = Seam("mantis_agent.permissions:_resolve_ask", during(MantisRun, _wait_for_approval))

FEATURES: Final = (
    Feature("tool calls", [Route([_INVOKE, _RECORD]), _FUNCTIONS], sees=(ToolCall,)),
    Feature("the tool calls that Mantis refuses", [Route([_CHECK])]),
    Feature("the time spent waiting for approval", [Route([_ASK])]),
)
