"""The capability that is added to each run: it sees the run, its steps and its tools."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import AgentRunResult, DeferredToolRequests, exceptions
from pydantic_ai.agent import CallToolsNode, ModelRequestNode, UserPromptNode
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.capabilities.abstract import DurableTraits
from pydantic_ai.messages import ModelRequest, ToolCallPart, UserPromptPart
from pydantic_graph import End

from ...core import internal
from ...kit import (
    Attachment,
    Format,
    HookError,
    Reading,
    Reject,
    Run,
    Stop,
    ToolCall,
    UnknownTool,
    entered,
    field,
    limit,
    outcomes,
    peek,
)
from ...kit.durable.copies import original_of
from . import durable, outputs
from .models import WatchedModel
from .run import STREAMED, PydanticRun, ToolResults, contain


class _RunResults(Format[Any]):
    def __init__(self, ctx: Any) -> None:
        self._ctx = ctx

    def read(self, op: Run, result: Any) -> Reading:
        is_paused = isinstance(result.output, DeferredToolRequests)
        return Reading(result.output, outcome=outcomes.PAUSED if is_paused else None)

    def read_error(self, op: Run, error: BaseException) -> Reading | None:
        # The run's `timeout` arrives as a cancellation, and gets its name only later.
        if field(peek(self._ctx, "_cancellation", "a run's timeout"), "timed_out"):
            return Reading(failure=Stop("timed out", by="RunTimedOut"))
        return None

    def write(self, op: Run, output: Any, original: Any) -> Any:
        if original is None:
            return AgentRunResult(output)
        original.output = output
        return original


class Translation(AbstractCapability):
    """One run's capability. It is listed last, and so stands nearest to the model and the tools."""

    _active: PydanticRun

    def __init__(self, attachment: Attachment, agent: Any) -> None:
        self._attachment, self._agent = attachment, agent

    def and_companion(self) -> list[Any]:
        return [self, durable.WatchingFromOutside(lambda: self._active)]

    def durable_traits(self) -> Any:
        return DurableTraits(safe_at_runtime=True)

    async def wrap_run(self, ctx: Any, *, handler: Any) -> Any:
        run = self._attachment.run(
            self._agent.name or "agent",
            ctx.prompt,
            session_id=ctx.conversation_id,
            user_id=ctx.user_id,
            instance=original_of(self._agent),
        )
        has_spans = any(isinstance(c, Instrumentation) for c in ctx.capabilities.values())
        if has_spans and not isinstance(self._attachment.spans, bool):
            # Whoever turned on its own spans relies on them, as Logfire does.
            internal.leave_span_to_framework(run)
        active = self._active = PydanticRun(self._attachment, run)
        began = False

        async def send(run: Run) -> Any:
            nonlocal began
            if began:
                raise HookError("an around hook cannot repeat a Pydantic AI run")
            began = True
            durable.refuse_untested_engine(ctx)
            result = await handler()
            if active.is_streamed:
                limit(run, STREAMED, "output")
            if active.step is not None:  # `run_stream` returns before the last node.
                limit(active.step, STREAMED, "output", "after")
                await self._finish_step(result.output)
            return result

        return await active.call(run, send, _RunResults(ctx))

    async def before_node_run(self, ctx: Any, *, node: Any) -> Any:
        if isinstance(node, UserPromptNode) and self._active.run.input is not ctx.prompt:
            node.user_prompt = self._active.run.input
        return node

    async def after_node_run(self, ctx: Any, *, node: Any, result: Any) -> Any:
        if isinstance(result, End) and (step := self._active.step) is not None:
            if (veto := await self._finish_step(output := result.data.output)) is not None:
                return ModelRequestNode(ModelRequest([UserPromptPart(veto)]))
            if step.output is not output:
                return End(replace(result.data, output=step.output))
        elif isinstance(node, CallToolsNode) and isinstance(result, ModelRequestNode):
            with contain:
                self._report_refusals(node.model_response, result.request)
        return result

    async def _finish_step(self, output: Any) -> str | None:
        step = self._active.step
        assert step is not None
        if isinstance(output, DeferredToolRequests):
            step.output, step.outcome = output, outcomes.PAUSED
            await self._active.end_step()
            return None
        return await self._active.finish_step(output, final=True)

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        active = self._active
        active.is_streamed = request_context.streaming
        if active.step is not None:
            await active.finish_step(active.step.output, final=False)
        step = await active.begin_step(messages := list(request_context.messages))
        if step.messages is not messages:
            request_context.messages = step.messages
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        with contain:
            if self._active.step is not None:
                self._active.step.output = response
            known = request_context.model_request_parameters.tool_defs
            for part in response.parts:
                if isinstance(part, ToolCallPart) and part.tool_name not in known:
                    self._report(part, UnknownTool(part.tool_name))
        return response

    def get_wrapper_model(self, model: Any) -> Any:
        # Not `wrap_model_request`: it holds all attempts at once, and its handler runs only once.
        return None if self._active.is_watched_outside else WatchedModel(model, self._active)

    async def wrap_tool_validate(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            return await handler(args)
        except (ValidationError, exceptions.ModelRetry, exceptions.ToolFailed) as error:
            with contain:
                self._report(call, error)
            raise

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        op = ToolCall(call.tool_name, args, call.tool_call_id)
        with contain:
            op.function = _function_of(ctx, call.tool_name)
        return await self._active.call(op, lambda op: handler(op.args), ToolResults())

    async def on_tool_execute_error(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        """The user's own capabilities get it next, and may turn it into a result."""
        if isinstance(op := entered(), ToolCall):
            op.fail(error)
        raise error

    async def wrap_output_validate(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        try:
            return await handler(output)
        except (ValidationError, exceptions.ModelRetry, exceptions.ToolRetryError) as error:
            if output_context.function_name and not ctx.partial_output:
                outputs.report_invalid(self._active, output_context, output, error)
            raise

    async def wrap_output_process(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        with outputs.processing(self._active, output_context, ctx.partial_output):
            return await handler(output)

    def _report_refusals(self, response: Any, request: Any) -> None:
        for answer in request.parts:
            if getattr(answer, "outcome", None) == "denied":
                for part in response.parts:
                    if isinstance(part, ToolCallPart) and part.tool_call_id == answer.tool_call_id:
                        self._report(part, Reject(str(answer.content), by="human"))

    def _report(self, part: Any, error: Exception) -> None:
        call = ToolCall(part.tool_name, part.args, part.tool_call_id)
        self._active.report(call, error)


def _function_of(ctx: Any, name: str) -> Any:
    """Toolsets that rename, prefix or combine tools keep the tool that they were given."""
    tool = (field(ctx.tool_manager, "tools") or {}).get(name)
    while (source := field(tool, "source_tool")) is not None:
        tool = source
    return field(field(field(tool, "call_func"), "__self__"), "function")
