"""CrewAI waits for a person inside the run: in a hook's question, or for feedback on a task."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Final

from ...kit import Feature, Route, Seam, current, during
from .run import EXECUTOR, LEGACY_EXECUTOR, CrewRun, Method, if_legacy

_ASKED: Final = "_agent_otel_asked_a_person"


def features() -> list[Feature]:
    questions = [
        Seam(f"crewai.hooks:{context}.request_human_input", during(CrewRun, _asking))
        for context in ("ToolCallHookContext", "LLMCallHookContext")
    ]
    # The first two call the provider of feedback, which has the agent work again by the others.
    asks = ("_handle_human_feedback", "_ahandle_human_feedback")
    feedback = [
        *(Seam(f"{EXECUTOR}.{name}", _within(_waiting)) for name in asks),
        Seam(f"{EXECUTOR}.kickoff_async", _within(_working), is_undocumented=True),
        *if_legacy(
            *(Seam(f"{LEGACY_EXECUTOR}.{name}", _within(_waiting)) for name in asks),
            Seam(f"{LEGACY_EXECUTOR}._invoke_loop", _within(_working)),
            Seam(f"{LEGACY_EXECUTOR}._ainvoke_loop", _within(_working)),
        ),
    ]
    return [
        Feature("the time spent on a hook's question", [Route(questions)]),
        Feature("the time spent on a task's feedback", [Route(feedback)]),
    ]


def asked_a_person(hook_context: Any) -> bool:
    return _ASKED in vars(hook_context)


def _asking(active: CrewRun, ask: Method, context: Any, /, *args: Any, **options: Any) -> Any:
    vars(context)[_ASKED] = True
    with (current() or active.run).waiting():
        return ask(context, *args, **options)


def _within(state: Callable[[CrewRun], AbstractContextManager[None]]) -> Method:
    def call(active: CrewRun, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        with state(active):
            return method(*args, **kwargs)

    async def acall(active: CrewRun, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        with state(active):
            return await method(*args, **kwargs)

    def wrap(method: Method) -> Any:
        return during(CrewRun, acall if inspect.iscoroutinefunction(method) else call)(method)

    return wrap


@contextmanager
def _waiting(active: CrewRun) -> Iterator[None]:
    try:
        with ExitStack() as active.wait:
            active.wait.enter_context(active.run.waiting())
            yield
    finally:
        active.wait = None


@contextmanager
def _working(active: CrewRun) -> Iterator[None]:
    if (wait := active.wait) is not None:
        wait.close()
    try:
        yield
    finally:
        if wait is not None and active.wait is wait:
            wait.enter_context(active.run.waiting())
