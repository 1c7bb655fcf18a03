"""A crew's kickoff is a `Run`, and so is each agent's work on a task or a kickoff of its own."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import Any, Final

from crewai import Crew, CrewOutput
from crewai.lite_agent_output import LiteAgentOutput

from ...kit import (
    Adapter,
    Call,
    Feature,
    Format,
    Reading,
    Route,
    Run,
    Seam,
    at_step_limit,
    during,
    entered,
    limit,
    peek,
)
from . import blocking, delegation, events, models, tool_classes
from .run import EXECUTORS, LEGACY_EXECUTORS, CrewRun, Method, if_legacy

# Each entry point, and its first parameter. The others, such as `Crew.kickoff_async`, call these.
_ENTRIES: Final = {
    "Crew.kickoff": "inputs",
    "Crew.akickoff": "inputs",
    "Agent.kickoff": "messages",
    "Agent.kickoff_async": "messages",
    "Agent.execute_task": "task",
    "Agent.aexecute_task": "task",
}
_ROLE: Final = "_agent_otel_role"
_BUILT_FROM_TASK: Final = "CrewAI builds the prompt from the task; rewrite the crew's inputs"


def features(adapter: Adapter[CrewRun]) -> list[Feature]:
    def entry(method: str, name: str) -> Seam:
        wrap = adapter.intercept(Run, partial(_run, adapter, name))
        return Seam(f"crewai:{method}", wrap, (name,))

    runs = [
        *(entry(method, name) for method, name in _ENTRIES.items()),
        # `kickoff_for_each` runs copies.
        Seam("crewai:Crew.copy", adapter.copying),
        Seam("crewai:Agent.copy", adapter.copying),
        events.seam(),
    ]

    def forced_answer(module: str) -> Seam:
        wrap = during(CrewRun, _noting_limit)
        return Seam(f"{module}:handle_max_iterations_exceeded", wrap, is_undocumented=True)

    limits = [forced_answer(EXECUTORS), *if_legacy(forced_answer(LEGACY_EXECUTORS))]
    restoring = [
        Seam(f"{module}:apply_checkpoint", partial(_restoring, adapter), is_undocumented=True)
        for module in ("crewai.crew", "crewai.agent.core")
    ]
    # A restored copy is then a run inside its original's, and has the hooks of that.
    nesting = Route([entry("Crew.kickoff_async", "inputs")], loses="the link to a restored copy")
    return [
        Feature("runs", [Route(runs)], sees=(Run,)),
        Feature("copies restored from a checkpoint", [Route(restoring), nesting]),
        Feature("the outcome `stopped` at max_iter", [Route(limits)]),
    ]


class _Outputs(Format[Any]):
    def __init__(self, active: CrewRun, is_task: bool) -> None:
        self._active, self._is_task = active, is_task

    def read(self, op: Run, result: Any) -> Reading:
        return at_step_limit(result) if self._active.has_reached_limit else Reading(result)

    def read_error(self, op: Run, error: BaseException) -> Reading:
        return Reading(failure=blocking.rejection_behind(error))

    def write(self, op: Run, output: Any, original: Any) -> Any:
        """Hooks may give plain text where CrewAI returns an object."""
        if self._is_task or not isinstance(output, str):
            return output
        if isinstance(op.instance, Crew):
            return CrewOutput(raw=output)
        return LiteAgentOutput(raw=output, agent_role=op.instance.role)


def _run(
    adapter: Adapter[CrewRun],
    parameter: str,
    method: Method,
    target: Any,
    /,
    *args: Any,
    **options: Any,
) -> Call | None:
    if isinstance(target, Crew):
        _note_roles(target)
    if adapter.attachment_for(target) is None or _only_forwards(method, target, parameter):
        return None
    if _is_same_run(target):
        return None
    name = _name(target)
    given, *rest = args or (options.pop(parameter, None),)
    is_task = parameter == "task"
    if (active := adapter.begin_run(target, name, given.description if is_task else given)) is None:
        return None
    models.wrap_model_classes(adapter)
    tool_classes.wrap_tool_classes(adapter)
    delegation.follow(active.run)
    if is_task:
        limit(active.run, _BUILT_FROM_TASK, "input", "args")

    def send(run: Run) -> Any:
        return method(target, given if is_task else run.input, *rest, **options)

    return Call(active, active.run, send, _Outputs(active, is_task))


def _only_forwards(method: Method, target: Any, parameter: str) -> bool:
    """Whether this call returns a stream or a coroutine that will call an entry point again."""
    if isinstance(target, Crew):
        return bool(target.stream)
    if parameter != "messages" or inspect.iscoroutinefunction(method):
        return False
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _is_same_run(target: Any) -> bool:
    """Whether this is a retry, or a copy restored from a checkpoint."""
    active = CrewRun.current()
    if active is None or entered() is not active.run:
        return False
    return target is active.run.instance or target is active.restored


def _restoring(adapter: Adapter[CrewRun], apply: Method) -> Method:
    """A kickoff with `from_checkpoint` passes its work to a new crew or agent."""

    def apply_checkpoint(original: Any, *args: Any, **options: Any) -> Any:
        if (restored := apply(original, *args, **options)) is not None:
            adapter.pass_on(original, restored)
            if (active := CrewRun.current()) is not None and active.run.instance is original:
                active.restored = restored
        return restored

    return apply_checkpoint


def _name(target: Any) -> str:
    if isinstance(target, Crew):
        return str(target.name or "crew").strip()
    # A role may have the user's inputs filled in, and those are content.
    template = peek(target, "_original_role", "a role as it was before instrument()")
    return str(template or vars(target).get(_ROLE) or target.role or "crew").strip()


def _note_roles(crew: Any) -> None:
    """Keep each role before the kickoff fills in its inputs, if this release does not."""
    for agent in crew.agents:
        if not hasattr(agent, "_original_role"):
            vars(agent).setdefault(_ROLE, agent.role)


def _noting_limit(active: CrewRun, force_answer: Method, /, *args: Any, **kwargs: Any) -> Any:
    """At its limit CrewAI demands an answer of the model, and reports success."""
    active.has_reached_limit = True
    return force_answer(*args, **kwargs)
