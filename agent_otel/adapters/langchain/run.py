"""Finds the instrumented graph, if any, that a piece of LangChain is running in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, Final, TypeAlias

from ...kit import (
    Action,
    ActiveRun,
    Attachment,
    Operation,
    Run,
    Signal,
    ToolCall,
    entered,
    outcomes,
)
from ..frameworks import LANGCHAIN
from .handlers import RunHandler

Method: TypeAlias = Callable[..., Any]

contain: Final = LANGCHAIN.contain

_HANDED_OVER: Final = object()


class GraphRun(ActiveRun):
    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        # Each node's name by its id. Empty unless `create_agent` built the graph.
        self.agent_nodes: dict[int, str] = {}
        self.unanswered: set[str | None] = set()  # Ids of the calls that the open step waits for.
        # For the turn and for each running node, the ids of the calls that have reached a tool
        # since it began. Models repeat ids, even in one turn.
        self.reached_a_tool: dict[object, set[str]] = {}
        # Names of tools that middleware has invoked with no id, and has yet to answer for.
        self.invoked_by_hand: Counter[str] = Counter()
        # Crashes of tool guards, by the call's id or else its name. They are raised again after the
        # node, since its error handling would only turn them into a message.
        self.crashes: dict[str, Exception] = {}

    def parent(self, here: Operation) -> Operation:
        step = self.step
        return step if step is not None and step.parent is here else here

    def is_in_a_node(self, here: Operation | None) -> bool:
        """Whether a watched node or its middleware is calling, rather than another tool."""
        while isinstance(here, Action):
            here = here.parent
        return bool(self.reached_a_tool) and isinstance(here, Run)

    def carry(self, error: Exception, op: Operation | None = None) -> BaseException:
        is_crash = not isinstance(error, Signal) and outcomes.control_flow(error) is None
        if isinstance(op, ToolCall) and is_crash and self.is_in_a_node(entered() or self.run):
            self.crashes[op.call_id or op.name] = error
        return error


def locate(callbacks: Any = None) -> tuple[GraphRun, Operation] | None:
    """The nearest graph's run, and the innermost operation."""
    here = entered()
    if here is not None and (active := GraphRun.of(here)) is not None:
        return active, here
    for handler in reversed(getattr(callbacks, "handlers", callbacks) or ()):
        if isinstance(handler, RunHandler):
            return handler.run.state[GraphRun], handler.run
    return None


def hand_over(op: Operation, owner: object) -> None:
    """The method about to run calls another wrapped method of `owner`, for this same operation."""
    op.state[_HANDED_OVER] = owner


def was_handed_over(owner: object) -> bool:
    here = entered()
    if here is None or here.state.get(_HANDED_OVER) is not owner:
        return False
    del here.state[_HANDED_OVER]
    return True
