"""A crew's kickoff is a `Run`, and so is each agent's work on a task or a kickoff of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from crewai import Crew
from crewai.crews.crew_output import CrewOutput
from crewai.lite_agent_output import LiteAgentOutput

from ...core import internal
from ...core.internal import Run, outcomes, run_sync
from ..endings import step_limit
from ..loops import LoopAdapter
from ..patching import Seam
from ..private import peek
from . import delegation, models
from .run import CrewLoop, Halt

# Each way in, and its first parameter. The others, such as `Crew.kickoff_async`, call these.
_ENTRIES: Final = {
    "Crew.kickoff": "inputs",
    "Crew.akickoff": "inputs",
    "Agent.kickoff": "messages",
    "Agent.kickoff_async": "messages",
    "Agent.execute_task": "task",
    "Agent.aexecute_task": "task",
}
_ROLE: Final = "_agent_otel_role"
_BUILT_FROM_TASK: Final = dict.fromkeys(
    ("input", "args"), "CrewAI builds the prompt from the task; rewrite the crew's inputs"
)


def seams(adapter: LoopAdapter) -> list[Seam]:
    return [
        *(
            Seam(f"crewai:{method}", partial(_wrap_entry, adapter, parameter), (parameter,))
            for method, parameter in _ENTRIES.items()
        ),
        Seam("crewai:Agent.interpolate_inputs", _noting_role),
        Seam("crewai.agents.agent_executor:handle_max_iterations_exceeded", _noting_limit),
    ]


def _wrap_entry(adapter: LoopAdapter, parameter: str, method: Callable[..., Any]) -> Any:
    is_async = asyncio.iscoroutinefunction(method)

    async def enter(target: Any, *args: Any, **options: Any) -> Any:
        attachment = adapter.attachment_for(target)
        if attachment is None or _is_same_run(target, parameter, is_async):
            result = method(target, *args, **options)
            return await result if is_async else result
        models.wrap_model_classes(adapter)
        given, *rest = args or (options.pop(parameter, None),)
        is_task = parameter == "task"
        run = attachment.run(
            _name(target), given.description if is_task else given, instance=target
        )
        if is_task:
            run._limits = _BUILT_FROM_TASK

        def start() -> Any:
            return method(target, given if is_task else run.input, *rest, **options)

        with delegation.noting_failure():
            output = await _perform(CrewLoop(attachment, run), start, is_async)
        return output if is_task else _as_output(output, run)

    return enter if is_async else lambda *args, **options: run_sync(enter(*args, **options))


async def _perform(loop: CrewLoop, start: Callable[[], Any], wait: bool) -> Any:
    async def body(run: Run) -> Any:
        try:
            with loop.unwrapping_signals():
                try:
                    result = await start() if wait else start()
                except Halt as halt:
                    raise halt.__cause__ or halt from None
        except BaseException as error:
            await loop.end_step(wait, error)
            raise
        await loop.end_step(wait)
        if loop.limit is not None:
            run.outcome, run.error = outcomes.STOPPED, loop.limit
        return result

    return await loop.run.acall(body) if wait else loop.run.call(lambda run: run_sync(body(run)))


def _is_same_run(target: Any, parameter: str, is_async: bool) -> bool:
    """Whether this call only leads to another way in, or continues the run that it is in."""
    if isinstance(target, Crew) and target.stream:
        return True
    if parameter == "messages" and not is_async and asyncio._get_running_loop() is not None:
        return True
    # A retry, or a copy restored from a checkpoint.
    run = internal.entered()
    return (
        isinstance(run, Run)
        and CrewLoop in run.state
        and (type(run.instance), run.name) == (type(target), _name(target))
    )


def _name(target: Any) -> str:
    if isinstance(target, Crew):
        return str(target.name or "crew").strip()
    # A role may have the user's inputs filled in, and those are content.
    template = peek(target, "_original_role", "a role as it was before instrument()")
    return str(template or vars(target).get(_ROLE) or target.role or "crew").strip()


def _noting_role(interpolate: Callable[..., Any]) -> Callable[..., Any]:
    def watched(agent: Any, *args: Any, **options: Any) -> Any:
        if not hasattr(agent, "_original_role"):
            vars(agent).setdefault(_ROLE, agent.role)
        return interpolate(agent, *args, **options)

    return watched


def _as_output(output: Any, run: Run) -> Any:
    """Hooks may give plain text where CrewAI returns an object."""
    if not isinstance(output, str):
        return output
    if isinstance(run.instance, Crew):
        return CrewOutput(raw=output)
    return LiteAgentOutput(raw=output, agent_role=run.instance.role)


def _noting_limit(force_answer: Callable[..., Any]) -> Callable[..., Any]:
    """At its limit CrewAI demands an answer of the model, and reports success."""

    def watched(*args: Any, **kwargs: Any) -> Any:
        if (loop := CrewLoop.here()) is not None:
            loop.limit = step_limit()
        return force_answer(*args, **kwargs)

    return watched
