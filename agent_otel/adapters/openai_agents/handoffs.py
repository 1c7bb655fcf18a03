"""The runs of one call of the SDK's `Runner`: its starting agent's, and one for each hand-off."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final

from ...core import internal
from ...kit import (
    ActiveRun,
    Adapter,
    Format,
    Operation,
    Run,
    Stop,
    add_metadata,
    entered,
    inside,
    limit,
    refuse_unseen,
)
from ...kit.attachment import Op
from ...kit.durable.copies import original_of
from .temporal import as_written

STREAMED: Final = "its text has already been streamed"


class AgentRun(ActiveRun):
    """A run that began with a hand-off is never current, so its calls are given their parent."""

    wraps_signals = True

    chain: HandoffChain

    def adopt(self, op: Op) -> Op:
        if op is not self.run:
            op.parent = self.step or self.run
        return super().adopt(op)

    def refuse_unseen(self, what: str, *calls: type[Operation] | Operation) -> None:
        with inside(self.step or self.run):
            refuse_unseen(what, *calls)


@dataclass
class ExpectedRequest:
    """The model request that the SDK's loop has announced."""

    agent: Any
    input: Any
    scope: int  # The `id` of the operation that was current. A reference would keep it in memory.
    was_seen: bool = False

    def matches(self, input: Any) -> bool:
        """False for a call that is not the loop's own: through `super()`, or by a guardrail."""
        return self.scope == id(entered()) and (input is self.input or input == self.input)


class HandoffChain:
    """The runs of the agents that the conversation has passed through, outermost first.

    An agent that is handed to nests in the one that handed over, and so keeps its hooks. There is
    no run until an instrumented agent is reached.
    """

    def __init__(
        self, adapter: Adapter[AgentRun], input: Any, session_id: str | None, is_streamed: bool
    ) -> None:
        self.adapter, self.input, self.session_id = adapter, input, session_id
        self.runs: list[AgentRun] = []
        self.metadata: tuple[Any, ...] = ()
        self.is_streamed, self.is_over = is_streamed, False
        self.request: ExpectedRequest | None = None
        self.provided_model: Any = None  # The latest that a `ModelProvider` returned.
        self.refused_call_ids: set[str] = set()
        # For a streamed run: what runs its loop; or, if the loop starts by itself, what holds it
        # back until the run's `before` hooks have passed.
        self.run_loop: Callable[..., Any] | None = None
        self.admitted: asyncio.Event | None = None

    @property
    def active(self) -> AgentRun | None:
        """The current agent's run. After the end, work that outlives the run keeps its guards."""
        if not self.is_over:
            return self.runs[-1] if self.runs else None
        active = AgentRun.current()
        return active if active is not None and active.chain is self else None

    async def wait_until_admitted(self) -> None:
        if self.admitted is not None:
            await self.admitted.wait()

    def calling_run(self) -> Run | None:
        """The current agent's run, if this code is one of its callbacks, such as a guardrail.

        After a hand-off, the context has only the first agent's run.
        """
        is_in_loop = self.request is not None and self.request.scope == id(entered())
        return self.runs[-1].run if self.runs and is_in_loop else None

    def new_run(self, agent: Any, caller: Run | None = None) -> AgentRun | None:
        agent, outer = as_written(agent), self.runs[-1].run if self.runs else caller
        with inside(outer) if outer else nullcontext():
            active = self.adapter.begin_run(
                agent,
                agent.name,
                self.runs[-1].run.input if self.runs else self.input,
                session_id=self.session_id,
                instance=original_of(agent),
                parent=outer,
            )
        if active is not None:
            active.chain = self
            add_metadata(active.run, *self.metadata)
            self.runs.append(active)
            if self.is_streamed:
                limit(active.run, STREAMED, "output")
        return active

    async def reach(self, agent: Any) -> None:
        """Follow a hand-off, if there was one. Handing back ends the runs in between."""
        instance = original_of(as_written(agent))
        if self.is_over or (self.runs and self.runs[-1].run.instance is instance):
            return
        if self.runs:
            await self.runs[-1].end_step()
        if any(active.run.instance is instance for active in self.runs):
            while (active := self.runs[-1]).run.instance is not instance:
                await self.runs.pop().end(active.run, None)
        elif (reached := self.new_run(agent)) is not None:
            limit(reached.run, "it began with a hand-off", "input", "args", "around")
            await reached.start(reached.run)

    async def end_handoffs(self, first: AgentRun | None, result: Any, form: Format[Any]) -> None:
        """End the runs after `first` with the `Runner`'s result, which their hooks may rewrite."""
        while self.runs and (active := self.runs[-1]) is not first:
            await active.end(active.run, result, form)
            self.runs.pop()

    async def fail_handoffs(
        self, first: AgentRun | None, error: BaseException, form: Format[Any]
    ) -> BaseException:
        """End the runs after `first` with the `Runner`'s exception. Returns the one to raise."""
        while self.runs and (active := self.runs[-1]) is not first:
            error = await self.runs.pop().fail(active.run, error, form)
            if isinstance(error, Stop) and self.runs:
                # The agent that handed over has nothing to go back to.
                internal.stop_run(self.runs[-1].run, error)
        return error


current_chain: Final[ContextVar[HandoffChain | None]] = ContextVar("handoffs", default=None)


def active_run() -> AgentRun | None:
    return chain.active if (chain := current_chain.get()) is not None else None


async def admitted_run() -> AgentRun | None:
    """As `active_run`, for work that may not begin before the run's `before` hooks have passed."""
    if (chain := current_chain.get()) is not None:
        await chain.wait_until_admitted()
    return active_run()
