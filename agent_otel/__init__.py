"""OpenTelemetry traces, Prometheus alerts and steering hooks for AI agents."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from .core.context import bind
from .core.errors import ConfigError, HookError, Reject, Stop
from .core.hooks.collection import Hooks, hook_method, hooks
from .core.hooks.selectors import match
from .core.operations.base import Operation, Run
from .core.operations.current import current
from .core.operations.decorators import agent, hookable, tool
from .core.operations.events import Event, emit
from .core.operations.kinds import Action, Plan, Retrieval, Step, ToolCall
from .core.operations.model_call import EmbeddingCall, ModelCall
from .core.operations.scopes import using
from .core.operations.scores import score
from .core.outcomes import FAILED
from .core.runtime import sandbox as _sandbox
from .core.usage import Usage

if _TYPE_CHECKING:
    from . import policies
    from .adapters import instrument, uninstrument
    from .startup import setup

__all__ = [
    "FAILED",
    "Action",
    "ConfigError",
    "EmbeddingCall",
    "Event",
    "HookError",
    "Hooks",
    "ModelCall",
    "Operation",
    "Plan",
    "Reject",
    "Retrieval",
    "Run",
    "Step",
    "Stop",
    "ToolCall",
    "Usage",
    "agent",
    "bind",
    "current",
    "emit",
    "hook_method",
    "hookable",
    "hooks",
    "instrument",
    "match",
    "policies",
    "score",
    "setup",
    "tool",
    "uninstrument",
    "using",
]

if not _TYPE_CHECKING:
    # Loaded on first use, so that importing us costs no SDK, exporter or price list.
    _LAZY = {"setup": ".startup", "instrument": ".adapters", "uninstrument": ".adapters"}

    def __getattr__(name: str) -> object:
        if name in ("policies", "testing"):
            return _sandbox.load(f"{__name__}.{name}")
        if name in _LAZY:
            return getattr(_sandbox.load(__name__ + _LAZY[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_sandbox.replace_copy()
