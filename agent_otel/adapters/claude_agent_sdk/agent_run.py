"""Rebuilds one agent's steps and model calls from the frames that Claude Code sends."""

from __future__ import annotations

from time import time_ns
from typing import Any, Final, NamedTuple

import anyio

from ...core import internal
from ...core.internal import Hook, ResponseReader, interceptors
from ...kit import (
    ActiveRun,
    Attachment,
    ModelCall,
    Operation,
    Run,
    ToolCall,
    outcomes,
    set_pause_key,
    set_resume_key,
    text_of,
)
from .totals import TokenTotals

MCP_SERVER: Final = "agent_otel.mcp.server"
STRUCTURED_OUTPUT: Final = "StructuredOutput"  # The tool that takes the final answer.
ERROR_TYPE: Final = "error.type"
# Claude Code sends a response and its first tool hook together, so the wait is short.
_RESPONSE_SECONDS: Final = 5
# By HTTP status, because only the main agent's last failure includes the API's error type.
_API_ERROR_TYPES: Final = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}


class ToolRequest(NamedTuple):
    name: str
    args: Any
    at_ns: int


class AgentRun(ActiveRun):
    """A model call opens at its response, backdated. With guards it opens before the request."""

    calls_models_here = False

    def __init__(
        self,
        attachment: Attachment,
        run: Run,
        model: str | None,
        provider: str,
        totals: TokenTotals,
    ) -> None:
        super().__init__(attachment, run)
        self._model, self.provider, self._totals = model, provider, totals
        self.messages: list[Any] = []
        # The model's tool requests that have no result yet, by id.
        self.requested: dict[str, ToolRequest] = {}
        self.guarded_calls: set[str] = set()  # Ids of the calls that reached `PreToolUse`.
        self.has_asked = self.has_structured_output = False
        # For sub-agents. A workflow's agents are unannounced: they appear only in hook events.
        self.agent_id: str | None = None
        self.in_background = self.is_done = self.is_unannounced = False
        self._call: ModelCall | None = None
        self._calls_id: str | None = None
        self._last_retry: object = None
        self._last_call: ModelCall | None = None
        self._expected: ModelCall | None = None  # Opened for guards, with no response yet.
        self._named: anyio.Event | None = None  # While guards wait for that call's model.
        self._asked_at = self._responded_at = self._tool_answered_at = 0
        self._step_is_answered = True

    @staticmethod
    def owning(op: Operation) -> AgentRun:
        assert op.run is not None
        active: AgentRun = op.run.state[AgentRun]
        return active

    def name_session(self, session_id: str | None) -> None:
        """Claude Code chooses the session id after the run has begun."""
        run = self.run
        if session_id and run.session_id != session_id:
            run.session_id = session_id
            set_resume_key(run, (run.name, session_id))
            set_pause_key(run, (run.name, session_id))

    async def next_turn(self, since_ns: int = 0) -> None:
        """Prepare for a model request: end the last call, and begin a step if one is due."""
        await self._end_call()
        if self._step_is_answered:
            await self._end_expected()
            self._step_is_answered, self._asked_at = False, 0
            await self.begin_step(list(self.messages))
        self._asked_at = since_ns or time_ns()

    async def before_request(self) -> None:
        """Claude Code is waiting for a hook's reply, so guards can still prevent the request."""
        self.has_asked = True
        await self.next_turn()
        guards = self.hooks_for(ModelCall)
        if self._expected is None and (guards.before or guards.around):
            self._asked_at, call = 0, self._totals.track(self._new_call(None))
            await self.start(call)
            self._expected = call
            self._named = anyio.Event() if not call.name and _skipped_guards(call) else None

    async def wait_for_model_guards(self) -> None:
        """A tool hook may overtake the response that names the model, which guards need."""
        if (named := self._named) is not None and not self.is_unannounced:
            with anyio.move_on_after(_RESPONSE_SECONDS):
                await named.wait()

    async def read_response(self, part: dict[str, Any]) -> None:
        """Record a raw stream event, or a message. Claude Code sends one message per block."""
        message = part.get("message", {}) if part.get("type") == "message_start" else part
        is_whole = part.get("role") == "assistant"
        if self.is_new(message):
            # No hook came in between: they are off, or the last response was cut short.
            if self._step_is_answered:
                await self.next_turn(max(self._tool_answered_at, self._responded_at))
            self._calls_id, self._step_is_answered = message["id"], True
            await self._begin_call(message.get("model"), part, is_whole)
        elif self._call is not None:
            self._record(self._call, part, is_whole)
        if is_whole:
            self.messages.append(part)
            for block in part.get("content") or ():
                if block.get("type") == "tool_use":
                    request = ToolRequest(block["name"], block.get("input"), time_ns())
                    self.requested[block["id"]] = request

    def read_tool_result(self, block: dict[str, Any]) -> ToolRequest | None:
        """Record a tool's result, and return the request that it answers."""
        self.messages.append({"role": "user", "content": [block]})
        self._tool_answered_at = time_ns()
        return self.requested.pop(block.get("tool_use_id", ""), None)

    def is_new(self, message: dict[str, Any]) -> bool:
        """Whether this message begins a new response."""
        return bool(message.get("id", self._calls_id) != self._calls_id)

    def tools_answered(self) -> None:
        self._step_is_answered = True

    def record_answer(self, text: str) -> None:
        """Record a sub-agent's answer, which has no frame without `forward_subagent_text`."""
        if not self._step_is_answered:
            self._step_is_answered, self._responded_at = True, time_ns()
            self.messages.append({"role": "assistant", "content": [{"type": "text", "text": text}]})
            if self.step is not None:
                self.step.output = self.messages[-1]

    async def record_last_usage(self, usage: Any, first_model: str | None) -> None:
        """A sub-agent's result has its last request's exact usage. That call may be open."""
        last = self._last_call
        model = (last and last.response_model) or first_model
        if not (model and isinstance(usage, dict)):
            return
        if last is not None and last.usage.input_tokens == _input_tokens(usage):
            if last is self._call:
                last.record({"usage": usage})
            return
        await self._end_call()
        answer = self.messages.pop() if self._step_is_answered and self.messages else {}
        responded_at = self._responded_at
        await self._begin_call(model, {**answer, "model": model, "usage": usage}, bool(answer))
        self._responded_at = responded_at
        if answer:
            self.messages.append(answer)

    async def check_final_answer(self) -> str | None:
        """End the final step. Returns a veto's reason, which becomes the next message."""
        if (step := self.step) is None:
            return None
        if (veto := await self.finish_step(step.output, final=True)) is not None:
            self.messages.append({"role": "user", "content": veto})
            self.has_structured_output = False
        return veto

    def _record(self, call: ModelCall, part: dict[str, Any], is_whole: bool) -> None:
        self._responded_at = time_ns()
        earlier = call.output["content"] if call.output else []
        call.record(part)
        if is_whole:
            call.output = {**part, "content": [*earlier, *(part.get("content") or ())]}
            if self.step is not None:
                self.step.output = call.output
        elif not earlier:
            call.output = None
        if "usage" in part or "message" in part:
            self._totals.update_provisional()

    def record_retry(self, kind: str, attempt: int | None) -> None:
        """A request has failed, and Claude Code will send it again by itself."""
        if (retry := (self._calls_id, self.step, attempt)) == self._last_retry:
            return  # A long wait is announced more than once.
        self._last_retry = retry
        call, began_ns = self._new_call(None), self._asked_at
        internal.set_executed(call, True)
        call.attributes[ERROR_TYPE] = kind
        if self._expected is not None:
            began_ns = max(internal.start_ns(self._expected), self._responded_at)
        self.report(call, kind, began_ns=began_ns)
        self._asked_at = self._responded_at = time_ns()

    async def record_failure(self, kind: str) -> None:
        """A request has failed, and Claude Code will not retry it."""
        self.run.attributes[ERROR_TYPE] = kind
        if self._is_cut_off():
            self._expected, self._call = self._call, None
        await self.end_unanswered_call(kind)

    async def end_unanswered_call(self, kind: str | None, outcome: str | None = None) -> None:
        """End the current model call, if no part of its response has arrived."""
        asked_at, self._asked_at = self._asked_at, 0
        call, self._expected = self._expected, None
        attributes = {} if kind is None else {ERROR_TYPE: kind}
        if call is not None:
            call.attributes.update(attributes)
            await call.aend(kind, outcome)
        elif asked_at and self.step is not None:
            call = self._new_call(None)
            internal.set_executed(call, True)
            call.attributes.update(attributes)
            self.report(call, kind, outcome=outcome, began_ns=asked_at)

    def tool_call(self, name: str, args: Any, call_id: str) -> ToolCall:
        server = None
        if name.startswith("mcp__") and name.count("__") > 1:
            _, server, name = name.split("__", 2)
        call = ToolCall(name, args, call_id, parent=self.run)
        if server is not None:
            call.attributes[MCP_SERVER] = server
        return call

    def move_to_background(self) -> None:
        """Let this run outlive the tool call that started it, which would otherwise close it."""
        self.in_background = True
        internal.outlive_parent(self.run)

    def may_outlive_turn(self) -> bool:
        agents = (run.state.get(AgentRun) for run in internal.enclosing_runs(self.run))
        return any(active and active.in_background for active in agents)

    async def end_sub_agent(self, outcome: str | None = None) -> None:
        self.run.output = text_of(self.messages[-1]) if self.messages else None
        await self.finish(None, outcome)

    async def finish(self, error: BaseException | str | None, outcome: str | None) -> None:
        """End the run. An exception from its guards is raised afterwards."""
        if error is None and outcome != outcomes.ERROR:
            self.run.attributes.pop(ERROR_TYPE, None)  # It has recovered from a failed request.
        try:
            await self._end_expected()
            await self._end_call(outcome if self._is_cut_off() else None)
            if (step := self.step) is not None:
                self.step = None
                step.final = error is None and outcome is None and not self.requested
                await step.aend(error, outcome)
        except Exception as refusal:
            await self.fail(self.run, refusal)
            raise
        await self.run.aend(error, outcome)

    def _is_cut_off(self) -> bool:
        call = self._call
        return (
            call is not None
            and bool(internal.first_chunk_ns(call))
            and "gen_ai.response.finish_reasons" not in call.attributes
        )

    def _new_call(self, model: str | None) -> ModelCall:
        # Under the run and not the step, which ends before a sub-agent's last usage is known.
        model = model or (self._last_call.name if self._last_call else None)
        return ModelCall(self._model or model, self.provider, list(self.messages), parent=self.run)

    async def _begin_call(self, model: str | None, part: dict[str, Any], is_whole: bool) -> None:
        expected, self._expected = self._expected, None
        call = self._call = self._last_call = expected or self._totals.track(self._new_call(model))
        asked_at, self._asked_at = self._asked_at, 0
        self._record(call, part, is_whole)
        if expected is None:
            try:
                await self.start(call, at_ns=asked_at)
            except Exception:
                self._call = None
                raise
            if not is_whole:
                call.first_chunk()  # It was recorded before the call had a clock.
        elif model and not call.name:
            try:
                await self._name_late(call, model)
            finally:
                if (named := self._named) is not None:
                    self._named = None
                    named.set()

    async def _name_late(self, call: ModelCall, model: str) -> None:
        """Only the first response names an agent's model. Guards that select by model run now."""
        skipped = _skipped_guards(call)
        call.name = model
        try:
            await interceptors.run_guards(skipped, call, ("messages",), True)
        except Exception as refusal:
            await self.fail(call, refusal)
            raise

    async def _end_call(self, outcome: str | None = None) -> None:
        call, self._call = self._call, None
        if call is not None:
            await call.aend(outcome=outcome, at=None if outcome else self._responded_at)

    async def _end_expected(self) -> None:
        """No frame reported this call. If it was made after all, the totals have its tokens."""
        call, self._expected = self._expected, None
        if call is not None:
            internal.set_executed(call, False)
            await call.aend(outcome=None if self._step_is_answered else outcomes.CANCELLED)


def _skipped_guards(call: ModelCall) -> tuple[Hook, ...]:
    return tuple(hook for hook in internal.chain_of(call).before if not hook.may_select(call))


def error_type(about: dict[str, Any]) -> str:
    """The API's error type for a failed request, or Claude Code's if there was no response."""
    status = about.get("api_error_status") or about.get("error_status") or 0
    known = about.get("api_error_type") or _API_ERROR_TYPES.get(status)
    return str(known or status or about.get("error") or about.get("error_category"))


def _input_tokens(usage: dict[str, Any]) -> int | None:
    (reader := ResponseReader()).read({"usage": usage})
    return reader.usage.input_tokens if reader.usage else None
