"""Running a tool is a `ToolCall`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from ...core import internal
from ...kit import (
    Call,
    Format,
    InvalidArguments,
    Operation,
    Reading,
    ToolCall,
    entered,
)
from .arguments import function_of, models_own
from .run import GraphRun, Method, adds_hooks, hand_over, site_of, was_handed_over


class ToolResults(Format[Any]):
    def read(self, op: ToolCall, result: Any) -> Reading:
        errors = (
            m for m in messages_in(result) if isinstance(m, ToolMessage) and m.status == "error"
        )
        return Reading(result, next((m.text for m in errors if m.tool_call_id == op.call_id), None))

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        return as_result(op, output)

    def write_error(self, op: ToolCall, text: str) -> Any:
        return as_result(op, text, "error")


def run(method: Method, tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Call | None:
    if was_handed_over(tool):
        return None

    def send(op: ToolCall, given: Any) -> Any:
        return method(tool, given, *args, **options)

    return _new_call(tool, tool_input, options.get("tool_call_id"), options, send)


def invoked(
    method: Method, tool: Any, /, input: Any, config: Any = None, **options: Any
) -> Call | None:
    is_call = isinstance(input, dict) and input.get("type") == "tool_call"
    given, call_id = (input["args"], input["id"]) if is_call else (input, None)

    def send(op: ToolCall, args: Any) -> Any:
        hand_over(op, tool)
        return method(tool, {**input, "args": args} if is_call else args, config, **options)

    return _new_call(tool, given, call_id, config or {}, send)


def noting_error(handle: Method) -> Method:
    """A tool with `handle_tool_error` or `handle_validation_error` returns its error as text."""

    def wrapper(e: Exception, *args: Any, **kwargs: Any) -> Any:
        if isinstance(call := entered(), ToolCall):
            call.fail(e)
        return handle(e, *args, **kwargs)

    return wrapper


def report_unparsed(active: GraphRun, reply: Any, parent: Operation | None) -> None:
    """Calls whose arguments are not JSON never reach a tool."""
    for call in getattr(reply, "invalid_tool_calls", ()):
        op = ToolCall(call["name"] or "", call["args"], call["id"], parent=parent)
        active.report(op, InvalidArguments(call["error"]))


def _new_call(tool: Any, given: Any, call_id: str | None, config: Any, send: Method) -> Call | None:
    if (site := site_of(tool, config.get("callbacks"))) is None:
        return None
    active, here, own = site
    if _is_reported_by_another(tool, here) and not adds_hooks(own, here):
        return None
    args = models_own(tool, given) if isinstance(given, dict) else {"input": given}
    op = site.place(ToolCall(tool.name, args, call_id))
    if not active.is_graph:  # A graph's guards judge all its tools, whoever calls them.
        internal.mark_as_request(op)
    op.instance, op.function = tool, function_of(tool)
    active.crashes.pop(call_id or op.name, None)  # On a retry, guards judge it afresh.
    if call_id is not None:
        for reached in list(active.reached_a_tool.values()):
            reached.add(call_id)
    elif active.is_in_a_node(here):
        active.invoked_by_hand[op.name] += 1
    asked = op.args
    return Call(active, op, lambda op: send(op, _input(op.args, asked, given)), ToolResults())


def _is_reported_by_another(tool: Any, here: Operation | None) -> bool:
    """Another framework's agent, or the app's own loop, has opened a call for this tool."""
    if not (isinstance(here, ToolCall) and here.name == tool.name):
        return False
    return here.run is None or GraphRun not in here.run.state


def _input(args: dict[str, Any], asked: dict[str, Any], given: Any) -> Any:
    """The tool's input, with the arguments as hooks left them."""
    if args is asked:
        return given
    if not isinstance(given, dict):
        return args["input"] if args.keys() == {"input"} else args
    return {**args, **{name: value for name, value in given.items() if name not in asked}}


def as_result(op: ToolCall, output: Any, status: str = "success") -> Any:
    """What the tool would have returned, given the output that hooks put in its place."""
    if op.call_id is None:
        return output
    if isinstance(output, ToolMessage) and output.tool_call_id != op.call_id:
        # A hook's cache holds the answer to some earlier call.
        return output.model_copy(update={"tool_call_id": op.call_id, "id": None})
    parts = output if isinstance(output, list) and output else [output]
    if all(isinstance(part, ToolOutputMixin) for part in parts):
        return output
    return ToolMessage(_content(output), tool_call_id=op.call_id, name=op.name, status=status)


def _content(output: Any) -> Any:
    """Text and content blocks as they are, and anything else as JSON."""
    if isinstance(output, str) or (isinstance(output, list) and all(map(_is_block, output))):
        return output
    try:
        return json.dumps(output, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(output)


def _is_block(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in TOOL_MESSAGE_BLOCK_TYPES


def _is_command(result: Any) -> bool:
    """LangGraph's `Command`, without importing LangGraph."""
    is_output = isinstance(result, ToolOutputMixin)
    return is_output and is_dataclass(result) and hasattr(result, "update")


def messages_in(result: Any) -> Iterator[BaseMessage]:
    """The messages in what a tool or a node returned."""
    if isinstance(result, BaseMessage):
        yield result
    elif _is_command(result):
        yield from messages_in(result.update)
    elif isinstance(result, dict):
        for value in result.values():
            if isinstance(value, list):
                yield from (item for item in value if isinstance(item, BaseMessage))
    elif isinstance(result, list):
        for item in result:
            yield from messages_in(item)


def replacing(result: Any, old: BaseMessage, new: Any) -> Any:
    """A copy of what a node returned, with one of its `messages_in` replaced."""
    if result is old:
        return new
    if not any(message is old for message in messages_in(result)):
        return result
    if _is_command(result):
        return replace(result, update=replacing(result.update, old, new))
    if isinstance(result, dict):
        return {key: replacing(value, old, new) for key, value in result.items()}
    return [replacing(item, old, new) for item in result]
