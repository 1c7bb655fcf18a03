"""`PydanticRun`, and the formats of its results. Every route uses them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Final, Self, TypeVar
from weakref import WeakValueDictionary

from pydantic_ai import DeferredToolRequests, ToolDenied, exceptions
from pydantic_ai.agent import AgentRunResult, CallToolsNode, ModelRequestNode, UserPromptNode
from pydantic_ai.messages import ModelRequest, ToolCallPart, UserPromptPart
from pydantic_ai.toolsets import PrefixedToolset, RenamedToolset
from pydantic_graph import End

from ...core import internal
from ...kit import (
    ActiveRun,
    Attachment,
    Format,
    Operation,
    Reading,
    Reject,
    Run,
    Stop,
    ToolCall,
    UnknownTool,
    field,
    limit,
    outcomes,
    peek,
)
from ...kit.durable.copies import original_of
from ...kit.tool_names import ORIGINAL
from ..frameworks import PYDANTIC_AI
from .durable import in_activity
from .recovery import Results

Op = TypeVar("Op", bound=Operation)

contain: Final = PYDANTIC_AI.contain

STREAMED: Final = "it is streamed straight to its reader"

_TOOL_ERRORS: Final = (exceptions.ToolRetryError, getattr(exceptions, "ToolFailedError", ()))

_by_run_id: Final[WeakValueDictionary[str, Any]] = WeakValueDictionary()


class PydanticRun(ActiveRun):
    run_id: str | None = None  # Pydantic AI's own.
    prompt: Any = None  # Before any hook rewrote it.
    is_requesting = is_in_chain = False  # For `methods.py`.
    # For `sync_streams.py`. The second ends the model call that is being streamed.
    is_never_left = False
    end_stream: Callable[[], Awaitable[None]] | None = None
    is_streamed = False  # Whether the latest model request was.

    def __init__(self, attachment: Attachment, run: Run) -> None:
        super().__init__(attachment, run)
        run.state[PydanticRun] = self  # So that `current` also finds a subclass's runs.

    @classmethod
    def create(
        cls,
        attachment: Attachment,
        agent: Any,
        prompt: Any,
        run_id: str,
        has_own_spans: bool,
        **details: Any,
    ) -> Self:
        run = attachment.run(agent.name or "agent", prompt, instance=original_of(agent), **details)
        if has_own_spans and not isinstance(attachment.spans, bool):
            # An app that turned on Pydantic AI's spans relies on them, as Logfire does.
            internal.leave_span_to_framework(run)
        active = _by_run_id[run_id] = cls(attachment, run)
        active.run_id, active.prompt = run_id, prompt
        return active

    @staticmethod
    def find(ctx: Any) -> PydanticRun | None:
        """The run of a `RunContext` or a graph's state. Its stream may be read in any context."""
        current = PydanticRun.current()
        if current is None and in_activity():  # The run is the workflow's, which reports this call.
            return None
        if (run_id := field(ctx, "run_id")) is None:  # An app may call a toolset with no context.
            return None
        is_current = current is not None and current.run_id == run_id
        return current if is_current else _by_run_id.get(run_id)

    def adopt(self, op: Op) -> Op:
        if op is not self.run and op.parent is None and PydanticRun.current() is not self:
            op.parent = self.step or self.run
        results = self.step and internal.engine_of(self.step)
        if isinstance(op, ToolCall) and isinstance(results, Results) and results.were_recorded:
            internal.set_engine(op, Results(follows_replay=op))
        return super().adopt(op)

    # Steps

    def before_node(self, node: Any) -> None:
        if isinstance(node, UserPromptNode) and self.run.input is not self.prompt:
            node.user_prompt = self.run.input

    async def next_step(self, messages: Any) -> Any:
        """Begin the step of a model request. Returns the messages as hooks left them."""
        if self.step is not None:
            await self.finish_step(self.step.output, final=False)
        return (await self.begin_step(messages)).messages

    async def before_request(self, messages: Any, parameters: Any) -> Any:
        """Returns the messages to send. A route with no capability begins its steps here."""
        return messages

    @contain
    def note_response(self, response: Any, parameters: Any) -> None:
        if self.step is not None:
            self.step.output = response
        for part in response.parts:
            if isinstance(part, ToolCallPart) and part.tool_name not in parameters.tool_defs:
                self.report_call(part, UnknownTool(part.tool_name))

    async def after_node(self, node: Any, following: Any) -> Any:
        """Returns the node to run next, which a hook on the last step may change."""
        if isinstance(following, End) and (step := self.step) is not None:
            if (veto := await self._finish_last_step(output := following.data.output)) is not None:
                return ModelRequestNode(ModelRequest([UserPromptPart(veto)]))
            if step.output is not output:
                return End(replace(following.data, output=step.output))
        elif isinstance(node, CallToolsNode) and isinstance(following, ModelRequestNode):
            self._report_denials(node, following.request)
        return following

    async def before_result(self, result: Any) -> None:
        if self.is_streamed:
            limit(self.run, STREAMED, "output")
        if self.step is not None:  # `run_stream` returns before the last node.
            limit(self.step, STREAMED, "output", "after")
            await self._finish_last_step(result.output)

    async def _finish_last_step(self, output: Any) -> str | None:
        if self.step is not None and isinstance(output, DeferredToolRequests):
            self.step.output, self.step.outcome = output, outcomes.PAUSED
            await self.end_step()
            return None
        return await self.finish_step(output, final=True)

    # Tool calls

    async def call_tool(self, name: str, args: Any, call_id: str, tool: Any, send: Any) -> Any:
        call = ToolCall(name, args, call_id)
        with contain:
            # Toolsets that rename, prefix or combine tools keep the tool that they were given.
            while (source := field(tool, "source_tool")) is not None:
                tool = source
            call.function = field(field(field(tool, "call_func"), "__self__"), "function")
            if call.function is None and tool is not None:
                call.state[ORIGINAL] = _original_name(tool)
        return await self.call(call, lambda call: send(call.args), ToolResults())

    @contain
    def report_call(self, part: Any, error: Exception) -> None:
        self.report(ToolCall(part.tool_name, part.args, part.tool_call_id), error)

    @contain
    def _report_denials(self, node: Any, request: Any) -> None:
        for answer in request.parts:
            # Older releases do not mark the answer, which then comes only from the run's caller.
            given = (node.tool_call_results or {}).get(field(answer, "tool_call_id"))
            if field(answer, "outcome") == "denied" or isinstance(given, ToolDenied):
                for part in node.model_response.tool_calls:
                    if part.tool_call_id == answer.tool_call_id:
                        self.report_call(part, Reject(str(answer.content), by="human"))


class RunResults(Format[Any]):
    def __init__(self, ctx: Any = None) -> None:
        self._ctx = ctx

    def read(self, op: Run, result: Any) -> Reading:
        is_paused = isinstance(result.output, DeferredToolRequests)
        return Reading(result.output, outcome=outcomes.PAUSED if is_paused else None)

    def read_error(self, op: Run, error: BaseException) -> Reading | None:
        # The run's `timeout` arrives as a cancellation, and becomes `RunTimedOut` only later.
        has_timeout = self._ctx is not None and hasattr(exceptions, "RunTimedOut")
        if has_timeout and field(peek(self._ctx, "_cancellation", "a run's timeout"), "timed_out"):
            return Reading(failure=Stop("timed out", by="RunTimedOut"))
        return None

    def write(self, op: Run, output: Any, original: Any) -> Any:
        if original is None:
            return AgentRunResult(output)
        original.output = output
        return original


class ToolResults(Format[Any]):
    def read_error(self, op: ToolCall, error: BaseException) -> Reading:
        """Hooks see the tool's own exception, not the one that Pydantic AI wraps it in."""
        return Reading(failure=error.__cause__ if isinstance(error, _TOOL_ERRORS) else None)


def _original_name(tool: Any) -> str:
    """Undoes what the toolsets around a tool have done to its name, from the outermost."""
    name: str = tool.tool_def.name
    toolset = tool.toolset
    while (wrapped := field(toolset, "wrapped")) is not None:
        if isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        toolset = wrapped
    return name
