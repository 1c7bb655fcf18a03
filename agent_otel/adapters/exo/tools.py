"""Tool calls: those that the loop dispatches, and direct calls of `Tool.execute`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from ...kit import (
    Feature,
    Format,
    InvalidArguments,
    Reading,
    Route,
    Seam,
    ToolCall,
    UnknownTool,
    current,
    during,
    note_exception,
    outcomes,
    peek,
    refuse_unseen,
)
from .run import ExoRun

_dispatchers: Final[dict[str, Route]] = {}  # By package.


def features(exo: str) -> Iterator[Feature]:
    dispatch = Seam(f"{exo}.agent:Agent._execute_tools", during(ExoRun, _dispatch), ("actions",))
    _dispatchers[exo] = Route([dispatch])
    routes = [_dispatchers[exo], Route([Seam(f"{exo}.tool:Tool.execute")])]
    yield Feature("tool calls", routes, sees=(ToolCall,))

    parsers = [
        Seam(f"{exo}.{module}:parse_tool_arguments", during(ExoRun, _parse), is_undocumented=True)
        for module in ("runner", "agent")
    ]
    yield Feature("tool calls whose arguments are not JSON", [Route(parsers)])

    # Orbiter has neither approvals nor rails.
    context = f"{exo}.tool_context"
    approval = Seam(f"{context}:ToolContext.require_approval", during(ExoRun, _wait_for_approval))
    yield Feature("the time spent waiting for approval", [Route([approval])], only_if=context)
    veto = Seam(f"{exo}.rail:RailAbortError")
    rails = Route(
        [veto], install=lambda _: outcomes.register_control_flow(veto.value, outcomes.REJECTED)
    )
    yield Feature("a rail's veto as a rejection", [rails], only_if=f"{exo}.rail")


def wrap_classes(active: ExoRun) -> None:
    """Each kind of tool defines its own `execute`, and an agent may gain tools as it runs."""
    for tool in getattr(active.run.instance, "tools", {}).values():
        active.attachment.adapter.patches.patch_class_of(tool, "execute", _EXECUTING)
        if (
            "execute" in getattr(tool, "__dict__", ())
            and not _dispatchers[active.package].is_chosen
        ):
            with active.carrying():
                refuse_unseen(
                    f"{tool.name!r}, whose `execute` is not a method", ToolCall(tool.name)
                )


# Through the loop, where a call has its id and an unknown tool is seen


async def _dispatch(active: ExoRun, dispatch: Any, agent: Any, actions: list[Any]) -> Any:
    async def call_tool(action: Any) -> Any:
        async def send(call: ToolCall) -> Any:
            try:
                [result] = await dispatch(
                    agent, [action.model_copy(update={"arguments": call.args})]
                )
            except ExceptionGroup as group:  # From a hook of Exo's. Our task group wraps it again.
                raise group.exceptions[0] from None
            return result

        call = ToolCall(action.tool_name, action.arguments, action.tool_call_id)
        _identify(call, agent.tools.get(action.tool_name))
        return await active.call(call, send, _Result(active, action))

    wrap_classes(active)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call_tool(action)) for action in actions]
    active.raise_deferred()
    return [task.result() for task in tasks]


class _Result(Format[Any]):
    def __init__(self, active: ExoRun, action: Any) -> None:
        self._active, self._action = active, action

    def read(self, op: ToolCall, result: Any) -> Reading:
        if result.error is None:
            return Reading(result.content, _reported_error(result.content))
        failure = UnknownTool(result.error) if op.instance is None else result.error
        return Reading(result.error, failure)

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        if not isinstance(output, str | list):
            output = json.dumps(output, default=str) if isinstance(output, dict) else str(output)
        if op.outcome == outcomes.ERROR:
            return self.write_error(op, str(output))
        return self._result(content=output)

    def write_error(self, op: ToolCall, text: str) -> Any:
        return self._result(error=text)

    def _result(self, **fields: Any) -> Any:
        kind, action = self._active.module("types").ToolResult, self._action
        return kind(tool_call_id=action.tool_call_id, tool_name=action.tool_name, **fields)


def _parse(active: ExoRun, parse: Any, calls: list[Any]) -> Any:
    try:
        return parse(calls)
    except Exception as error:  # Exo then runs none of this turn's calls.
        with active.contain:
            for call in calls:
                active.report(ToolCall(call.name, call.arguments, call.id), InvalidArguments(error))
        raise


# Through `Tool.execute`, which the model's code calls directly when `ptc` is on


async def _execute(active: ExoRun, execute: Any, tool: Any, /, **args: Any) -> Any:
    outer, form = current(), _Returned(active)
    if isinstance(outer, ToolCall) and outer.instance is tool:
        try:
            return await execute(tool, **args)
        except Exception as error:
            note_exception(outer, form.cause_of(error))
            raise
    if not any(own is tool for own in getattr(active.run.instance, "tools", {}).values()):
        return await execute(tool, **args)

    injected = {name: args.pop(name) for name, value in list(args.items()) if _is_context(value)}
    call = ToolCall(tool.name, args)
    _identify(call, tool)
    return await active.call(call, lambda call: execute(tool, **call.args, **injected), form)


_EXECUTING: Final = during(ExoRun, _execute)


class _Returned(Format[Any]):
    def __init__(self, active: ExoRun) -> None:
        self._tool_error = active.module("tool").ToolError

    def cause_of(self, error: BaseException) -> BaseException:
        return error.__cause__ or error if isinstance(error, self._tool_error) else error

    def read(self, op: ToolCall, result: Any) -> Reading:
        return Reading(result, _reported_error(result))

    def read_error(self, op: ToolCall, error: BaseException) -> Reading:
        return Reading(failure=self.cause_of(error))

    def write_error(self, op: ToolCall, text: str) -> Any:
        raise self._tool_error(text)


def _identify(call: ToolCall, tool: Any) -> None:
    call.instance = tool
    if any(kind.__name__ == "FunctionTool" for kind in type(tool).__mro__):
        call.function = peek(tool, "_fn", "a tool's function")
    else:
        call.function = getattr(tool, "execute", None)


def _is_context(value: Any) -> bool:
    return any(kind.__name__ == "ToolContext" for kind in type(value).__mro__)


def _reported_error(content: Any) -> str | None:
    """The message in a result made by Exo's `tool_error`."""
    if isinstance(content, str) and content.startswith('{"status": "error", "error":'):
        with suppress(ValueError):
            return str(json.loads(content)["error"])
    return None


async def _wait_for_approval(active: ExoRun, ask: Any, /, *args: Any, **kwargs: Any) -> None:
    call = current() or active.run
    try:
        with call.waiting():
            await ask(*args, **kwargs)
    except Exception as error:
        if isinstance(call, ToolCall) and "denied by human" in str(error):
            call.reject(str(error), by="human")
        raise
