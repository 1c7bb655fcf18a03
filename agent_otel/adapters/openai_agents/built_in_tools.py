"""Calls of the shell, patch, custom and computer tools. Without a seam here, guards fail closed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final, NamedTuple

import agents

from ...kit import (
    Feature,
    Format,
    Reading,
    Route,
    Seam,
    ToolCall,
    field,
    inside,
    limit,
    outcomes,
    text_of,
)
from .handoffs import admitted_run
from .tools import running_call

_ACTIONS: Final = "agents.run_internal.tool_actions"


class _Kind(NamedTuple):
    tool_class: str
    action_class: str
    tool_field: str
    # The output item that answers a rejected call, if the provider's format allows one.
    refusal: Callable[[str], dict[str, Any]] | None = None


def _shell_refusal(text: str) -> dict[str, Any]:
    output = {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}
    return {"type": "shell_call_output", "output": [output]}


_KINDS: Final = (
    _Kind("ShellTool", "ShellAction", "shell_tool", _shell_refusal),
    _Kind(
        "ApplyPatchTool",
        "ApplyPatchAction",
        "apply_patch_tool",
        lambda text: {"type": "apply_patch_call_output", "status": "failed", "output": text},
    ),
    _Kind(
        "CustomTool",
        "CustomToolAction",
        "custom_tool",
        lambda text: {"type": "custom_tool_call_output", "output": text},
    ),
    _Kind("LocalShellTool", "LocalShellAction", "local_shell_tool"),
    _Kind("ComputerTool", "ComputerAction", "computer_tool"),
)


class _Items(Format[Any]):
    def read(self, op: ToolCall, result: Any) -> Reading:
        output = field(result, "output")
        if result.type == "tool_approval_item":
            return Reading(output, outcome=outcomes.PAUSED)
        has_failed = op.outcome is None and field(result.raw_item, "status") == "failed"
        return Reading(output, (text_of(output) or "the tool failed") if has_failed else None)


def _wrap_action(kind: _Kind, original: Any) -> Any:
    async def execute(**options: Any) -> Any:
        if (active := await admitted_run()) is None:
            return await original(**options)
        plan = options.get("call") or options["action"]
        tool, request = getattr(plan, kind.tool_field), plan.tool_call
        args = field(request, "action", "actions", "operation", "operations", "input")
        args = args.model_dump() if hasattr(args, "model_dump") else args
        call = ToolCall(tool.name, args, field(request, "call_id", "id"))
        call.instance = tool
        reason = "the SDK runs and records its built-in tools in one go"
        limit(call, reason, "args", "output", "after", "around")
        if (text := await active.start(call)) is not None:
            return _refuse(kind, options["agent"], request, call, text)
        try:
            with inside(call):
                item = await original(**options)
        except BaseException as error:
            await active.fail(call, error)
            raise
        return await active.end(call, item, _Items())

    return execute


def _refuse(kind: _Kind, agent: Any, request: Any, call: ToolCall, text: str) -> Any:
    if kind.refusal is None:
        assert isinstance(call.error, BaseException)
        raise call.error
    item = {**kind.refusal(text), "call_id": call.call_id}
    if copy_caller := getattr(agents.ItemHelpers, "copy_tool_call_caller", None):
        copy_caller(request, item)
    return agents.ToolCallOutputItem(agent=agent, raw_item=item, output=text)


def _wrap_failure_log(original: Any) -> Any:
    def log(message: str, exc: BaseException, *args: Any, **kwargs: Any) -> Any:
        if (call := running_call()) is not None:
            call.fail(exc)
        return original(message, exc, *args, **kwargs)

    return log


def _feature(kind: _Kind) -> Feature:
    wrap = partial(_wrap_action, kind)
    routes = [
        Route([Seam(f"{module}:{kind.action_class}.execute", wrap, ("agent",))])
        for module in (_ACTIONS, "agents._run_impl")
    ]
    return Feature(
        f"the calls of each {kind.tool_class}", routes, only_if=f"agents:{kind.tool_class}"
    )


FEATURES: Final = (
    *map(_feature, _KINDS),
    Feature(
        "the exceptions of built-in tools",
        # Otherwise they are seen in the SDK's spans, or as a result's status.
        [Route([Seam(f"{_ACTIONS}:log_tool_action_error", _wrap_failure_log, ("exc",))]), Route()],
    ),
)
