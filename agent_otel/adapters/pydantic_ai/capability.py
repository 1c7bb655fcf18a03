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
from ...core.internal import HookError, Reject, Run, Stop, ToolCall, field, outcomes, phases
from ..base import Attachment, UnknownTool, refusal
from ..durable.copies import original_of
from ..private import peek
from . import durable, outputs
from .loop import STREAMED, PydanticLoop, contain, use_tool
from .models import WatchedModel


class Translation(AbstractCapability):
    """One run's capability. It is listed last, and so stands nearest to the model and the tools."""

    _loop: PydanticLoop

    def __init__(self, attachment: Attachment, agent: Any) -> None:
        self._attachment, self._agent = attachment, agent

    def and_companion(self) -> list[Any]:
        return [self, durable.WatchingFromOutside(lambda: self._loop)]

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
        if not isinstance(self._attachment.spans, bool):
            # Whoever turned on its own spans relies on them, as Logfire does.
            run._own_span = not any(
                isinstance(c, Instrumentation) for c in ctx.capabilities.values()
            )
        loop = self._loop = PydanticLoop(self._attachment, run)
        began, result = False, None

        async def body(run: Run) -> Any:
            nonlocal began, result
            if began:
                raise HookError("an around hook cannot repeat a Pydantic AI run")
            began = True
            durable.refuse_untested_engine(ctx)
            try:
                result = await handler()
            except BaseException as error:
                await loop.end_step(error=error)
                # The run's `timeout` arrives as a cancellation, and gets its name only later.
                if field(peek(ctx, "_cancellation", "a run's timeout"), "timed_out"):
                    await phases.close(run, False, Stop("timed out", by="RunTimedOut"))
                raise
            run._raise_if_stopped()
            if loop.is_streamed:
                run._limits = {"output": STREAMED}
            if loop.step is not None:  # `run_stream` returns before the last node.
                loop.step._limits = {"output": STREAMED, "after": STREAMED}
                await self._finish_step(result.output)
            if isinstance(result.output, DeferredToolRequests):
                run.outcome = outcomes.PAUSED
            return result.output

        output = await run.acall(body)
        if result is None:  # An `around` hook answered in the agent's place.
            return AgentRunResult(output)
        result.output = output
        return result

    async def before_node_run(self, ctx: Any, *, node: Any) -> Any:
        if isinstance(node, UserPromptNode) and self._loop.run.input is not ctx.prompt:
            node.user_prompt = self._loop.run.input
        return node

    async def after_node_run(self, ctx: Any, *, node: Any, result: Any) -> Any:
        if isinstance(result, End) and (step := self._loop.step) is not None:
            if (veto := await self._finish_step(output := result.data.output)) is not None:
                return ModelRequestNode(ModelRequest([UserPromptPart(veto)]))
            if step.output is not output:
                return End(replace(result.data, output=step.output))
        elif isinstance(node, CallToolsNode) and isinstance(result, ModelRequestNode):
            with contain:
                self._report_refusals(node.model_response, result.request)
        return result

    async def _finish_step(self, output: Any) -> str | None:
        step = self._loop.step
        assert step is not None
        if isinstance(output, DeferredToolRequests):
            step.output, step.outcome = output, outcomes.PAUSED
            await self._loop.end_step()
            return None
        return await self._loop.answered(step, output, final=True)

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        loop = self._loop
        loop.is_streamed = request_context.streaming
        if loop.step is not None:
            await loop.answered(loop.step, loop.step.output, final=False)
        step = await loop.begin_step(messages := list(request_context.messages))
        if step.messages is not messages:
            request_context.messages = step.messages
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        with contain:
            if self._loop.step is not None:
                self._loop.step.output = response
            known = request_context.model_request_parameters.tool_defs
            for part in response.parts:
                if isinstance(part, ToolCallPart) and part.tool_name not in known:
                    self._report(part, UnknownTool(part.tool_name))
        return response

    def get_wrapper_model(self, model: Any) -> Any:
        # Not `wrap_model_request`: it holds all attempts at once, and its handler runs only once.
        return None if self._loop.is_watched_outside else WatchedModel(model, self._loop.adopt)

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
        op = self._loop.adopt(ToolCall(call.tool_name, args, call.tool_call_id))
        with contain:
            op.function = _function_of(ctx, call.tool_name)
        try:
            return await use_tool(op, handler)
        except Reject as veto:
            if op.outcome != outcomes.REJECTED:
                raise
            return refusal(veto)

    async def on_tool_execute_error(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        """The user's own capabilities hear of it next, and may turn it into a result."""
        if isinstance(op := internal.entered(), ToolCall):
            op.fail(error)
        raise error

    async def wrap_output_validate(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        try:
            return await handler(output)
        except (ValidationError, exceptions.ModelRetry, exceptions.ToolRetryError) as error:
            if output_context.function_name and not ctx.partial_output:
                outputs.report_invalid(self._loop, output_context, output, error)
            raise

    async def wrap_output_process(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        with outputs.processing(self._loop, output_context, ctx.partial_output):
            return await handler(output)

    def _report_refusals(self, response: Any, request: Any) -> None:
        for answer in request.parts:
            if getattr(answer, "outcome", None) == "denied":
                for part in response.parts:
                    if isinstance(part, ToolCallPart) and part.tool_call_id == answer.tool_call_id:
                        self._report(part, Reject(str(answer.content), by="human"))

    def _report(self, part: Any, error: Exception) -> None:
        call = ToolCall(part.tool_name, part.args, part.tool_call_id)
        phases.report(self._loop.adopt(call), error)


def _function_of(ctx: Any, name: str) -> Any:
    """Toolsets that rename, prefix or combine tools keep the tool that they were given."""
    tool = (field(ctx.tool_manager, "tools") or {}).get(name)
    while (source := field(tool, "source_tool")) is not None:
        tool = source
    return field(field(field(tool, "call_func"), "__self__"), "function")
