"""Ends steps. A step is one turn of the SDK's loop, and begins with its first model call."""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from agents import items

from ...kit import Capability, Feature, Route, Seam, limit
from .handoffs import STREAMED, AgentRun, HandoffChain, active_run

_NEXT_STEPS: Final = ("NextStepFinalOutput", "NextStepRunAgain")


class _UserMessage(items.RunItemBase[Any]):  # type: ignore[misc]
    """For releases that have no `InputItem`."""

    type = "input_item"


def _turn_route(whole: str, streamed: str, module: str) -> Route:
    final, again = (Seam(f"{module}:{name}") for name in _NEXT_STEPS)
    turns = [
        Seam(path, partial(_wrap_turn, final, again, path == streamed), is_undocumented=True)
        for path in (whole, streamed)
    ]
    return Route([*turns, final, again])


def _wrap_turn(final: Seam, again: Seam, is_streamed: bool, original: Any) -> Any:
    async def run_turn(*args: Any, **kwargs: Any) -> Any:
        try:
            result = await original(*args, **kwargs)
        except BaseException as error:
            if (active := active_run()) is not None:
                await active.end_step(error=error)
            raise
        if (active := active_run()) is None or (step := active.step) is None:
            return result
        if not isinstance(result.next_step, final.value):
            await active.finish_step(result.model_response, False)
            if not hasattr(result.next_step, "interruptions"):  # Else it pauses with its run.
                await active.end_step()
            return result
        if is_streamed:
            limit(step, STREAMED, "output")
        if (reason := await active.finish_step(result.next_step.output, True)) is None:
            result.next_step.output = step.output
        else:
            _ask_again(active, result, reason)
            result.next_step = again.value()
        return result

    return run_turn


def _ask_again(active: AgentRun, result: Any, reason: str) -> None:
    assert active.chain.request is not None
    kind = getattr(items, "InputItem", _UserMessage)
    message = kind(active.chain.request.agent, {"role": "user", "content": reason})
    result.new_step_items.append(message)
    if getattr(result, "session_step_items", None) is not None:
        result.session_step_items.append(message)
    active.veto = None  # The SDK's loop follows it up, and enforces `max_turns`.


async def note_response(chain: HandoffChain, response: Any) -> None:
    if _FROM_RUN_HOOKS.is_chosen and (active := chain.active) is not None:
        await active.finish_step(response, False)


async def note_final_output(chain: HandoffChain, output: Any) -> None:
    if _FROM_RUN_HOOKS.is_chosen and (active := chain.active) is not None:
        await active.finish_step(output, True)


_FROM_RUN_HOOKS: Final = Route(
    lacks=dict.fromkeys(
        (Capability.REJECT_STEP, Capability.REWRITE_STEP),
        "the SDK's RunHooks cannot change how a turn ends",
    )
)

FEATURE: Final = Feature(
    "the end of each turn",
    [
        _turn_route(
            "agents.run:run_single_turn",
            "agents.run_internal.run_loop:run_single_turn_streamed",
            "agents.run_internal.run_steps",
        ),
        _turn_route(
            "agents.run:AgentRunner._run_single_turn",
            "agents.run:AgentRunner._run_single_turn_streamed",
            "agents._run_impl",
        ),
        _FROM_RUN_HOOKS,
    ],
)
