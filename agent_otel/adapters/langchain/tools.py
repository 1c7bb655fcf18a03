"""Running a tool is a `ToolCall`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from ...core.internal import (
    Action,
    Operation,
    Reject,
    Run,
    Signal,
    ToolCall,
    is_from_hook,
    outcomes,
    phases,
)
from ..base import Attachment, InvalidArguments, refusal
from ..endings import acall_seeing_failures, call_seeing_failures
from .arguments import function_of, models_own
from .calls import Call, Method
from .scope import Scope, contain, hand_over, locate, was_handed_over


class ToolUse(Call):
    op: ToolCall

    def __init__(self, op: ToolCall, given: Any, send: Callable[[Method, Any], Any]) -> None:
        self.op, self._given, self._send = op, given, send
        self._args, self._result = op.args, None
        self._own_errors: list[Exception] = []

    def perform(self, body: Method) -> Any:
        return call_seeing_failures(self.op, body)

    def aperform(self, body: Method) -> Awaitable[Any]:
        return acall_seeing_failures(self.op, body)

    def send(self, method: Method) -> Any:
        given, args = self._given, self.op.args
        if args is self._args:
            return self._send(method, given)
        if not isinstance(given, dict):
            return self._send(method, args["input"] if args.keys() == {"input"} else args)
        injected = {name: value for name, value in given.items() if name not in self._args}
        return self._send(method, {**args, **injected})

    def read(self, result: Any) -> Any:
        self._result = result
        with contain:
            for message in messages_in(result):
                if is_error(message) and message.tool_call_id == self.op.call_id:  # type: ignore[attr-defined]
                    self.op.fail(self.op.error or message.text)
        return result

    def reply(self, output: Any, status: str = "success") -> Any:
        if output is self._result and output is not None:
            return output
        return as_result(self.op, output, status)

    def failed(self, error: Exception) -> None:
        self._own_errors.append(error)

    def ended_with(self, error: Exception) -> None:
        if any(error is own for own in self._own_errors):
            return
        is_crash = not isinstance(error, Signal) and outcomes.control_flow(error) is None
        if is_crash and is_from_hook(error) and (found := locate()) and _is_in_a_node(*found):
            found[0].crashes[self.op.call_id or self.op.name] = error

    def refused(self, rejection: Reject) -> Any:
        if rejection._owner is not self.op:
            raise rejection
        return self.reply(refusal(rejection), "error")


def run(tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> ToolUse | None:
    if was_handed_over(tool):
        return None
    if (op := _new_call(tool, tool_input, options.get("tool_call_id"), options)) is None:
        return None
    return ToolUse(op, tool_input, lambda method, given: method(tool, given, *args, **options))


def invoked(tool: Any, /, input: Any, config: Any = None, **options: Any) -> ToolUse | None:
    is_call = isinstance(input, dict) and input.get("type") == "tool_call"
    given, call_id = (input["args"], input["id"]) if is_call else (input, None)
    if (op := _new_call(tool, given, call_id, config or {})) is None:
        return None

    def send(method: Method, args: Any) -> Any:
        hand_over(op, tool)
        return method(tool, {**input, "args": args} if is_call else args, config, **options)

    return ToolUse(op, given, send)


def noting_error(handle: Method) -> Method:
    """A tool with `handle_tool_error` or `handle_validation_error` returns its error as text."""

    def wrapper(e: Exception, *args: Any, **kwargs: Any) -> Any:
        if (found := locate()) is not None and isinstance(found[1], ToolCall):
            found[1].fail(e)
        return handle(e, *args, **kwargs)

    return wrapper


def report_unparsed(attachment: Attachment, reply: Any, parent: Operation | None) -> None:
    """Calls whose arguments are not JSON never reach a tool."""
    for call in getattr(reply, "invalid_tool_calls", ()):
        op = ToolCall(call["name"] or "", call["args"], call["id"], parent=parent)
        phases.report(attachment.prepare(op), InvalidArguments(call["error"]))


def _new_call(tool: Any, given: Any, call_id: str | None, config: Any) -> ToolCall | None:
    if (found := locate(config.get("callbacks"))) is None:
        return None
    scope, here = found
    if isinstance(here, ToolCall) and here.name == tool.name and Scope not in here.run.state:  # type: ignore[union-attr]
        return None  # Another framework's agent is using this tool, and has reported it.
    args = models_own(tool, given) if isinstance(given, dict) else {"input": given}
    op = scope.attachment.prepare(ToolCall(tool.name, args, call_id, parent=scope.parent(here)))
    op.instance, op.function = tool, function_of(tool)
    scope.crashes.pop(call_id or op.name, None)  # On a retry, guards judge it afresh.
    if call_id is not None:
        for reached in list(scope.reached_a_tool.values()):
            reached.add(call_id)
    elif _is_in_a_node(scope, here):
        scope.invoked_by_hand[op.name] += 1
    return op


def _is_in_a_node(scope: Scope, here: Operation | None) -> bool:
    """Whether a watched node or its middleware is calling, rather than another tool."""
    while isinstance(here, Action):
        here = here.parent
    return bool(scope.reached_a_tool) and isinstance(here, Run)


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


def is_error(message: BaseMessage) -> bool:
    return isinstance(message, ToolMessage) and message.status == "error"
