"""The committee's deliberation is a `Plan`, and so is a plan from the cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from sumospace.committee import CommitteeVerdict
from sumospace.exceptions import ConsensusFailedError
from sumospace.schemas import ExecutionStep

from ...kit import (
    Capability,
    Feature,
    Halt,
    Plan,
    Reject,
    Route,
    Seam,
    Step,
    current,
    during,
    outcomes,
)
from .run import SumoRun


async def _deliberate(active: SumoRun, deliberate: Any, /, *args: Any, **kwargs: Any) -> Any:
    return await _review(active, lambda: deliberate(*args, **kwargs))


async def _on_event(
    active: SumoRun, trigger: Any, registry: Any, event: str, /, *args: Any, **kwargs: Any
) -> None:
    """Wraps the kernel's events, since it would swallow an exception from a registered hook."""
    is_own = current() is active.run
    if is_own and event in ("on_task_complete", "on_task_failed"):
        await active.end_react_loop()
    if event == "on_plan_approved" and args[1].planner_output == "CACHED":

        async def cached() -> Any:
            return args[1]

        if not (verdict := await _review(active, cached)).approved:
            await trigger(registry, "on_plan_rejected", verdict.rejection_reason, verdict)
            raise ConsensusFailedError(f"Committee rejected plan: {verdict.rejection_reason}")
    await trigger(registry, event, *args, **kwargs)
    if is_own and event == "on_plan_approved" and not active.is_streamed:
        active.feedback = [] if active.run.instance.settings.execution_mode == "react" else None


async def _review(active: SumoRun, deliberate: Callable[[], Any]) -> Any:
    verdict = CommitteeVerdict(False, None, rejection_reason="a hook left no plan")

    async def send(plan: Plan) -> Any:
        nonlocal verdict
        verdict = await deliberate()
        plan.steps, plan.reasoning = list(verdict.plan.steps), verdict.plan.reasoning
        if not verdict.approved:
            by = "critic" if verdict.rejection_reason.startswith("Critic") else "resolver"
            plan.reject(verdict.rejection_reason or verdict.resolver_output, by)
        return verdict.plan

    plan, active.latest_call = Plan(), None
    try:
        await active.call(plan, send)
    except Halt:
        if plan.outcome != outcomes.REJECTED or not isinstance(plan.error, Reject):
            raise
        verdict.approved, verdict.rejection_reason = False, plan.error.reason
    if isinstance(plan.error, Reject):
        active.plan_rejection = plan.error
    elif verdict.approved:
        verdict.plan.steps = [ExecutionStep.model_validate(step) for step in plan.steps]
    return verdict


_DELIBERATE: Final = Seam("sumospace.committee:Committee.deliberate", during(SumoRun, _deliberate))
_EVENTS: Final = Seam(
    "sumospace.hooks:HookRegistry.trigger", during(SumoRun, _on_event), ("event",)
)

FEATURES: Final = (
    Feature("new plans", [Route([_DELIBERATE])], sees=(Plan,)),
    Feature(
        "cached plans and the react loop's steps",
        [Route([_EVENTS])],
        sees=(Plan, Step),
        gives=(Capability.STEPS,),
    ),
)
