"""An `@tool` function beneath a framework's tool decorator is the call that the adapter opened."""

from __future__ import annotations

from typing import Any, Final

from .. import outcomes
from ..hooks.chain import Chain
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
    call.parent, call._run, call.call_id = outer, outer._run, outer.call_id
    unasked = [
        tuple(hook for hook in hooks if hook.may_select(call) and not hook.may_select(outer))
        for hooks in (outer._chain.before, outer._chain.around, outer._chain.after)
    ]
    if not any(unasked):
        return False
    call._open()
    call._chain, call._executed = Chain((), *unasked), True  # It is counted already.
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
