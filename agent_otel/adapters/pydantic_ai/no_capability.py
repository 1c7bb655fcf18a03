"""Runs, steps and tool calls for releases before 2, where a capability cannot see them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final

from opentelemetry import trace
from pydantic_ai import DeferredToolRequests, RetryPromptPart
from pydantic_ai.agent import CallToolsNode
from pydantic_ai.toolsets import AbstractToolset
from pydantic_graph import End

from ...core import internal
from ...kit import (
    Attachment,
    InvalidArguments,
    Patches,
    Seam,
    ToolCall,
    add_metadata,
    entered,
    field,
    inside,
    limit,
    outcomes,
    set_pause_key,
    set_resume_key,
)
from . import methods, outputs
from .run import Op, PydanticRun, RunResults, contain

TOOLS: Final = Seam("pydantic_ai.toolsets:AbstractToolset.call_tool", None, ("ctx", "tool"))

_TOOL_PARAMETERS: Final = ("name", "tool_args", "ctx", "tool")
_NO_AROUND: Final = "this release of Pydantic AI cannot hand over a whole run"

_attempt: Final[ContextVar[_Attempt | None]] = ContextVar("agent_otel.attempt", default=None)


class _Run(PydanticRun):
    """Derives from requests and nodes what a capability would be told."""

    final_result: Any = None
    _parameters: Any = None  # Those of the open step's request, until its response is handled.

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._called: set[str] = set()

    def adopt(self, op: Op) -> Op:
        # These releases leave a tool's task running when their run is cancelled.
        return super().adopt(self.cancel_with_run(op) if isinstance(op, ToolCall) else op)

    async def before_request(self, messages: Any, parameters: Any) -> Any:
        # A history processor's own request cannot be told from the node's, so each has a step.
        self._parameters = parameters
        self._called.clear()
        return await self.next_step(messages)

    def before_node(self, node: Any) -> None:
        super().before_node(node)
        if isinstance(node, CallToolsNode) and self._parameters is not None:
            self.note_response(node.model_response, self._parameters)

    async def before_result(self, result: Any) -> None:
        if isinstance(asked := result.output, DeferredToolRequests):  # There is no conversation id.
            ids = frozenset(part.tool_call_id for part in [*asked.calls, *asked.approvals])
            set_pause_key(self.run, ids)
        await super().before_result(result)

    async def call_tool(self, name: str, args: Any, call_id: str, tool: Any, send: Any) -> Any:
        self._called.add(call_id)
        return await super().call_tool(name, args, call_id, tool, send)

    async def after_node(self, node: Any, following: Any) -> Any:
        if not isinstance(node, CallToolsNode):
            return following
        if self._parameters is not None and not isinstance(following, End):
            self._report_invalid(node.model_response, following.request)
        following = await super().after_node(node, following)
        self.final_result = following.data if isinstance(following, End) else None
        return following

    @contain
    def _report_invalid(self, response: Any, request: Any) -> None:
        """Pydantic AI asks for a retry, without calling the toolset, if arguments are invalid."""
        retried = {p.tool_call_id for p in request.parts if isinstance(p, RetryPromptPart)}
        functions = {tool.name for tool in self._parameters.function_tools}
        for part in response.tool_calls:
            if part.tool_name in functions and part.tool_call_id in retried - self._called:
                self.report_call(part, InvalidArguments(part.tool_name))


@asynccontextmanager
async def iterate(
    attachment: Attachment, original: Any, agent: Any, /, user_prompt: Any = None, **options: Any
) -> AsyncIterator[Any]:
    """Stands in for `Agent.iter`. Our run begins inside it, so as to find its id and its span."""
    outer_span, active = trace.get_current_span(), None
    try:
        async with AsyncExitStack() as stack:
            agent_run = await stack.enter_async_context(original(agent, user_prompt, **options))
            has_own_spans = trace.get_current_span() is not outer_span
            active = _Run.create(attachment, agent, user_prompt, agent_run.run_id, has_own_spans)
            add_metadata(active.run, field(agent_run, "metadata"))
            if results := options.get("deferred_tool_results"):
                set_resume_key(active.run, frozenset([*results.calls, *results.approvals]))
            limit(active.run, _NO_AROUND, "around")
            await active.start(active.run)
            with inside(active.run):
                outputs.refuse_unseen_functions(options.get("output_type") or agent.output_type)
                yield agent_run
                if agent_run.result is not None:
                    await active.before_result(agent_run.result)
    except BaseException as error:
        if active is None:  # As when an MCP server cannot be reached.
            failed = _Run.create(attachment, agent, user_prompt, "", has_own_spans=False)
            failed.report(failed.run, error)
        elif (
            not internal.end_ns(active.run)
            and (own := await active.fail(active.run, error)) is not error
        ):
            raise own from None
        raise
    if (result := agent_run.result) is None:  # The caller has left the loop early.
        active.run.outcome = outcomes.CANCELLED
        await active.end(active.run, None)
    else:
        result = await active.end(active.run, result, RunResults())
        if active.final_result is not None:  # `agent_run.result` is built from it at each read.
            active.final_result.output = result.output


@dataclass
class _Attempt:
    """One pass of a tool call through the nested toolsets. Only the outermost reports it."""

    active: PydanticRun
    call_id: str
    failure: Exception | None = None  # The tool's own, which a `WrapperToolset` may replace.

    async def through(self, call_tool: Callable[[], Awaitable[Any]]) -> Any:
        self.failure = None  # A wrapper may be retrying.
        try:
            return await call_tool()
        except Exception as error:
            if self.failure is None and outcomes.control_flow(error) is None:
                self.failure = error
            raise


def install(patches: Patches) -> None:
    methods.patch_models(patches)
    patches.patch_subclasses(AbstractToolset, "call_tool", _wrap_tool)


def _wrap_tool(call_tool: Any) -> Any:
    async def wrapper(toolset: Any, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(_TOOL_PARAMETERS, args, strict=False), **kwargs)
        name, tool_args, ctx, tool = map(named.get, _TOOL_PARAMETERS)
        if (active := PydanticRun.find(ctx)) is None or field(
            field(tool, "tool_def"), "kind"
        ) == "output":
            return await call_tool(toolset, *args, **kwargs)
        call_id, outer = field(ctx, "tool_call_id"), _attempt.get()
        if outer is not None and (outer.active, outer.call_id) == (active, call_id):
            return await outer.through(lambda: call_tool(toolset, *args, **kwargs))

        async def send(args: Any) -> Any:
            token = _attempt.set(attempt := _Attempt(active, call_id))
            try:
                return await call_tool(toolset, name, args, ctx, tool)
            finally:
                _attempt.reset(token)
                if attempt.failure is not None and isinstance(call := entered(), ToolCall):
                    call.fail(attempt.failure)

        return await active.call_tool(str(name), tool_args, call_id, tool, send)

    return wrapper
