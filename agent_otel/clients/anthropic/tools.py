"""The tool runner's tool calls."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, Final

from ...kit import (
    Call,
    ClientAdapter,
    Feature,
    Format,
    Reading,
    Route,
    Seam,
    ToolCall,
    UnknownTool,
    field,
    note_exception,
    refuse_unseen,
    run_sync,
    text_of,
)
from .runner import MODULE, RunnerRun, active_run_of

_BASES: Final = (f"{MODULE}:BaseSyncToolRunner", f"{MODULE}:BaseAsyncToolRunner")


def feature(adapter: ClientAdapter) -> Feature:
    def seams(name: str, wrap: Any = None, *parameters: str) -> list[Seam]:
        return [Seam(f"{base}.{name}", wrap, parameters) for base in _BASES]

    each = Route(
        [
            *seams("_run_tool", adapter.intercept(ToolCall, _run_tool), "tool", "tool_use"),
            *seams("_run_toolset_member", adapter.intercept(ToolCall, _run_member), "tool_use"),
            *seams("_generate_tool_call_response", _reporting_unknown),
        ]
    )
    together = Route(
        [
            *seams("_get_last_assistant_message_content"),
            *seams("_generate_tool_call_response", _one_at_a_time),
        ]
    )
    return Feature(
        "the tool runner's tool calls",
        [each, together],
        sees=(ToolCall,),
        only_if="anthropic.lib.tools:BetaToolRunner",
    )


class _Block(Format[Any]):
    """A `tool_result` block. Hooks see its content."""

    def __init__(self, use: Any) -> None:
        self._use = use

    def read(self, op: Any, result: Any) -> Reading:
        content = result.get("content")
        failure = (text_of({"content": content}) or "failed") if result.get("is_error") else None
        return Reading(content, failure)

    def write(self, op: Any, output: Any, original: Any) -> Any:
        is_blocks = isinstance(output, list) and all(field(each, "type") for each in output)
        content = (
            output if is_blocks or isinstance(output, str) else json.dumps(output, default=str)
        )
        block = {"type": "tool_result", "tool_use_id": self._use.id, "content": content}
        toolset = field(self._use, "toolset_name")
        return block if toolset is None else {**block, "toolset_name": toolset}

    def write_error(self, op: Any, text: str) -> Any:
        return {**self.write(op, text, None), "is_error": True}


class _Noting:
    """Stands in for a tool, since the runner turns its exceptions into text."""

    def __init__(self, tool: Any, op: ToolCall, is_async: bool) -> None:
        self._tool, self._op = tool, op
        self.call = self._call_async if is_async else self._call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def _call(self, input: Any) -> Any:
        try:
            return self._tool.call(input)
        except Exception as error:
            note_exception(self._op, error)
            raise

    async def _call_async(self, input: Any) -> Any:
        try:
            return await self._tool.call(input)
        except Exception as error:
            note_exception(self._op, error)
            raise


def _call(active: RunnerRun, use: Any, run: Callable[[Any, Any], Any]) -> Call:
    """`run` takes the operation, and `use` with the arguments that hooks have left."""

    def send(op: Any) -> Any:
        return run(op, use if op.args is use.input else use.model_copy(update={"input": op.args}))

    op = ToolCall(use.name, use.input, use.id, parent=active.step or active.run)
    return Call(active, op, send, _Block(use))


def _is_async(runner: Any) -> bool:
    return hasattr(runner, "__anext__")


# Releases that have a method for one call


def _run_tool(run: Callable[..., Any], runner: Any, /, tool: Any, tool_use: Any) -> Call | None:
    if (active := active_run_of(runner)) is None:
        return None
    is_async = _is_async(runner)
    return _call(active, tool_use, lambda op, use: run(runner, _Noting(tool, op, is_async), use))


def _run_member(run: Callable[..., Any], runner: Any, /, tool_use: Any) -> Call | None:
    if (active := active_run_of(runner)) is None:
        return None
    return _call(active, tool_use, lambda op, use: run(runner, use))


def _reporting_unknown(respond: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def report(runner: Any, response: Any) -> Any:
        if (active := active_run_of(runner)) is not None:
            with active.contain:
                _report_unknown(active, field(response, "content") or ())
        return response

    async def respond_async(runner: Any) -> Any:
        return report(runner, await respond(runner))

    if iscoroutinefunction(respond):
        return respond_async
    return lambda runner: report(runner, respond(runner))


def _report_unknown(active: RunnerRun, blocks: Any) -> None:
    told = {block["tool_use_id"]: block["content"] for block in blocks if block.get("is_error")}
    for use in field(active.message, "content") or ():
        if use.type == "tool_use" and told.get(use.id) == f"Error: Tool '{use.name}' not found":
            op = ToolCall(use.name, use.input, use.id, parent=active.step or active.run)
            active.report(op, UnknownTool(use.name))


# Releases that run all of a message's calls in one method


def _one_at_a_time(respond: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Each call is run by a copy of the runner that sees only that call."""
    wait = iscoroutinefunction(respond)

    async def answer(runner: Any, op: ToolCall | None, use: Any) -> Any:
        async def content() -> list[Any]:
            return [use]

        alone = copy.copy(runner)
        state = vars(alone)
        state["_get_last_assistant_message_content"] = content if wait else lambda: [use]
        if op is not None:
            state["_tools_by_name"] = {
                use.name: _Noting(state["_tools_by_name"][use.name], op, wait)
            }
        return (await respond(alone) if wait else respond(alone))["content"][0]

    async def answer_all(runner: Any) -> Any:
        active = active_run_of(runner)
        tools = getattr(runner, "_tools_by_name", None)
        if active is None or tools is None:
            if active is not None:
                refuse_unseen("this release's tool runner", ToolCall, hooks=active.attachment.hooks)
            return await respond(runner) if wait else respond(runner)

        def run(op: ToolCall, use: Any) -> Any:
            return answer(runner, op, use) if wait else run_sync(answer(runner, op, use))

        content = runner._get_last_assistant_message_content()  # noqa: SLF001
        blocks = []
        for use in (await content if wait else content) or ():
            if use.type == "tool_use" and use.name in tools:
                _, op, send, form = _call(active, use, run)
                blocks.append(await active.call(op, send, form, wait=wait))
            elif use.type == "tool_use":
                blocks.append(await answer(runner, None, use))
        with active.contain:
            _report_unknown(active, blocks)
        return {"role": "user", "content": blocks} if blocks else None

    return answer_all if wait else lambda runner: run_sync(answer_all(runner))
