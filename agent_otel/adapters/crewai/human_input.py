"""CrewAI waits for a person inside the run: in a hook's question, or for feedback on a task."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Final

from ...core import internal
from ...core.internal import run_sync
from ..patching import Seam
from .run import CrewLoop

_EXECUTOR: Final = "crewai.agents.agent_executor:AgentExecutor"
_ASKED: Final = "_agent_otel_asked_a_person"


def seams() -> list[Seam]:
    return [
        Seam("crewai.hooks.tool_hooks:ToolCallHookContext.request_human_input", _noting_question),
        Seam("crewai.hooks.llm_hooks:LLMCallHookContext.request_human_input", _noting_question),
        # Any provider of feedback is called by the first two, and has the agent work by the others.
        Seam(f"{_EXECUTOR}._handle_human_feedback", partial(_within, _waiting)),
        Seam(f"{_EXECUTOR}._ahandle_human_feedback", partial(_within, _waiting)),
        Seam(f"{_EXECUTOR}._invoke_loop", partial(_within, _working)),
        Seam(f"{_EXECUTOR}._ainvoke_loop", partial(_within, _working)),
    ]


def asked_a_person(hook_context: Any) -> bool:
    return _ASKED in vars(hook_context)


def _noting_question(ask: Callable[..., Any]) -> Callable[..., Any]:
    def watched(ctx: Any, *args: Any, **options: Any) -> Any:
        if CrewLoop.here() is None or (op := internal.current()) is None:
            return ask(ctx, *args, **options)
        vars(ctx)[_ASKED] = True
        with op.waiting():
            return ask(ctx, *args, **options)

    return watched


def _within(
    state: Callable[[CrewLoop], AbstractContextManager[None]], method: Callable[..., Any]
) -> Callable[..., Any]:
    is_async = asyncio.iscoroutinefunction(method)

    async def watched(*args: Any, **kwargs: Any) -> Any:
        loop = CrewLoop.here()
        with state(loop) if loop else nullcontext():
            result = method(*args, **kwargs)
            return await result if is_async else result

    return watched if is_async else lambda *args, **kwargs: run_sync(watched(*args, **kwargs))


@contextmanager
def _waiting(loop: CrewLoop) -> Iterator[None]:
    try:
        with ExitStack() as loop.wait:
            loop.wait.enter_context(loop.run.waiting())
            yield
    finally:
        loop.wait = None


@contextmanager
def _working(loop: CrewLoop) -> Iterator[None]:
    if (wait := loop.wait) is not None:
        wait.close()
    try:
        yield
    finally:
        if wait is not None and loop.wait is wait:
            wait.enter_context(loop.run.waiting())
