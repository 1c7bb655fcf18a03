"""Runs an MCP tool call under its hooks, or as part of the running call that it repeats."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeAlias

from ...core import internal
from ...core.internal import context
from ...kit import Attachment, Reject, Run, ToolCall, entered, outcomes, tool_names
from ...kit.calls import Exchange
from ...kit.progress import RunProgress
from .results import TOOL_ERROR, Results, failure_in

Send: TypeAlias = Callable[[ToolCall], Awaitable[Any]]

CALL_TOOL: Final = "tools/call"
SERVER_NAME: Final = "agent_otel.mcp.server"

_FAILURE: Final = "agent_otel.joined_mcp_failure"  # A key in the state of a call that was joined.


def new_call(name: str, arguments: Any) -> ToolCall:
    call = ToolCall(name, arguments)
    call.attributes |= {"gen_ai.tool.type": "extension", "mcp.method.name": CALL_TOOL}
    internal.mark_as_request(call)
    return call


def is_running(op: object) -> bool:
    """Whether this code is `op`'s body, rather than one of its hooks or work that outlived it."""
    if not isinstance(op, ToolCall) or internal.end_ns(op):
        return False
    return context.causing_hooks() == internal.caused_by(op)


def running_as(call: ToolCall) -> ToolCall | None:
    """The running call that is `call`, perhaps under a name that a framework has changed."""
    outer = entered()
    if not (isinstance(outer, ToolCall) and is_running(outer)):
        return None
    is_original = outer.state.get(tool_names.ORIGINAL) == call.name
    is_named = is_original or tool_names.stands_for(str(outer.name), str(call.name))
    return outer if is_named and were_judged(outer.args, call.args) else None


def were_judged(judged: dict[str, Any], sent: dict[str, Any]) -> bool:
    """Whether guards saw these very arguments. Frameworks leave out those that are None."""
    try:
        return sent == {k: v for k, v in judged.items() if v is not None or k in sent}
    except Exception:  # Arrays, for one, have no single answer.
        return False


async def perform(progress: RunProgress, call: ToolCall, send: Send, form: Results) -> Any:
    """Run a call that has been opened."""
    internal.at_end(call, _name_failure)
    return await Exchange(progress, call, form).call(send, is_open=True)


def _name_failure(call: ToolCall) -> None:
    if call.outcome == outcomes.ERROR and isinstance(call.error, str):
        call.attributes.setdefault("error.type", TOOL_ERROR)


def no_run(attachment: Attachment) -> RunProgress:
    """For a client's call, whose run, if any, is another adapter's to manage."""
    return RunProgress(attachment, Run(""))


async def join(
    attachment: Attachment, outer: ToolCall, call: ToolCall, send: Send, form: Results
) -> Any:
    """Run `call` as part of `outer`: only hooks that have not seen `outer` see it."""
    try:
        if internal.open_for_unasked_hooks(call, outer, attachment.hooks):
            result = await Exchange(no_run(attachment), call, form).call(send, is_open=True)
        else:
            result = await send(call)
    except Exception as error:
        _note_failure(outer, error)
        raise
    with attachment.adapter.framework.contain:
        _note_failure(outer, call.error if isinstance(call.error, Reject) else failure_in(result))
    return result


def _note_failure(outer: ToolCall, failure: BaseException | str | None) -> None:
    """The tool may make text of it. Failing `outer` before its end would skip its `after` hooks."""
    if failure is not None and _FAILURE not in outer.state:
        internal.at_end(outer, _take_failure)
    if failure is not None or _FAILURE in outer.state:
        outer.state[_FAILURE] = failure


def _take_failure(outer: ToolCall) -> None:
    failure = outer.state.pop(_FAILURE, None)
    if isinstance(failure, Reject):
        if outer.outcome in (outcomes.OK, outcomes.ERROR):
            outer.outcome, outer.error = outcomes.REJECTED, failure
    # An `around` hook may have recovered from it.
    elif failure is not None and outer.outcome == outcomes.OK and not _is_wrapped(outer):
        outer.outcome, outer.error = outcomes.ERROR, failure
        _name_failure(outer)


def _is_wrapped(call: ToolCall) -> bool:
    return any(hook.may_select(call) for hook in internal.chain_of(call).around)
