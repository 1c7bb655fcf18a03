"""Each call of an LLM is a `ModelCall`; those that an agent's loop makes also begin a `Step`."""

from __future__ import annotations

import inspect
from typing import Any, Final

from crewai import BaseLLM

from ...core import internal
from ...kit import (
    Adapter,
    Feature,
    ModelCall,
    Reading,
    Route,
    Seam,
    Step,
    Usage,
    during,
    entered,
    field,
    gateway_model,
    provider_name,
    record,
    refuse_hosted,
    run_sync,
    steps_taken,
)
from ...kit.recorders import HAS_LATE_RESPONSES
from .run import CrewRun, HookRaised, Method, call_here, contain

# Keys in a call's state.
_LLM: Final = "crewai.llm"
_LATE_USAGE: Final = "crewai.late_usage"

_CALL: Final = Seam("crewai:BaseLLM.call", parameters=("messages", "from_agent"))
_NORMALISE: Final = Seam(
    "crewai.types.usage_metrics:UsageMetrics.from_provider_dict", is_undocumented=True
)


def features() -> list[Feature]:
    totals = Seam("crewai:BaseLLM._track_token_usage_internal", during(CrewRun, _adding_usage))
    return [
        Feature("model calls", [Route([_CALL])], sees=(ModelCall, Step)),
        Feature("a custom LLM's cached and reasoning tokens", [Route([_NORMALISE])]),
        Feature("a custom LLM's tokens that no event reports", [Route([totals])]),
    ]


def wrap_model_classes(adapter: Adapter[CrewRun]) -> None:
    if _CALL.value:
        for name in ("call", "acall"):
            adapter.patches.patch_subclasses(BaseLLM, name, during(CrewRun, _call))


def _call(active: CrewRun, method: Method, llm: Any, /, *args: Any, **options: Any) -> Any:
    if (outer := call_here(ModelCall)) is not None:
        if outer.state[_LLM] is not llm:  # Else a subclass is calling its parent.
            _refuse_hosted(active, llm)
            _begin_next_request(outer, llm)
        return method(llm, *args, **options)
    wait = inspect.iscoroutinefunction(inspect.unwrap(method))
    messages, *rest = args or (options.pop("messages", None),)

    def send(call: ModelCall) -> Any:
        try:
            return method(llm, call.messages, *rest, **options)
        finally:
            _report_late_usage(active, call)

    def ask(messages: Any) -> Any:
        active.raise_deferred()
        _refuse_hosted(active, llm)
        call = active.cancel_with_run(ModelCall(*_identify(llm), messages))
        call.state[_LLM] = llm
        return active.call(call, send) if wait else active.call_sync(call, send)

    if entered() is not active.run or options.get("from_agent") is not active.run.instance:
        return ask(messages)
    turn = _take_turn(active, messages, ask, wait)
    return turn if wait else run_sync(turn)


async def _take_turn(active: CrewRun, history: Any, ask: Method, wait: bool) -> Any:
    agent = active.run.instance

    def is_final(answer: Any) -> bool:
        if agent.planning_enabled or isinstance(answer, list):  # A plan goes on after each answer.
            return False
        # Models without function calling ask for a tool in text.
        is_action = isinstance(answer, str) and "Action Input" in answer
        return not is_action or "Final Answer" in answer

    def follow_up(answer: Any, reason: str) -> Any:
        # In place, because this list is the agent's own.
        history.append({"role": "assistant", "content": str(answer)})
        history.append({"role": "user", "content": reason})
        return history

    limit = steps_taken(active.run) + agent.max_iter
    try:
        return await active.take_turn(history, ask, is_final, follow_up, limit, wait)
    except HookRaised as carrier:
        # Older releases catch it, and retry the task or go on with the plan.
        if isinstance(carrier.__cause__, Exception):
            active.defer(carrier.__cause__)
        raise


def _refuse_hosted(active: CrewRun, llm: Any) -> None:
    with active.carrying():
        refuse_hosted([{"type": name} for name in getattr(llm, "builtin_tools", None) or ()])


def _identify(llm: Any) -> tuple[str, str | None]:
    model = str(field(llm, "model"))
    if field(llm, "is_litellm") and "/" in model:
        return gateway_model(model)
    return model, provider_name(field(llm, "provider"))


@contain
def _begin_next_request(call: ModelCall, llm: Any) -> None:
    """For an LLM that routes or falls back: each request adds up, at its own model's price."""
    internal.next_attempt(call)
    call.response_model, call.provider = _identify(llm)


def _adding_usage(active: CrewRun, add: Method, llm: Any, /, *args: Any, **options: Any) -> Any:
    """Some calls emit no event with their usage, but all of them add it to the LLM's total."""
    record_usage(next(iter((*args, *options.values())), None))
    return add(llm, *args, **options)


@contain
def record_usage(reported: Any) -> None:
    call = entered()
    if not (isinstance(call, ModelCall) and _LLM in call.state):
        return
    counts = _NORMALISE.value(reported) if _NORMALISE.value else reported
    usage = Usage(
        field(counts, "prompt_tokens", "input_tokens") or 0,
        field(counts, "completion_tokens", "output_tokens") or 0,
        # CrewAI fills in zeros where the provider said nothing.
        field(counts, "cached_prompt_tokens") or None,
        field(counts, "cache_creation_tokens") or None,
        field(counts, "reasoning_tokens") or None,
    )
    if not (usage.input_tokens or usage.output_tokens):
        return
    if not internal.end_ns(call):
        record(call, Reading(usage=usage, details={"usage": reported}))
    elif not call.usage:
        call.state[_LATE_USAGE] = usage


@contain
def _report_late_usage(active: CrewRun, cancelled: ModelCall) -> None:
    """A thread finishes its request even if the run is cancelled, and that is paid for."""
    usage = cancelled.state.get(_LATE_USAGE)
    if usage is not None and HAS_LATE_RESPONSES not in cancelled.state:
        call = ModelCall(cancelled.name, cancelled.provider, parent=cancelled.parent)
        call.response_model = cancelled.response_model
        active.report_remainder(call, usage)
