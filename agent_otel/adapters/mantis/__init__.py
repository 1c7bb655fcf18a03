"""Mantis.

Its hooks see no model call, no end of a failed run and no running tool, and its tracer cannot veto.
Neither reaches a sub-agent or `query()`. So the adapter wraps methods on their classes.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from mantis_agent import Agent, AssistantMessage, BudgetExceededError

from ...kit import (
    Adapter,
    Call,
    Feature,
    Format,
    Reading,
    Reject,
    Route,
    Run,
    Seam,
    StreamFormat,
    ToolCall,
    at_step_limit,
    current,
    outcomes,
    peek,
)
from ..frameworks import MANTIS
from . import models, tools
from .messages import as_message, uses_tools
from .run import AGENT, MantisRun


class MantisAdapter(Adapter[MantisRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent)

    def features(self) -> list[Feature]:
        entries = [
            Seam(f"{AGENT}.{name}", self.intercept(Run, partial(self._run, form)), ("messages",))
            for name, form in (("run", _History), ("run_iter", _Messages), ("stream", _Events))
        ]
        return [Feature("runs", [Route(entries)], sees=(Run,)), *models.FEATURES, *tools.FEATURES]

    def _run(self, form: Any, start: Any, /, agent: Any, messages: Any, **more: Any) -> Call | None:
        if MantisRun.is_running(agent):
            return None
        if (active := self.begin_run(agent, _name_of(agent), list(messages))) is None:
            return None
        active.streams_events = form is _Events

        def send(run: Run) -> Any:
            models.wrap_provider(active)
            if active.streams_events:
                return start(agent, run.input, **more)
            messages[:] = run.input  # Mantis appends to the caller's list, and the caller reads it.
            return start(agent, messages, **more)

        return Call(active, active.run, send, form(active, messages))


def _name_of(agent: Any) -> str:
    """Agents have no name field, so a sub-agent is named after the tool that runs it."""
    if isinstance(name := getattr(agent, "name", None), str):
        return name
    op = current()
    return op.name if isinstance(op, ToolCall) and MantisRun.current() else "mantis"


class _RunFormat(Format[Any]):
    def __init__(self, active: MantisRun, messages: list[Any]) -> None:
        self.active, self.messages = active, messages

    def ending(self, answer: Any) -> Reading:
        active, agent = self.active, self.active.run.instance
        cause = peek(agent, "_stop_cause", "a cancellation")
        if cause == "cancelled":
            return Reading(answer, outcome=outcomes.CANCELLED)
        if cause == "max_steps" or active.step is not None:
            return at_step_limit(answer)
        if active.latest_call is None and agent.max_steps and models.CALLS.is_present:
            return Reading(answer, Reject("the prompt was blocked", "UserPromptSubmit"))
        return Reading(answer)


class _History(_RunFormat):
    """`Agent.run` returns the whole conversation. The output is its last answer."""

    answer: Any = None

    def read(self, op: Run, result: Any) -> Reading:
        answers = (each for each in reversed(self.messages) if isinstance(each, AssistantMessage))
        self.answer = next(answers, None)
        return self.ending(self.answer)

    def write(self, op: Run, output: Any, original: Any) -> Any:
        messages = self.messages
        at = next((i for i, each in enumerate(messages) if each is self.answer), len(messages))
        messages[at : at + 1] = [as_message(output)]
        return messages


class _Messages(_RunFormat, StreamFormat[Any]):
    """`Agent.run_iter` yields each message."""

    _is_answer = False

    def read_chunk(self, op: Run, chunk: Any) -> Reading | None:
        is_reply = isinstance(chunk, AssistantMessage)
        self._is_answer = is_reply and not uses_tools(chunk) and self.active.veto is None
        return Reading(chunk) if is_reply else None

    def read(self, op: Run, result: Iterable[Any]) -> Reading:
        return self.ending(op.output)

    def is_done(self, op: Run) -> bool:
        return self._is_answer


class _Events(_RunFormat, StreamFormat[Any]):
    """`Agent.stream` yields the events of one model call."""

    def read(self, op: Run, result: Iterable[Any]) -> Reading:
        return Reading(self.active.reply)


outcomes.register_control_flow(BudgetExceededError, outcomes.STOPPED)

ADAPTER: Final = MantisAdapter(MANTIS, MantisRun)
