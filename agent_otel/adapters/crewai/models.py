"""Each call of an LLM is a `ModelCall`; those that an agent's loop makes also begin a `Step`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from crewai.llms.base_llm import BaseLLM
from crewai.types.usage_metrics import UsageMetrics

from ...core import internal
from ...core.internal import ModelCall, Reject, Usage, run_sync
from .. import bills, clients
from ..hosted import refuse_hosted
from ..loops import LoopAdapter
from ..patching import Seam
from ..providers import gateway_model, provider_name
from .run import CrewLoop, call_here, contain, halt

Send = Callable[[Any], Any]

# In a call's state.
_ASKED: Final = "crewai.llm"
_LATE_USAGE: Final = "crewai.late_usage"


def seams() -> list[Seam]:
    return [Seam("crewai.llms.base_llm:BaseLLM._track_token_usage_internal", _overhearing_usage)]


def wrap_model_classes(adapter: LoopAdapter, kind: Any = BaseLLM) -> None:
    """Each provider has its own `call`, and is imported only when somebody uses it."""
    for subclass in kind.__subclasses__():
        adapter.wrap_once(subclass, "call", _wrap_call)
        adapter.wrap_once(subclass, "acall", _wrap_call)
        wrap_model_classes(adapter, subclass)


def _wrap_call(method: Callable[..., Any]) -> Any:
    is_async = asyncio.iscoroutinefunction(method)

    async def call(llm: Any, *args: Any, **options: Any) -> Any:
        loop, outer = CrewLoop.here(), call_here(ModelCall)
        if outer and outer.state[_ASKED] is not llm:
            _refuse_hosted(llm)
            _delegate(outer, llm)
        if loop is None or outer:  # A subclass may be calling its parent.
            result = method(llm, *args, **options)
            return await result if is_async else result
        messages, *rest = args or (options.pop("messages", None),)

        def send(messages: Any) -> Any:
            return method(llm, messages, *rest, **options)

        is_turn = internal.entered() is loop.run and options.get("from_agent") is loop.run.instance
        return await (_take_turn if is_turn else _ask)(loop, llm, messages, send, is_async)

    return call if is_async else lambda *args, **options: run_sync(call(*args, **options))


async def _take_turn(loop: CrewLoop, llm: Any, messages: Any, send: Send, wait: bool) -> Any:
    """Ask the model, again each time that a hook vetoes finishing: CrewAI would stop there."""
    agent, veto = loop.run.instance, None
    for _ in range(max(agent.max_iter, 1)):
        with _halting():
            step = await loop.begin_step(messages, wait)
        try:
            answer = await _ask(loop, llm, step.messages, send, wait)
        except Exception as error:
            await loop.end_step(wait, error)
            raise
        with _halting():
            veto = await loop.answered(step, answer, _is_final(agent, answer), wait)
        if veto is None:
            return step.output
        # This list is the agent's own history.
        messages.append({"role": "assistant", "content": str(answer)})
        messages.append({"role": "user", "content": veto})
    with _halting():
        raise Reject(str(veto), final=True)


async def _ask(loop: CrewLoop, llm: Any, messages: Any, send: Send, wait: bool) -> Any:
    _refuse_hosted(llm)
    call = clients.listen(loop.adopt(ModelCall(*_identify(llm), messages)), loop.attachment)
    call.state[_ASKED] = llm
    try:
        return await loop.perform(call, lambda: send(call.messages), wait)
    finally:
        if (usage := call.state.get(_LATE_USAGE)) is not None:
            _add_remainder(loop, call, usage)


def _refuse_hosted(llm: Any) -> None:
    with _halting():
        refuse_hosted([{"type": name} for name in getattr(llm, "builtin_tools", None) or ()])


@contain
def _add_remainder(loop: CrewLoop, cancelled: ModelCall, usage: Usage) -> None:
    """A thread finishes its request even if the run is cancelled, and that is paid for."""
    call = ModelCall(cancelled.name, cancelled.provider, parent=cancelled.parent)
    call.response_model = cancelled.response_model
    call._record_responses(cancelled.state.get(bills.HEARD_LATE, ()))
    loop.report_remainder(call, call.usage or usage)


@contain
def _delegate(call: ModelCall, llm: Any) -> None:
    """An LLM that routes or falls back: each request adds up, at its own model's price."""
    call._set_attempt_aside()
    call.response_model, call.provider = _identify(llm)


def _identify(llm: Any) -> tuple[str, str | None]:
    if llm.is_litellm and "/" in llm.model:
        return gateway_model(llm.model)
    return llm.model, provider_name(llm.provider)


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise halt(error) from error


def _is_final(agent: Any, answer: Any) -> bool:
    if agent.planning_enabled or isinstance(answer, list):  # A plan goes on after each answer.
        return False
    # Models without function calling ask for a tool in text.
    return not isinstance(answer, str) or "Action Input" not in answer or "Final Answer" in answer


def _overhearing_usage(track: Callable[..., Any]) -> Callable[..., Any]:
    """Some calls emit no event with their usage, but all of them add it to the LLM's total."""

    def watched(llm: Any, usage_data: Any) -> Any:
        record_usage(usage_data)
        return track(llm, usage_data)

    return watched


@contain
def record_usage(reported: Any) -> None:
    call = internal.entered()
    if not (isinstance(call, ModelCall) and _ASKED in call.state):
        return
    if (counts := UsageMetrics.from_provider_dict(reported)) and counts.total_tokens:
        usage = Usage(
            counts.prompt_tokens,
            counts.completion_tokens,
            # CrewAI fills in zeros where the provider said nothing.
            counts.cached_prompt_tokens or None,
            counts.cache_creation_tokens or None,
            counts.reasoning_tokens or None,
        )
        if not call._end_ns:
            bills.tell(call, usage, details={"usage": reported})
        elif not call._usage:
            call.state[_LATE_USAGE] = usage
