"""`CrewRun`, and what the parts of the CrewAI adapter share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Final, TypeAlias, TypeVar

from ...kit import ActiveRun, Attachment, Operation, Run, Seam, current, entered
from ..frameworks import CREWAI

Op = TypeVar("Op", bound=Operation)
Method: TypeAlias = Callable[..., Any]

contain: Final = CREWAI.contain

_OURS: Final = "crewai.call"


def optional(path: str) -> Any:
    """What `module:name` names, or None if this release lacks it."""
    seam = Seam(path)
    seam.resolve()
    return seam.value


HookAborted: Final = optional("crewai.hooks.dispatch:HookAborted")
_Unretried: Any = HookAborted or Exception

# The module of the default executor. Its old path still exists in new releases, but warns.
_MOVED: Final = "crewai.agents.agent_executor"
EXECUTORS: Final = _MOVED if optional(_MOVED) else "crewai.experimental.agent_executor"
EXECUTOR: Final = f"{EXECUTORS}:AgentExecutor"
# Older releases have a second executor, which `Agent(executor_class=...)` selects.
LEGACY_EXECUTORS: Final = "crewai.agents.crew_agent_executor"
LEGACY_EXECUTOR: Final = f"{LEGACY_EXECUTORS}:CrewAgentExecutor"


def if_legacy(*seams: Seam) -> tuple[Seam, ...]:
    return seams if optional(LEGACY_EXECUTOR) else ()


class HookRaised(_Unretried):
    """Carries a hook's exception. CrewAI retries a task on anything but `HookAborted`.

    The kit's `Halt` would not do: on a thread of CrewAI's, it leaves a task's future unresolved.
    """


class CrewRun(ActiveRun):
    carrier = HookRaised
    defers_tool_errors = True
    wraps_signals = True

    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        self.has_reached_limit = False
        self.restored: Any = None  # The copy from a checkpoint that does this run's work.
        self.wait: ExitStack | None = None  # Open while a person reviews the task's answer.

    def adopt(self, op: Op) -> Op:
        if op is not self.run:
            op.state[_OURS] = True
        return super().adopt(op)


def call_here(kind: type[Op]) -> Op | None:
    """The open call of this adapter's that the running code is directly in."""
    op = entered()
    return op if isinstance(op, kind) and _OURS in op.state and op is current() else None
