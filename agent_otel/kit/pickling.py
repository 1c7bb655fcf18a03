"""Takes an instrumented agent's hooks to another process, whichever pickler takes the agent."""

from __future__ import annotations

import pickle
from contextvars import ContextVar
from typing import Final, NamedTuple

import cloudpickle

from ..core.internal import INTERCEPTING, HookError, Hooks, Run, all_hooks, diagnostics

is_packing: Final = ContextVar("agent_otel.packing", default=False)


class Packed(NamedTuple):
    """One plug-in. `data` is None if it could not be pickled."""

    data: bytes | None
    guards: tuple[str, ...]


def pack(plugin: Hooks) -> Packed:
    guards = tuple(hook.name for hook in all_hooks(plugin) if hook.rule.phase in INTERCEPTING)
    token = is_packing.set(True)
    try:
        return Packed(cloudpickle.dumps(plugin), guards)
    except Exception:  # Pickling the agent worked before it had hooks, and must still.
        return Packed(None, guards)
    finally:
        is_packing.reset(token)


def unpack(packed: Packed) -> Hooks:
    """The plug-in, or if it did not arrive, one that refuses to run in its guards' place."""
    try:
        plugin: Hooks = pickle.loads(packed.data or b"")
        return plugin
    except Exception:
        advice = "could not be pickled with its agent: pass it to instrument() again"
        diagnostics.warn_once("pickled", f"agent-otel: a hook {advice}")
    refusals = Hooks()
    for name in packed.guards:

        def refuse(run: Run, name: str = name) -> None:
            raise HookError(f"the hook {name!r} {advice}")

        refusals.before(Run, name=name)(refuse)
    return refusals
