"""One agent's loop inside Claude Code, pieced together from the messages that it sends."""

from __future__ import annotations

from time import time_ns
from typing import Any, Final

from ...core.lifecycle import report
from ...core.model_call import ModelCall
from ...core.operation import Operation
from ...core.operations import Run, ToolCall
from ...core.responses import field, text_of
from ...core.usage import Usage
from ..base import Attachment
from ..loops import Loop
from .ledger import Ledger

MCP_SERVER: Final = "agent_otel.mcp.server"


class Thread(Loop):
    """Nothing announces a model call, so one is opened when its answer begins, and backdated."""

    def __init__(
        self, attachment: Attachment, run: Run, model: str | None, provider: str, ledger: Ledger
    ) -> None:
        super().__init__(attachment, run)
        self._model, self._provider, self._ledger = model, provider, ledger
        self.messages: list[Any] = []
        # What the model has asked for and not yet had an answer to, by id.
        self.requested: dict[str, Any] = {}
        self.judged: set[str] = set()  # The calls that guards have been asked about.
        # Of a sub-agent.
        self.agent_id: str | None = None
        self.in_background = self.is_done = False
        self._call: ModelCall | None = None
        self._calls_id: str | None = None
        self._last_call: ModelCall | None = None
        self._asked_at = self._heard_at = 0
        self._step_is_answered = True
        self._earlier_input = self._earlier_output = 0

    @staticmethod
    def of(op: Operation) -> Thread:
        assert op.run is not None
        thread: Thread = op.run.state[Thread]
        return thread

    def name_session(self, session_id: str | None) -> None:
        """Claude Code picks it after the run has begun."""
        run = self.run
        if session_id and run.session_id != session_id:
            run.session_id = session_id
            run._resumes = run._pauses_as = (run.name, session_id)

    async def next_turn(self) -> None:
        """The model is about to be asked."""
        self._asked_at = time_ns()
        await self._end_call()
        if self._step_is_answered:
            self._step_is_answered = False
            await self.begin_step(list(self.messages))

    async def hear(self, part: dict[str, Any]) -> None:
        """Take in a raw stream event, or a message: Claude Code sends one for each block."""
        message = part.get("message", {}) if part.get("type") == "message_start" else part
        is_whole = part.get("role") == "assistant"
        if is_whole:
            self.messages.append(part)
            blocks = part.get("content") or ()
            self.requested.update({b["id"]: b for b in blocks if b.get("type") == "tool_use"})
        if message.get("id", self._calls_id) != self._calls_id:
            if self._step_is_answered:  # With no tool in between, as after a cut-off answer.
                await self.next_turn()
            self._calls_id, self._step_is_answered = message["id"], True
            call = self._new_call(message.get("model"))
            self._record(call, part, is_whole)
            await self._start_call(call)
        elif self._call is not None:
            self._record(self._call, part, is_whole)

    def hear_answer(self, text: str) -> None:
        """A sub-agent's messages that ask for no tool are not sent, unless the user wants them."""
        if not self._step_is_answered:
            self._step_is_answered, self._heard_at = True, time_ns()
            self.messages.append({"role": "assistant", "content": [{"type": "text", "text": text}]})
            if self.step is not None:
                self.step.output = self.messages[-1]

    async def hear_last_request(self, usage: Any, first_model: str | None) -> None:
        """A sub-agent's result has the exact usage of that one, which we may have heard of."""
        last = self._last_call
        model = (last and last.response_model) or first_model
        if not (model and isinstance(usage, dict)):
            return
        if last is not None and last.usage.input_tokens == _input_tokens(usage):
            if last is self._call:
                last.record({"usage": usage})
            return
        await self._end_call()
        call = self._new_call(model)
        call.record({"model": model, "usage": usage})
        is_answered = self._step_is_answered and self.messages
        call.output = call.messages.pop() if is_answered else None
        await self._start_call(call)

    async def judge_answer(self) -> str | None:
        """The agent means to finish. If a hook vetoes that, the reason is its next message."""
        if (step := self.step) is None:
            return None
        if (veto := await self.answered(step, step.output, final=True)) is not None:
            self.messages.append({"role": "user", "content": veto})
            await self.next_turn()
        return veto

    def _record(self, call: ModelCall, part: dict[str, Any], is_whole: bool) -> None:
        self._heard_at = time_ns()
        earlier = call.output["content"] if call.output else []
        call.record(part)
        if is_whole:
            call.output = {**part, "content": [*earlier, *(part.get("content") or ())]}
            if self.step is not None:
                self.step.output = call.output
        elif not earlier:
            call.output = None

    def unanswered(self, error: BaseException | str | None, outcome: str | None = None) -> None:
        """Record the call that is under way, if it has not said anything yet."""
        asked_at, self._asked_at = self._asked_at, 0
        if asked_at and self.step is not None:
            call = self._new_call(None)
            call._executed = True
            report(call, error, outcome, asked_at)

    async def answer(self, call_id: str) -> None:
        """A tool call has been dealt with. After the last of a turn's, the next turn begins."""
        self.requested.pop(call_id, None)
        if not self.requested:
            await self.next_turn()

    def tool_call(self, name: str, args: Any, call_id: str) -> ToolCall:
        server = None
        if name.startswith("mcp__") and name.count("__") > 1:
            _, server, name = name.split("__", 2)
        call = ToolCall(name, args, call_id, parent=self.run)
        if server is not None:
            call.attributes[MCP_SERVER] = server
        return self.attachment.prepare(call)

    def reconcile(self, total: Any) -> None:
        """Messages may carry the output count of their first chunk. The run's total is final."""
        if (call := self._call) is not None and isinstance(field(total, "output_tokens"), int):
            covers_these_calls = _input_tokens(total) == (
                self._earlier_input + (call.usage.input_tokens or 0)
            )
            if covers_these_calls:
                call.record(
                    {"usage": {"output_tokens": total["output_tokens"] - self._earlier_output}}
                )

    def add_remainder(self, model: str, usage: Usage) -> None:
        """Tokens that no message told of."""
        self.report_remainder(ModelCall(model, self._provider, parent=self.run), usage)

    def move_to_background(self) -> None:
        """It then outlives the tool call that started it, which would otherwise close it."""
        self.in_background = True
        if (call := self.run.parent) is not None and call._children:
            call._children.pop(self.run, None)

    def may_outlive_turn(self) -> bool:
        threads = (run.state.get(Thread) for run in self.run._and_outer_runs())
        return any(thread and thread.in_background for thread in threads)

    async def hand_back(self, outcome: str | None = None) -> None:
        """End a sub-agent."""
        self.run.output = text_of(self.messages[-1]) if self.messages else None
        await self.finish(None, outcome)

    async def finish(self, error: BaseException | str | None, outcome: str | None) -> None:
        """End the run. What its guards raise is raised, once it has ended."""
        try:
            await self._end_call(outcome if self._is_cut_off() else None)
            if (step := self.step) is not None:
                self.step = None
                step.final = error is None and outcome is None and not self.requested
                await step.aend(error, outcome)
        except Exception as refusal:
            await self.run.aend(refusal)
            raise
        await self.run.aend(error, outcome)

    def _is_cut_off(self) -> bool:
        call = self._call
        return (
            call is not None
            and bool(call._first_chunk_ns)
            and "gen_ai.response.finish_reasons" not in call.attributes
        )

    def _new_call(self, model: str | None) -> ModelCall:
        # Under the run and not the step, which ends before the run's total is known.
        call = ModelCall(self._model or model, self._provider, list(self.messages), parent=self.run)
        return self.attachment.prepare(call)

    async def _start_call(self, call: ModelCall) -> None:
        self._call = self._last_call = self._ledger.watch(call)
        asked_at, self._asked_at = self._asked_at, 0
        await call.astart(asked_at or None)

    async def _end_call(self, outcome: str | None = None) -> None:
        call, self._call = self._call, None
        if call is not None:
            self._earlier_input += call.usage.input_tokens or 0
            self._earlier_output += call.usage.output_tokens or 0
            await call.aend(outcome=outcome, at=None if outcome else self._heard_at)


def _input_tokens(usage: dict[str, Any]) -> int:
    kinds = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return sum(usage.get(kind) or 0 for kind in kinds)
