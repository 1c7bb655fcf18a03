"""Pydantic AI, through a capability.

A built agent cannot be given one and there is no global list, so `Agent.iter`, through which
every way of running goes, is wrapped to add it to each run.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, Final, Self

from pydantic import ValidationError
from pydantic_ai import Agent, AgentRunResult, DeferredToolRequests, exceptions
from pydantic_ai.agent import CallToolsNode, ModelRequestNode, UserPromptNode, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.capabilities.abstract import DurableTraits
from pydantic_ai.messages import ModelRequest, ToolCallPart, UserPromptPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_graph import End

from ..core import context, lifecycle, outcomes
from ..core.bridge import drive
from ..core.errors import HookError, Reject
from ..core.model_call import ModelCall
from ..core.operations import Run, ToolCall
from ..core.responses import field
from ..core.usage import Usage
from ..core.watchers import notify
from .base import Attachment, Op, Spans, UnknownTool, refusal
from .endings import acall_seeing_failures
from .frameworks import PYDANTIC_AI
from .loops import Loop, LoopAdapter
from .patching import Seam
from .providers import provider_name

outcomes.register_control_flow(exceptions.ApprovalRequired, outcomes.PAUSED)
outcomes.register_control_flow(exceptions.CallDeferred, outcomes.PAUSED)
outcomes.register_control_flow(exceptions.SkipToolExecution, outcomes.OK)
outcomes.register_control_flow(exceptions.UsageLimitExceeded, outcomes.STOPPED)
outcomes.register_control_flow(exceptions.RunTimedOut, outcomes.STOPPED)
outcomes.register_control_flow(exceptions.RunCancelled, outcomes.CANCELLED)

_STREAMED: Final = "it is streamed straight to its reader"


class _Loop(Loop):
    is_streamed = False

    def adopt(self, op: Op) -> Op:
        super().adopt(op)._own_span &= self.run._own_span
        return op


class _Translation(AbstractCapability):
    """One run's capability. It is listed last, and so stands nearest to the model and the tools."""

    _loop: _Loop

    def __init__(self, attachment: Attachment, agent: Any) -> None:
        self._attachment, self._agent = attachment, agent

    def durable_traits(self) -> Any:
        return DurableTraits(safe_at_runtime=True)

    async def wrap_run(self, ctx: Any, *, handler: Any) -> Any:
        run = self._attachment.run(
            self._agent.name or "agent",
            ctx.prompt,
            session_id=ctx.conversation_id,
            user_id=ctx.user_id,
            instance=self._agent,
        )
        if not isinstance(self._attachment.spans, bool):
            # Whoever turned on its own spans relies on them, as Logfire does.
            run._own_span = not any(
                isinstance(c, Instrumentation) for c in ctx.capabilities.values()
            )
        loop = self._loop = _Loop(self._attachment, run)
        began, result = False, None

        async def body(run: Run) -> Any:
            nonlocal began, result
            if began:
                raise HookError("an around hook cannot repeat a Pydantic AI run")
            began = True
            try:
                result = await handler()
            except BaseException as error:
                await loop.end_step(error=error)
                # The run's `timeout` arrives as a cancellation, and gets its name only later.
                if field(field(ctx, "_cancellation"), "timed_out"):
                    await lifecycle.close(run, False, None, outcomes.STOPPED)
                raise
            run._raise_if_stopped()
            if loop.is_streamed:
                run._cannot = {"output": _STREAMED}
            if loop.step is not None:  # `run_stream` returns before the last node.
                loop.step._cannot = {"output": _STREAMED, "after": _STREAMED}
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
            with ADAPTER.contain:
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
        with ADAPTER.contain:
            if self._loop.step is not None:
                self._loop.step.output = response
            known = request_context.model_request_parameters.tool_defs
            for part in response.parts:
                if isinstance(part, ToolCallPart) and part.tool_name not in known:
                    self._report(part, UnknownTool(part.tool_name))
        return response

    def get_wrapper_model(self, model: Any) -> Any:
        # Not `wrap_model_request`: it holds all attempts at once, and its handler runs only once.
        return _WatchedModel(model, self)

    async def wrap_tool_validate(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            return await handler(args)
        except (ValidationError, exceptions.ModelRetry, exceptions.ToolFailed) as error:
            with ADAPTER.contain:
                self._report(call, error)
            raise

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        async def body(op: ToolCall) -> Any:
            try:
                return await handler(op.args)
            except (exceptions.ToolRetryError, exceptions.ToolFailedError) as error:
                if op.error is None and error.__cause__ is not None:
                    op.fail(error.__cause__)
                raise

        op = self._loop.adopt(ToolCall(call.tool_name, args, call.tool_call_id))
        try:
            return await acall_seeing_failures(op, body)
        except Reject as veto:
            if op.outcome != outcomes.REJECTED:
                raise
            return refusal(veto)

    async def on_tool_execute_error(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        """The user's own capabilities hear of it next, and may turn it into a result."""
        if isinstance(op := context.entered(), ToolCall):
            op.fail(error)
        raise error

    def _report_refusals(self, response: Any, request: Any) -> None:
        for answer in request.parts:
            if getattr(answer, "outcome", None) == "denied":
                for part in response.parts:
                    if isinstance(part, ToolCallPart) and part.tool_call_id == answer.tool_call_id:
                        self._report(part, Reject(str(answer.content), by="human"))

    def _report(self, part: Any, error: Exception) -> None:
        call = ToolCall(part.tool_name, part.args, part.tool_call_id)
        lifecycle.report(self._loop.adopt(call), error)


class _WatchedModel(WrapperModel):
    def __init__(self, wrapped: Any, translation: _Translation) -> None:
        super().__init__(wrapped)
        self._translation = translation

    async def __aenter__(self) -> Self:
        return self  # The run has entered the model already.

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def request(self, messages: Any, *args: Any, **kwargs: Any) -> Any:
        async def body(call: ModelCall) -> Any:
            try:
                response = await self.wrapped.request(call.messages, *args, **kwargs)
            except BaseException as error:
                self._read_failure(call, error)
                raise
            self._report_fallbacks(call, response)
            self._read(call, response)
            return response

        return await self._new_call(messages).acall(body)

    @asynccontextmanager
    async def request_stream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = self._new_call(messages)
        call._cannot = {"output": _STREAMED, "around": _STREAMED}
        await call.astart()
        stream = None
        try:
            async with AsyncExitStack() as stack:
                frame = context.enter(call)
                try:
                    opening = self.wrapped.request_stream(call.messages, *args, **kwargs)
                    stream = await stack.enter_async_context(opening)
                except BaseException as error:
                    self._read_failure(call, error)
                    raise
                finally:
                    context.leave(frame)
                self._report_fallbacks(call, stream)
                stream._get_event_iterator = _noting_chunks(stream._get_event_iterator, call)
                try:
                    yield stream
                finally:
                    with ADAPTER.contain:
                        call.output = stream.get()
                        self._read(call, call.output)
        except BaseException as error:
            await call.aend(error)
            raise
        is_whole = getattr(call.output, "state", None) not in ("incomplete", "interrupted")
        await call.aend(outcome=None if is_whole else outcomes.CANCELLED)

    def _new_call(self, messages: Any) -> ModelCall:
        model = self.wrapped
        while isinstance(model, FallbackModel):  # It writes on any span that bears its own name.
            model = model.models[0]
        call = ModelCall(model.model_name, provider_name(model.system), messages)
        return self._translation._loop.adopt(call)

    def _read(self, call: ModelCall, response: Any) -> None:
        call.usage = Usage()  # Its zeros stand for "unknown": the core must not read them.
        with ADAPTER.contain:
            call.response_model = response.model_name
            if isinstance(self.wrapped, FallbackModel):
                call.name = response.model_name or call.name
                call.provider = provider_name(response.provider_name)
            if response.provider_response_id:
                call.attributes["gen_ai.response.id"] = response.provider_response_id
            if response.finish_reason:
                call.attributes["gen_ai.response.finish_reasons"] = [response.finish_reason]
            call.usage = _usage(response.usage)

    def _report_fallbacks(self, call: ModelCall, response: Any) -> None:
        with ADAPTER.contain:
            if isinstance(self.wrapped, FallbackModel):
                self._report_attempts(call, response.failed_attempts or ())

    def _read_failure(self, call: ModelCall, error: BaseException) -> None:
        with ADAPTER.contain:
            if isinstance(error, exceptions.FallbackExceptionGroup) and error.attempts:
                *earlier, last = error.attempts
                self._report_attempts(call, earlier)
                call.name, call.provider = last.model_name, provider_name(last.provider_name)
                call.usage = _usage(last.usage)

    def _report_attempts(self, call: ModelCall, attempts: Any) -> None:
        """The models that a `FallbackModel` moved on from. A discarded answer was paid for."""
        for attempt in attempts:
            op = ModelCall(attempt.model_name, provider_name(attempt.provider_name))
            self._translation._loop.adopt(op).parent = call.parent
            op.usage, op._executed = _usage(attempt.usage), True
            if attempt.error:
                op.attributes["error.type"] = attempt.error.partition(":")[0]
            began = int(attempt.timestamp.timestamp() * 1e9)
            ended = began + int(attempt.duration.total_seconds() * 1e9)
            op._open(began)
            drive(notify(op._chain.on_start, op, False))
            cause = attempt.error or Reject("the answer was discarded", by="fallback_on")
            drive(lifecycle.close(op, False, cause, None, ended))


def _usage(used: Any) -> Usage:
    if used is None or not (used.input_tokens or used.output_tokens):
        return Usage()
    return Usage(
        used.input_tokens,
        used.output_tokens,
        used.cache_read_tokens,
        used.cache_write_tokens,
        used.output_reasoning_tokens,
    )


def _noting_chunks(events: Callable[[], Any], call: ModelCall) -> Callable[[], Any]:
    """A capability that listened for events would make every run stream."""

    async def noted() -> AsyncIterator[Any]:
        source = events()
        try:
            async for event in source:
                call._note_chunk()
                yield event
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()

    return noted


class PydanticAIAdapter(LoopAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | WrapperAgent)

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        super().instrument(_innermost(target), hooks, spans)
        return target

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(_innermost(target))
        return target

    def seams(self) -> list[Seam]:
        return [Seam("pydantic_ai:Agent.iter", self._wrap_iter, ("capabilities",))]

    def _wrap_iter(self, original: Any) -> Any:
        def iterate(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := self.attachment_for(agent)) is not None:
                own = options.get("capabilities") or ()
                options["capabilities"] = [*own, _Translation(attachment, agent)]
            return original(agent, *args, **options)

        return iterate


def _innermost(agent: Any) -> Any:
    return _innermost(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


ADAPTER: Final[PydanticAIAdapter] = PydanticAIAdapter(PYDANTIC_AI, _Loop)
