"""Finds the run or other operation, if any, that a piece of LangChain is running in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from ...core import internal
from ...kit import (
    Action,
    ActiveRun,
    Adapter,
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
Op = TypeVar("Op", bound=Operation)

contain: Final = LANGCHAIN.contain

_HANDED_OVER: Final = object()
_OWN: Final = object()


class GraphRun(ActiveRun):
    """The run of a graph, or of any other runnable."""

    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        self.is_graph = False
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

    def open(self, op: Operation, at_ns: int = 0) -> None:
        super().open(op, at_ns)
        if (own := op.state.pop(_OWN, None)) is not None:
            own.prepare_in_run(op)
            if not internal.is_empty(own.hooks):
                internal.add_hooks(op, own.hooks)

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


class Site(NamedTuple):
    """Where a model, a tool, a retriever or an embedder is being called."""

    active: GraphRun  # Outside any runnable's run, its `run` never opens.
    here: Operation | None
    own: Attachment | None  # With hooks or settings that the call would not inherit from `here`.

    @property
    def is_in_a_run(self) -> bool:
        """In that of a runnable, rather than another framework's or the app's own."""
        return bool(internal.start_ns(self.active.run))

    def place(self, op: Op) -> Op:
        op.parent = self.here and self.active.parent(self.here)
        if self.own is not None:
            op.state[_OWN] = self.own
        return op

    def is_in_body_of(self, kind: type[Operation]) -> bool:
        """A hook's own code is not the body."""
        here = self.here
        if not isinstance(here, kind) or internal.end_ns(here):
            return False
        return internal.caused_by(here) == internal.context.causing_hooks()


def adapter() -> Adapter[GraphRun]:
    return Adapter.loaded[LANGCHAIN.name]


def attachment_of(runnable: object) -> Attachment | None:
    return adapter().own_attachment(runnable) or adapter().copied_attachment(runnable)


def adds_hooks(attachment: Attachment | None, here: Operation | None) -> bool:
    """Whether it has hooks that were given to its runnable, and that are not in force here."""
    if attachment is None:
        return False
    known = {hook.identity for hook in internal.all_hooks(adapter().everywhere.hooks)}
    known.update(hook.identity for hook in (internal.hooks_in_force(here) if here else ()))
    return any(hook.identity not in known for hook in internal.all_hooks(attachment.hooks))


def site_of(callee: object, callbacks: Any = None) -> Site | None:
    """None if calls of `callee` are not reported here."""
    own = attachment_of(callee)
    if (found := locate(callbacks)) is not None:
        return Site(*found, own)
    here, attached = entered(), adapter()
    if own is None and attached.everywhere.active:
        own = attached.everywhere
    elif own is None and here is not None and attached.patches.is_active:
        own = Attachment(attached)
    return None if own is None else Site(GraphRun(own, Run("")), here, own)


def locate(callbacks: Any = None) -> tuple[GraphRun, Operation] | None:
    """The nearest runnable's run, and the innermost operation."""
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
