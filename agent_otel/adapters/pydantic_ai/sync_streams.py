"""Ends the runs of `run_stream_sync` in older releases, which never leave `Agent.iter`."""

from __future__ import annotations

import asyncio
from typing import Any, Final

from pydantic_ai.agent import AgentRunResult
from pydantic_graph import End

from ...kit import Feature, Route, Seam
from .run import PydanticRun, RunResults

_STREAM: Final = "pydantic_ai.result:StreamedRunResultSync"


def _wrap_stream(initialise: Any) -> Any:
    """Not `run_stream_sync` itself, which names an agent after a variable in its caller's frame."""

    def wrapper(stream: Any, *args: Any, **kwargs: Any) -> None:
        initialise(stream, *args, **kwargs)
        if (active := PydanticRun.find(stream)) is not None:
            active.is_never_left = True
            if active.end_stream is None:  # It has its result already, as when it has paused.
                result = AgentRunResult(stream.get_output())
                asyncio.get_event_loop().run_until_complete(_end(active, result))

    return wrapper


def _wrap_next(run_node: Any) -> Any:
    async def wrapper(agent_run: Any, node: Any) -> Any:
        following = await run_node(agent_run, node)
        active = PydanticRun.find(agent_run) if isinstance(following, End) else None
        if active is not None and active.is_never_left:
            await _end(active, agent_run.result)
        return following

    return wrapper


async def _end(active: PydanticRun, result: Any) -> None:
    try:
        if active.end_stream is not None:
            await active.end_stream()
        await active.before_result(result)
    except BaseException as error:
        await active.fail(active.run, error)
        raise
    await active.end(active.run, result, RunResults())


ENDINGS: Final = Feature(
    "the end of a run that is streamed synchronously",
    [
        Route([Seam(f"{_STREAM}.__enter__")]),  # It leaves by itself.
        Route(
            [
                Seam(f"{_STREAM}.__init__", _wrap_stream),
                Seam("pydantic_ai.agent:AgentRun.next", _wrap_next),
            ]
        ),
    ],
)
