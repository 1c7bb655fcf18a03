"""Each dispatched action is a `ToolCall`."""

from __future__ import annotations

import copy
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Final

from polymathera.colony.agents.models import ActionResult, ActionStatus, Ref

from ...kit import (
    Feature,
    Format,
    InvalidArguments,
    Reading,
    Route,
    Seam,
    ToolCall,
    UnknownTool,
    during,
    field,
    noting_exceptions,
    outcomes,
    peek,
    refuse_unseen,
)
from .run import POLICIES, ColonyRun, Proceed, first_argument


async def dispatch(active: ColonyRun, invocation: Any, proceed: Proceed) -> Any:
    action, dispatcher = first_argument(invocation, "action"), invocation.instance
    # An action's key holds a random part, and the planner may shorten it.
    find = peek(dispatcher, "_get_executor_for_action", "an action's function")
    executor = find and find(copy.copy(action))
    key = getattr(executor, "action_key", None) or str(action.action_type)
    parameters, given = action.parameters, await _resolved(active, dispatcher, action.parameters)
    call = ToolCall(key.rpartition(".")[2], given, action.action_id)
    call.instance, call.function = field(executor, "object"), field(executor, "method", "func")
    given = call.args

    def send(call: ToolCall) -> Awaitable[Any]:
        action.parameters = parameters if call.args is given else call.args
        return proceed()

    result = await active.call(call, send, _Result(dispatcher, action))
    active.raise_deferred()
    return result


async def _resolved(active: ColonyRun, dispatcher: Any, parameters: dict[str, Any]) -> Any:
    """Guards must judge the values that the action will get, rather than references to them."""
    chain = active.hooks_for(ToolCall)
    if not (chain.before or chain.around or chain.after):
        return parameters
    if (resolve := peek(dispatcher, "_resolve_refs", "what a reference stands for")) is not None:
        with suppress(Exception):  # Colony reports a broken reference itself.
            return await resolve(parameters)
    elif _has_reference(parameters):
        with active.carrying():
            refuse_unseen("an action whose parameters are references", ToolCall)
    return parameters


def _has_reference(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_reference, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Ref)


class _Result(Format[Any]):
    def __init__(self, dispatcher: Any, action: Any) -> None:
        self._dispatcher, self._action = dispatcher, action

    def read(self, op: ToolCall, result: Any) -> Reading:
        if result.success:
            return Reading(result.output)
        error = result.error or result.blocked_reason or "failed"
        if error.startswith("Unknown action type"):
            return Reading(result.output, UnknownTool(error))
        is_invalid = error.startswith("Parameter validation failed")
        return Reading(result.output, InvalidArguments(error) if is_invalid else error)

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        if op.outcome == outcomes.ERROR:
            return self.write_error(op, str(output))
        return self._store(ActionResult(success=True, completed=True, output=output))

    def write_error(self, op: ToolCall, text: str) -> Any:
        return self._store(ActionResult(success=False, completed=True, error=text))

    def _store(self, result: Any) -> Any:
        action, repl = self._action, self._dispatcher.repl
        action.result = result
        action.status = ActionStatus.COMPLETED if result.success else ActionStatus.FAILED
        if repl:
            repl.set_result(action.action_id, result)
        return result


async def _execute(active: ColonyRun, execute: Any, executor: Any, *args: Any, **kw: Any) -> Any:
    """An executor turns its function's exception into text before any hook can see it."""
    copied, name = copy.copy(executor), "method" if hasattr(executor, "method") else "func"
    setattr(copied, name, noting_exceptions(getattr(executor, name)))
    return await execute(copied, *args, **kw)


_EXECUTORS: Final = [
    Seam(f"{POLICIES}:{kind}.execute", during(ColonyRun, _execute), is_undocumented=True)
    for kind in ("MethodWrapperActionExecutor", "FunctionWrapperActionExecutor")
]

EXCEPTIONS: Final = Feature("the type of an action's exception", [Route(_EXECUTORS)])
