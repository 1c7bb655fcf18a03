"""The capability that is added to each run. It sees the run, its steps and its tools."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Final

from pydantic import ValidationError
from pydantic_ai import exceptions
from pydantic_ai.capabilities import AbstractCapability, Instrumentation

from ...kit import Attachment, HookError, Run, ToolCall, add_metadata, entered, field
from . import durable, outputs
from .run import PydanticRun, RunResults

_INVALID: Final = (
    ValidationError,
    exceptions.ModelRetry,
    getattr(exceptions, "ToolFailed", ValidationError),
)


class SafeAtRuntime(AbstractCapability):
    """A durable engine refuses a capability that is added to one run, unless it says this."""

    _safe_at_runtime = True  # What releases without `durable_traits` read.

    def durable_traits(self) -> Any:
        return replace(super().durable_traits(), safe_at_runtime=True)


class _DeferringRun(PydanticRun):
    # These releases give what `wrap_tool_execute` raises to the user's `on_tool_execute_error`,
    # which may swallow a guard's crash.
    defers_tool_errors = True


class Capability(SafeAtRuntime):
    """One run's. It is listed last, and so is nearest to the model and the tools."""

    run_class: ClassVar[type[PydanticRun]] = _DeferringRun
    active: PydanticRun

    def __init__(self, attachment: Attachment, agent: Any, output_type: Any) -> None:
        self._attachment, self._agent, self._output_type = attachment, agent, output_type

    @classmethod
    def iterate(
        cls, attachment: Attachment, original: Any, agent: Any, /, *args: Any, **options: Any
    ) -> Any:
        """Stands in for `Agent.iter`."""
        ours = cls(attachment, agent, options.get("output_type")).to_add()
        options["capabilities"] = [*(options.get("capabilities") or ()), *ours]
        return original(agent, *args, **options)

    def to_add(self) -> list[Any]:
        return [self]

    async def wrap_run(self, ctx: Any, *, handler: Any) -> Any:
        active = self.active = self.run_class.create(
            self._attachment,
            self._agent,
            ctx.prompt,
            ctx.run_id,
            has_own_spans=any(isinstance(c, Instrumentation) for c in ctx.capabilities.values()),
            session_id=ctx.conversation_id,
            user_id=field(ctx, "user_id"),
        )
        add_metadata(active.run, field(ctx, "metadata"))
        began = False

        async def send(run: Run) -> Any:
            nonlocal began
            if began:
                raise HookError("an around hook cannot repeat a Pydantic AI run")
            began = True
            durable.refuse_untested_engine(ctx)
            outputs.refuse_unseen_functions(self._output_type or self._agent.output_type)
            await active.before_result(result := await handler())
            return result

        return await active.call(active.run, send, RunResults(ctx))

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        self.active.is_streamed = bool(field(request_context, "streaming"))
        messages = list(request_context.messages)
        if (rewritten := await self.active.next_step(messages)) is not messages:
            request_context.messages = rewritten
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        self.active.note_response(response, request_context.model_request_parameters)
        return response

    async def wrap_tool_validate(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            return await handler(args)
        except _INVALID as error:
            self.active.report_call(call, error)
            raise

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        tool = (field(field(ctx, "tool_manager"), "tools") or {}).get(call.tool_name)
        return await self.active.call_tool(call.tool_name, args, call.tool_call_id, tool, handler)

    async def on_tool_execute_error(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        """The user's own capabilities get the error next, and may turn it into a result."""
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
                outputs.report_invalid(
                    self.active, ctx, output_context.function_name, output, error
                )
            raise

    async def wrap_output_process(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        with outputs.processing(ctx):
            return await handler(output)
