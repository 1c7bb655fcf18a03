"""Exo, and Orbiter as it used to be called.

Its hooks do not fire for a run, miss every kind of early end, and repeat a paid model call if one
raises. So the adapter wraps its entry points, the provider and the tools.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial, wraps
from importlib import import_module
from typing import Any, Final
from weakref import WeakValueDictionary

from ...kit import (
    Adapter,
    Attachment,
    Call,
    Feature,
    Format,
    Halt,
    ModelCall,
    Plan,
    Reading,
    Reject,
    Route,
    Run,
    Seam,
    StreamFormat,
    ToolCall,
    at_step_limit,
    during,
    limit,
    outcomes,
    refuse_unseen,
)
from ...kit.patching import attach_lock
from ..frameworks import EXO
from . import models, tools
from .run import PACKAGES, ExoRun

_SPAWN_SUFFIX: Final = re.compile(r"(?<=_spawn)_[0-9a-f]{8}")  # Random, so unfit for a label.
_PLANNER: Final = "_planner"  # Exo names a planner after its agent, with this suffix.


class ExoAdapter(Adapter[ExoRun]):
    _attached: Final[WeakValueDictionary[int, Any]] = WeakValueDictionary()  # By `id`.

    def accepts(self, target: object) -> bool:
        return any(
            isinstance(target, (exo.Agent, exo.Swarm)) for exo in map(import_module, PACKAGES)
        )

    def attach(self, target: Any, attachment: Attachment) -> Any:
        self._attached[id(target)] = target
        return super().attach(target, attachment)

    def features(self) -> list[Feature]:
        return [feature for package in PACKAGES for feature in self._features_of(package)]

    def _features_of(self, exo: str) -> Iterator[Feature]:
        def entry(path: str, form: Any, inside: Any = None, **details: Any) -> Seam:
            intercept = self.intercept(Run, partial(self._run, form))

            def wrap(start: Any) -> Any:
                return intercept(wraps(start)(during(ExoRun, inside)(start)) if inside else start)

            parameters = ("input", "provider") if inside else ("input",)
            return Seam(f"{exo}.{path}", wrap, parameters, **details)

        entries = [
            entry("agent:Agent.run", _AgentOutput, models.run_with_provider),
            entry("runner:run.stream", _Events, models.stream_with_provider),
            entry("swarm:Swarm.run", _RunResult),
            entry("swarm:Swarm.stream", _Events),
        ]
        yield Feature("runs and model calls", [Route(entries)], sees=(Run, ModelCall))

        # `exo.run` is imported by name, so it cannot be wrapped. It calls `call_runner`, which
        # runs the planner before `Agent.run`, and wraps that method's exceptions in its own.
        def runner(*modules: str) -> list[Route]:
            paths = (f"{module}:call_runner" for module in modules)
            return [Route([entry(path, _RunResult, is_undocumented=True) for path in paths])]

        self._runner = Feature("one run for an agent and its planner", runner("runner", "swarm"))
        yield self._runner
        yield Feature(
            "one run for a group's member and its planner",
            runner("_internal.agent_group"),
            only_if=f"{exo}:SerialGroup",
        )
        planner = [
            Seam(path, self._planning, ("provider",), is_undocumented=True)
            for module in ("runner", "_internal.call_runner")
            for path in [f"{exo}.{module}:prepare_planned_execution"]
        ]
        self._plans = Feature("plans", [Route(planner)], sees=(Plan,))
        yield self._plans
        yield models.steps(exo)
        yield from tools.features(exo)

    def _run(self, form: Any, start: Any, /, agent: Any, input: Any, **options: Any) -> Call | None:
        if ExoRun.is_running(agent) or not self.accepts(agent):
            return None
        if not self._plans.is_present and agent.name.endswith(_PLANNER):
            self._refuse_unguarded_planner(agent)
        if (active := self._begin(agent, input, options.get("conversation_id"))) is None:
            return None
        has_planned = form is _AgentOutput and getattr(agent, "planning_enabled", False)

        def send(run: Run) -> Any:
            # In case its planner was not recognised by name.
            if has_planned and not (self._runner.is_present or self._plans.is_present):
                refuse_unseen("an agent whose planner runs outside its run", ModelCall, ToolCall)
            return start(agent, run.input, **options)

        return Call(active, active.run, send, form(active))

    def _begin(self, agent: Any, input: Any, session_id: str | None = None) -> ExoRun | None:
        session_id = session_id or getattr(agent, "conversation_id", None)
        return self.begin_run(
            agent, _SPAWN_SUFFIX.sub("", agent.name), input, session_id=session_id
        )

    def _planning(self, prepare: Any) -> Any:
        """A planner that starts before its agent's run gets a run, so that guards hold for it."""
        plan = during(ExoRun, _plan)(prepare)

        async def prepare_in_run(agent: Any, input: Any, *args: Any, **options: Any) -> Any:
            is_outside = getattr(agent, "planning_enabled", False) and not ExoRun.is_running(agent)
            if not is_outside or (active := self._begin(agent, input)) is None:
                return await plan(agent, input, *args, **options)
            return await active.call(
                active.run, lambda run: plan(agent, run.input, *args, **options), _Planned()
            )

        return prepare_in_run

    def _refuse_unguarded_planner(self, planner: Any) -> None:
        """Without `prepare_planned_execution`, only its name links a planner to its agent."""
        with attach_lock:
            agents = [a for a in self._attached.values() if a.name + _PLANNER == planner.name]
        if any(map(ExoRun.is_running, agents)):
            return
        for attachment in filter(None, map(self.own_attachment, agents)):
            what = "a planner that runs outside its agent's run"
            refuse_unseen(what, Plan, ModelCall, ToolCall, hooks=attachment.hooks)


class _Planned(Format[Any]):
    """Planning returns the input and the messages for the agent."""

    def read(self, op: Run, result: Any) -> Reading:
        return Reading(result[0])

    def write(self, op: Run, output: Any, original: Any) -> Any:
        return output, original and original[1]


class _RunResult(Format[Any]):
    kind, field = "RunResult", "output"

    def __init__(self, active: ExoRun) -> None:
        self.active = active

    def read(self, op: Run, result: Any) -> Reading:
        return _ending(self.active, getattr(result, self.field))

    def write(self, op: Run, output: Any, original: Any) -> Any:
        if original is None:
            return getattr(self.active.module("types"), self.kind)(**{self.field: output})
        return original.model_copy(update={self.field: output})


class _AgentOutput(_RunResult):
    kind, field = "AgentOutput", "text"


class _Events(StreamFormat[Any]):
    """The output is what the last agent said after its last tool call."""

    def __init__(self, active: ExoRun) -> None:
        self._active, self._speaker = active, None
        self._pieces: list[str] = []

    def read_chunk(self, op: Run, chunk: Any) -> None:
        if chunk.type == "tool_call" or (
            chunk.type == "text" and chunk.agent_name != self._speaker
        ):
            self._pieces.clear()
        if chunk.type == "text":
            self._speaker = chunk.agent_name
            self._pieces.append(chunk.text)

    def read(self, op: Run, result: Iterable[Any]) -> Reading:
        return _ending(self._active, "".join(self._pieces))


def _ending(active: ExoRun, output: Any) -> Reading:
    """At `max_steps`, Exo returns in the middle of a step."""
    return Reading(output) if active.step is None else at_step_limit(output)


async def _plan(
    active: ExoRun, prepare: Any, agent: Any, input: Any, messages: Any, provider: Any, **kw: Any
) -> Any:
    provider = models.unwrapped(provider)  # The planner is a sub-agent, and may copy the provider.
    if not getattr(agent, "planning_enabled", False):
        return await prepare(agent, input, messages, provider, **kw)
    prepared = (input, messages)

    async def send(plan: Plan) -> Any:
        nonlocal prepared
        prepared = await prepare(agent, input, messages, provider, **kw)
        return prepared[0]

    plan = Plan()
    limit(plan, "Exo's plan is text: rewrite its output", "steps")
    try:
        return await active.call(plan, send), prepared[1]
    except Halt:
        if plan.outcome == outcomes.REJECTED and isinstance(plan.error, Reject):
            raise Halt from Reject(plan.error.reason, plan.error.by)  # Exo plans only once.
        raise


ADAPTER: Final = ExoAdapter(EXO, ExoRun)
