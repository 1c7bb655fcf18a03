"""Where one call of the SDK's `Runner` has got to."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Final

from ...core import internal
from ...core.internal import Operation, Run, Step, Stop, phases
from ..base import Adapter, Attachment, Op
from ..durable.copies import original_of
from .temporal import as_written


class Journey:
    """The runs of the agents that the conversation has passed through, outermost first.

    An agent that is handed to nests in the one that handed over, and so keeps its hooks. There is
    no run until a watched agent is reached.
    """

    __slots__ = ("_adapter", "attachment", "input", "refused", "runs", "session_id", "step")

    def __init__(self, adapter: Adapter, input: Any, session_id: str | None) -> None:
        outer = current_journey.get()
        self._adapter = adapter
        self.attachment: Attachment | None = outer.attachment if outer and outer.runs else None
        self.input = input
        self.runs: list[Run] = []
        self.session_id = session_id
        self.step: Step | None = None
        self.refused: set[str] = set()

    def new_run(self, agent: Any) -> Run | None:
        agent = as_written(agent)
        self.attachment = self._adapter.attachment_for(agent) or self.attachment
        if self.attachment is None or not self.attachment.active:
            return None
        parent = self.runs[-1] if self.runs else None
        input = self.input if parent is None else parent.input
        return self.attachment.run(
            agent.name,
            input,
            session_id=self.session_id,
            instance=original_of(agent),
            parent=parent,
        )

    def child(self, op: Op) -> Op:
        assert self.attachment is not None
        op.parent = self.step or self.runs[-1]
        return self.attachment.prepare(op)

    async def reach(self, agent: Any) -> None:
        """Follow a hand-off, if there was one. Handing back ends the runs in between."""
        instance = original_of(as_written(agent))
        if any(run.instance is instance for run in self.runs):
            while self.runs[-1].instance is not instance:
                await self.runs.pop().aend()
        elif (run := self.new_run(agent)) is not None:
            run._limits = dict.fromkeys(("input", "args", "around"), "it began with a hand-off")
            self.runs.append(run)
            await run.astart()

    async def unwind(
        self, keep: int, output: Any, error: BaseException | None, outcome: str | None = None
    ) -> Any:
        """End the runs that were handed to as the whole ended, and return their output."""
        while len(self.runs) > keep:
            run = self.runs.pop()
            if isinstance(error, Stop) and self.runs and self.runs[-1]._stop is None:
                # The agent that handed over has nothing to go back to.
                self.runs[-1]._stop = error
            run.output = output
            await run.aend(error, outcome)
            output = run.output
        return output


class Turn:
    """One turn. Its step opens with its model call, when the messages are known."""

    __slots__ = ("journey", "model", "scope", "step")

    def __init__(self, journey: Journey) -> None:
        self.journey = journey
        self.step = journey.child(Step())
        self.scope: Operation | None = internal.entered()
        self.model: Any = None

    async def messages(self, input: Any) -> Any:
        """What to send: the step's messages. A retry finds the step open already."""
        step = self.step
        if not step._start_ns:
            step.messages = input
            await step.astart()
            self.journey.step = step
        elif isinstance(step.error, BaseException):
            raise step.error
        return step.messages

    async def abort(self, error: BaseException) -> None:
        await phases.close(self.step, True, error)


current_journey: Final[ContextVar[Journey | None]] = ContextVar("journey", default=None)
current_turn: Final[ContextVar[Turn | None]] = ContextVar("turn", default=None)
