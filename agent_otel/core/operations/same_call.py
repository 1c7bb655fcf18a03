"""An `@tool` function or an MCP request beneath a framework's tool may be that very call."""

from __future__ import annotations

from typing import Any, Final

from .. import context, outcomes
from ..hooks.chain import Chain
from ..hooks.collection import Hooks
from .current import entered
from .kinds import ToolCall

_SCALARS: Final = (str, bytes, int, float, bool)


def open_decorated(call: ToolCall) -> bool:
    """Open a decorated function's call, unless its parent is the same call; say which.

    A guard may know the tool only by the name or the marks that the function was given. Then the
    call is opened for those guards alone.
    """
    outer = call.parent or entered()
    if not (isinstance(outer, ToolCall) and _is_same_call(outer, call)):
        call._open()
        return True
    outer._awaits_function = False
    return open_for_unasked_hooks(call, outer)


def open_for_unasked_hooks(call: ToolCall, outer: ToolCall, more: Hooks | None = None) -> bool:
    """Open `call`, which `outer` reports already, if any hook has yet to see it; say which.

    Those are the guards that select it and not `outer`, and the hooks that only `more`, or a
    `using` block inside `outer`, has.
    """
    call.parent, call._run, call.call_id = outer, outer._run, outer.call_id
    active, scope = outer._active_hooks, context.scope()
    for hooks in (*(scope._hooks if scope else ()), *(() if more is None else (more,))):
        active = active.joined(hooks)
    known, chain = outer._active_hooks.chain(ToolCall), active.chain(ToolCall)
    if call._is_request:
        chain = chain.for_request_by(context.causing_hooks())
    seen = [hook for hook in (*known.before, *known.around, *known.after) if hook.may_select(outer)]
    chain = chain.without([*seen, *known.on_start, *known.on_end, *chain.on_event])
    unasked = Chain(*(tuple(hook for hook in phase if hook.may_select(call)) for phase in chain))
    # An `on_end` hook may select by the outcome, which is not known yet.
    unasked = unasked._replace(on_end=chain.on_end)
    if not any(unasked):
        return False
    call._open()
    call._active_hooks, call._chain = active, unasked
    call._executed = True  # It is counted already.
    call._telemetry, call.attributes, call.state = outer._telemetry, outer.attributes, outer.state
    call._at_end(_pass_on_rejection)
    return True


def _is_same_call(outer: ToolCall, inner: ToolCall) -> bool:
    if outer._end_ns or not outer._awaits_function:
        return False
    if _wraps(outer.function, inner.function):
        return _agree(outer.args, inner.args)
    # The tool's own code calls a function of its name. Guards must have seen every argument.
    if outer.name not in (inner.name, getattr(inner.function, "__name__", None)):
        return False
    try:
        return outer.args == inner.args
    except Exception:  # Arrays, for one, have no single answer.
        return False


def _pass_on_rejection(call: Any) -> None:
    if call.outcome == outcomes.REJECTED:
        call.error._owner = call.parent


def _wraps(function: Any, decorated: Any) -> bool:
    for _ in range(20):
        function = getattr(function, "__func__", function)
        if function is None or function is decorated:
            return function is decorated
        function = getattr(function, "__wrapped__", None)
    return False


def _agree(judged: dict[str, Any], given: dict[str, Any]) -> bool:
    """Whether guards saw these arguments, but for a framework's conversions and injections."""
    return all(
        value == given[name]
        for name, value in judged.items()
        if type(value) in _SCALARS and type(value) is type(given.get(name))
    )
