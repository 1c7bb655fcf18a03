"""A call that one of CrewAI's own hooks blocks is `rejected`, not a success or a failure."""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from ...kit import Feature, Reading, Reject, Route, Seam, ToolCall, during, record
from .human_input import asked_a_person
from .run import (
    EXECUTORS,
    LEGACY_EXECUTORS,
    CrewRun,
    HookAborted,
    Method,
    call_here,
    contain,
    if_legacy,
)

_BLOCKED_MODEL_CALL: Final = "LLM call blocked by before_llm_call hook"


def feature() -> Feature:
    dispatched = Seam(
        "crewai.hooks.tool_hooks:dispatch",
        during(CrewRun, _dispatching),
        ("point", "ctx"),
        is_undocumented=True,
    )

    def listed(module: str) -> Seam:
        wrap = during(CrewRun, _listing)
        return Seam(f"{module}:get_before_tool_call_hooks", wrap, is_undocumented=True)

    # Before there was a dispatcher, each of these modules ran the hooks itself.
    modules = ("crewai.utilities.tool_utils", "crewai.hooks.tool_hooks", EXECUTORS)
    inline = [*map(listed, modules), *if_legacy(listed(LEGACY_EXECUTORS))]
    name = "the outcome `rejected` for a tool call that a CrewAI hook blocks"
    return Feature(name, [Route([dispatched]), Route(inline)])


def rejection_behind(error: BaseException) -> Reject | None:
    """Older releases raise a plain `ValueError` for a blocked model call."""
    is_blocked = type(error) is ValueError and str(error) == _BLOCKED_MODEL_CALL
    return Reject(_BLOCKED_MODEL_CALL, "before_llm_call") if is_blocked else None


def _dispatching(
    active: CrewRun, dispatch: Method, /, point: Any, ctx: Any, *args: Any, **options: Any
) -> Any:
    try:
        return dispatch(point, ctx, *args, **options)
    except HookAborted as aborted:
        with contain:
            if point.value == "pre_tool_call":
                _record(active, ctx, aborted.reason, aborted.source)
        raise


def _listing(active: CrewRun, get_hooks: Method) -> list[Method]:
    def run(hook: Method, context: Any) -> Any:
        if (verdict := hook(context)) is False:
            with contain:
                _record(active, context, "before_tool_call hook returned False", hook)
        return verdict

    return [partial(run, hook) for hook in get_hooks()]


def _record(active: CrewRun, context: Any, reason: str, hook: Any) -> None:
    name = hook if isinstance(hook, str) else getattr(hook, "__name__", type(hook).__name__)
    rejection = Reject(reason, "human" if asked_a_person(context) else name)
    if call := call_here(ToolCall):
        record(call, Reading(failure=rejection, executed=False))
    else:
        active.report(ToolCall(context.tool_name, context.tool_input), rejection)
