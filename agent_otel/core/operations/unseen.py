"""Fails closed before work that will open no operation, and that no guard could therefore judge."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeVar

from .. import context, diagnostics
from ..errors import HookError
from ..hooks.chain import PROCESS_WIDE, ActiveHooks
from ..hooks.collection import Hooks
from ..hooks.hook import Hook
from .base import Operation
from .current import entered

F = TypeVar("F", bound=Callable[..., Any])

_NEEDS: Final = "_agent_otel_needs"


def needs_only(*kinds: type[Operation]) -> Callable[[F], F]:
    """Mark a guard that holds while it sees these classes, whatever else it selects."""

    def mark(guard: F) -> F:
        setattr(guard, _NEEDS, kinds)
        return guard

    return mark


def refuse_unseen(
    what: str, *calls: type[Operation] | Operation, hooks: Hooks | None = None
) -> None:
    """Call this before `what` runs. It raises `HookError` if a guard would miss one of `calls`.

    A class stands for calls of any name, and an operation that is not opened for that one call.
    `hooks` are in force besides those of the current operation. With no such guard, this warns.
    """
    refuse_if_guarded(what, *calls, hooks=hooks)
    diagnostics.warn_once(("unseen", what), f"agent-otel: not recorded: {what}")


def refuse_if_guarded(
    what: str, *calls: type[Operation] | Operation, hooks: Hooks | None = None
) -> None:
    here = entered()
    active_hooks = PROCESS_WIDE if here is None else here._active_hooks
    for more in (*(scope._hooks if (scope := context.scope()) else ()), hooks):
        active_hooks = active_hooks if more is None else active_hooks.joined(more)
    for hook in _bypassed(active_hooks, here, calls):
        error = HookError(
            f"the {hook.rule.phase} hook {hook.name!r} cannot judge {what}, so that may not run"
        )
        if hook.rule.on_error != "ignore":
            diagnostics.report_crash(hook.name, error, here)
        if hook.rule.on_error in ("raise", "reject"):
            raise error


def _bypassed(
    active_hooks: ActiveHooks,
    here: Operation | None,
    calls: tuple[type[Operation] | Operation, ...],
) -> Iterator[Hook]:
    for call in calls:
        kind = call if isinstance(call, type) else type(call)
        chain = active_hooks.chain(kind).for_request_by(context.causing_hooks())
        for hook in (*chain.before, *chain.around, *chain.after):
            is_needed = issubclass(kind, getattr(hook.fn, _NEEDS, Operation))
            if is_needed and (isinstance(call, type) or _may_select(hook, call, here)):
                yield hook


def _may_select(hook: Hook, call: Operation, here: Operation | None) -> bool:
    call.parent, call._run = here, None if here is None else here.run
    return hook.may_select(call)
