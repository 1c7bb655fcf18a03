"""Running a tool is a `ToolCall`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from ...kit import (
    Call,
    Format,
    InvalidArguments,
    Operation,
    Reading,
    ToolCall,
)
from .arguments import function_of, models_own
from .run import GraphRun, Method, hand_over, locate, was_handed_over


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
        if (found := locate()) is not None and isinstance(found[1], ToolCall):
            found[1].fail(e)
        return handle(e, *args, **kwargs)

    return wrapper


def report_unparsed(active: GraphRun, reply: Any, parent: Operation | None) -> None:
    """Calls whose arguments are not JSON never reach a tool."""
    for call in getattr(reply, "invalid_tool_calls", ()):
        op = ToolCall(call["name"] or "", call["args"], call["id"], parent=parent)
        active.report(op, InvalidArguments(call["error"]))


def _new_call(tool: Any, given: Any, call_id: str | None, config: Any, send: Method) -> Call | None:
    if (found := locate(config.get("callbacks"))) is None:
        return None
    active, here = found
    if isinstance(here, ToolCall) and here.name == tool.name and GraphRun not in here.run.state:  # type: ignore[union-attr]
        return None  # Another framework's agent is using this tool, and has reported it.
    args = models_own(tool, given) if isinstance(given, dict) else {"input": given}
    op = ToolCall(tool.name, args, call_id, parent=active.parent(here))
    op.instance, op.function = tool, function_of(tool)
    active.crashes.pop(call_id or op.name, None)  # On a retry, guards judge it afresh.
    if call_id is not None:
        for reached in list(active.reached_a_tool.values()):
            reached.add(call_id)
    elif active.is_in_a_node(here):
        active.invoked_by_hand[op.name] += 1
    asked = op.args
    return Call(active, op, lambda op: send(op, _input(op.args, asked, given)), ToolResults())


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
    content: Any = msg_content_output(output)
    return ToolMessage(content, tool_call_id=op.call_id, name=op.name, status=status)


def messages_in(result: Any) -> Iterator[BaseMessage]:
    """The messages in what a tool or a node returned."""
    if isinstance(result, BaseMessage):
        yield result
    elif isinstance(result, Command):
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
    if isinstance(result, Command):
        return replace(result, update=replacing(result.update, old, new))
    if isinstance(result, dict):
        return {key: replacing(value, old, new) for key, value in result.items()}
    return [replacing(item, old, new) for item in result]
