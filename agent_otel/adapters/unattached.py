"""Frameworks that `instrument()` could not attach to. Their agents would run past every guard.

So once such a framework is imported and a guard is registered, the later of the two raises.
"""

from __future__ import annotations

from typing import Final

from ..core import internal
from ..core.internal import (
    ConfigError,
    HookError,
    Hooks,
    ModelCall,
    Run,
    Step,
    ToolCall,
    diagnostics,
    guard_listeners,
    hooks,
    needs_only,
    refuse_if_guarded,
)
from ..kit import Framework
from .importing import is_imported, on_import

# Why each is not attached, and the hooks that were meant for its agents.
_unattached: Final[dict[Framework, tuple[str, list[Hooks]]]] = {}
_gate: Final = Hooks()


def note(reasons: dict[Framework, str], own_hooks: Hooks | None) -> None:
    if not _unattached:
        if internal.is_empty(_gate):
            _gate.before(Run, name="instrument")(_refuse_guarded_run)
        internal.pin(hooks, _gate)
        guard_listeners.append(_check)
    for framework, reason in reasons.items():
        diagnostics.warn_once(framework.name, f"agent-otel: not attached: {reason}")
        if framework not in _unattached and not is_imported(framework):
            on_import(framework, _check)
        meant = _unattached.setdefault(framework, (reason, []))[1]
        meant += [own_hooks] if own_hooks else []
    _check()


def forget(framework: Framework) -> None:
    if _unattached.pop(framework, None) and not _unattached:
        guard_listeners.remove(_check)
        hooks.remove(_gate)


def _check() -> None:
    try:
        _refuse()
    except HookError as error:
        raise ConfigError(str(error)) from None


@needs_only()
def _refuse_guarded_run(run: Run) -> None:
    _refuse()


def _refuse() -> None:
    for framework, (reason, meant) in list(_unattached.items()):
        for own_hooks in (None, *meant) if is_imported(framework) else ():
            refuse_if_guarded(
                f"the agents of {framework.title} ({reason}; to leave them unguarded, "
                f'use instrument(skip=["{framework.name}"]) or AGENT_OTEL_SKIP)',
                *(Run, Step, ModelCall, ToolCall),
                hooks=own_hooks,
            )
