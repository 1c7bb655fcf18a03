"""Running a tool is a `ToolCall`. So is a call that ADK or a callback answers in its place."""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from google.adk.tools import AgentTool, BaseTool, ToolContext

from ...kit import (
    Feature,
    Format,
    Patches,
    Reading,
    Reject,
    Route,
    Seam,
    ToolCall,
    UnknownTool,
    current,
    during,
    field,
    limit,
    note_exception,
    outcomes,
)
from .methods import wrap_bound, wrap_on_lookup
from .run import AdkRun, ToolRequest, waits_for_person

_CONTEXT: Final = "adk.tool_context"  # A key in a call's state.


class _Results(Format[Any]):
    def __init__(self, request: ToolRequest, executed: bool | None = None) -> None:
        self._tool, self._context, self._executed = request.tool, request.context, executed

    def read(self, call: ToolCall, result: Any) -> Reading:
        """ADK reports pauses, refusals and bad arguments alike as a result with an `error`."""
        reading = Reading(result, executed=self._executed)
        confirmation = self._context.tool_confirmation
        if waits_for_person(self._context.actions) or (self._tool.is_long_running and not result):
            return reading._replace(outcome=outcomes.PAUSED)
        if confirmation and not confirmation.confirmed:
            denial = Reject("rejected", by="human")
            return reading._replace(failure=denial, outcome=outcomes.REJECTED)
        if _is_error(result):
            call.output = result
            return reading._replace(failure=call.text)
        return reading

    def write_error(self, call: ToolCall, text: str) -> Any:
        return {"error": text}


def _is_error(result: Any) -> bool:
    return isinstance(result, dict) and bool(
        result.get("error") or result.get("status") in ("error", "ERROR")
    )


def _new_call(request: ToolRequest) -> ToolCall:
    tool, args, context = request
    call = ToolCall(tool.name, dict(args), getattr(context, "function_call_id", None))
    call.instance, call.function = tool, getattr(tool, "func", None)
    call.state[_CONTEXT] = context
    return call


def _is_structured_answer(tool: Any) -> bool:
    return isinstance(tool, _STRUCTURED_ANSWER.value or ())


# Tools that run


async def _run_tool(
    active: AdkRun, run_async: Any, tool: Any, /, *rest: Any, **options: Any
) -> Any:
    context, outer = options.get("tool_context"), current()
    if not _ANNOUNCED.is_chosen:
        agent, call_id = field(context, "agent_name"), field(context, "function_call_id")
        active.judged.add((agent, call_id, tool.name))
    if context is None or "args" not in options or _is_structured_answer(tool):
        return await run_async(tool, *rest, **options)
    if isinstance(outer, ToolCall) and outer.state.get(_CONTEXT) is context:
        # A tool is calling its base class or another tool. Google's and MCP tools do, and return
        # what that raises as their result.
        try:
            return await run_async(tool, *rest, **options)
        except Exception as error:
            note_exception(outer if outer.instance is tool else None, error)
            raise
    # A callback may run other tools with the context of the call that it was given.
    pending = active.pending.get(id(context))
    has_its_args = pending is not None and pending.args is options["args"]
    if pending is not None and (has_its_args or pending.tool is tool):
        del active.pending[id(context)]

    def send(call: ToolCall) -> Any:
        # In place, so that later callbacks see a rewrite.
        args = options["args"] if has_its_args else {}
        args.clear()
        args.update(call.args)
        return run_async(tool, *rest, **{**options, "args": args})

    request = ToolRequest(tool, options["args"], context)
    return await active.call(_new_call(request), send, _Results(request))


_wrap_tool: Final = during(AdkRun, _run_tool)


def wrap_lookalike(active: AdkRun, tool: Any) -> None:
    """A toolset may give objects that are no `BaseTool`, such as proxies."""
    if issubclass(type(tool), BaseTool):
        return
    patches = active.attachment.adapter.patches
    patches.patch_class_of(tool, "run_async", _wrap_tool)
    if "run_async" in getattr(tool, "__dict__", ()):
        patches.patch_once(
            tool, "run_async", lambda own: partial(wrap_bound(tool, own, _wrap_tool))
        )


async def _run_node(active: AdkRun, run_node: Any, /, *args: Any, **options: Any) -> Any:
    """A single-turn agent's tool returns the agent's exception as plain text."""
    try:
        return await run_node(*args, **options)
    except Exception as error:
        if isinstance(call := current(), ToolCall) and isinstance(call.instance, AgentTool):
            call.fail(error)
        raise


# Tools that do not run


def _before_tool(active: AdkRun, run_callbacks: Any, manager: Any, **options: Any) -> Any:
    request = ToolRequest(options["tool"], options["tool_args"], options["tool_context"])
    with active.contain:
        if not _is_structured_answer(request.tool):
            active.pending[id(request.context)] = request
            wrap_lookalike(active, request.tool)
    return run_callbacks(manager, **options)


def _on_tool_error(active: AdkRun, run_callbacks: Any, manager: Any, **options: Any) -> Any:
    request = ToolRequest(options["tool"], options["tool_args"], options["tool_context"])
    is_unknown = type(request.tool) is BaseTool  # ADK's placeholder.
    if active.pending.pop(id(request.context), None) or is_unknown:
        with active.contain:
            active.report(_new_call(request), UnknownTool() if is_unknown else options["error"])
    return run_callbacks(manager, **options)


async def report_skipped(active: AdkRun, event: Any) -> None:
    """Report the calls that `event` answers, if their tools did not run."""
    for answer in event.get_function_responses():
        for key, request in list(active.pending.items()):
            if request.context.function_call_id == answer.id:
                del active.pending[key]
                await _report_answer(active, request, answer)


async def judge_unannounced(active: AdkRun, agent: Any, context: Any, event: Any) -> None:
    """Without `PluginManager`, find in an agent's own events the results that no tool gave.

    An error is left out, as nothing shows whether ADK, a person or a callback has refused.
    """
    if _ANNOUNCED.is_chosen:
        return
    active.judged -= {(agent.name, call.id, call.name) for call in event.get_function_calls()}
    for answer in event.get_function_responses():
        key = (agent.name, answer.id, answer.name)
        if key not in active.judged and not _is_error(answer.response):
            active.judged.add(key)
            await _report_answer(active, await _request_of(active, agent, context, answer), answer)


async def _request_of(active: AdkRun, agent: Any, context: Any, answer: Any) -> ToolRequest:
    tool_context, offered = ToolContext(context, function_call_id=answer.id), []
    with active.contain:
        offered = await agent.canonical_tools(tool_context)
    tool = next((each for each in offered if each.name == answer.name), None)
    events = (each for each in reversed(context.session.events) if each.author == agent.name)
    calls = (call for each in events for call in each.get_function_calls())
    args = next((call.args for call in calls if call.id == answer.id), None)
    return ToolRequest(tool or BaseTool(name=answer.name, description=""), args or {}, tool_context)


async def _report_answer(active: AdkRun, request: ToolRequest, answer: Any) -> None:
    call, form = _new_call(request), _Results(request, executed=False)
    reading = active.contain(form.read)(call, answer.response) or Reading()
    if reading.outcome or reading.failure:  # It awaits approval, or a person or a callback refused.
        call.output = answer.response
        refusal = Reject(str(reading.failure), by="before_tool_callback")
        active.report(
            call, reading.failure if reading.outcome else refusal, outcome=reading.outcome
        )
        return
    # A callback has given a result, and guards decide what the model is told.
    limit(call, "a callback has already answered in the tool's place", "args")
    output = await active.call(call, lambda _: answer.response, form)
    if output is not answer.response:
        answer.response = output if isinstance(output, dict) else {"result": output}
        answer.parts = None


def _install(patches: Patches) -> None:
    wrap_on_lookup(patches, BaseTool, "run_async", _wrap_tool)
    # A call through `super()` or through a class is no lookup on the instance.
    patches.patch_subclasses(BaseTool, "run_async", _wrap_tool)


def _plugin_seam(callback: str, handler: Any, *parameters: str) -> Seam:
    path = f"google.adk.plugins:PluginManager.run_{callback}_callback"
    parameters = ("tool", "tool_args", "tool_context", *parameters)
    return Seam(path, during(AdkRun, handler), parameters, is_undocumented=True)


_RUN: Final = Seam("google.adk.tools:BaseTool.run_async", None, ("args", "tool_context"))
_ANNOUNCED: Final = Route(
    [
        _plugin_seam("before_tool", _before_tool),
        _plugin_seam("on_tool_error", _on_tool_error, "error"),
    ]
)
_STRUCTURED_ANSWER: Final = Seam(
    "google.adk.tools.set_model_response_tool:SetModelResponseTool", is_undocumented=True
)

FEATURES: Final = [
    Feature("tool calls", [Route([_RUN], install=_install)], sees=(ToolCall,)),
    Feature(
        "the tool calls that ADK or a callback answers",
        [_ANNOUNCED, Route(loses="the tool calls that are refused or paused before they run")],
    ),
    Feature("the difference between structured output and a tool", [Route([_STRUCTURED_ANSWER])]),
    Feature(
        "the failures of single-turn agents",
        [Route([Seam("google.adk.tools:ToolContext.run_node", during(AdkRun, _run_node))])],
        only_if="google.adk.workflow",
    ),
]
