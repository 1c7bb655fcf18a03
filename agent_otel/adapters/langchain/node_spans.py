"""A span for each node of a graph that the user wrote. It is no operation, so hooks miss it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any, Final

from langgraph.constants import END

from ...core import internal
from ...kit import Patches, field
from ...kit.span_only import span_only
from .run import Method, contain, locate
from .runnables import is_graph_part

_SPAN_NAME: Final = "_agent_otel_span_name"  # In the dictionary of what runs a node.
_PREBUILT: Final = "langgraph.prebuilt.chat_agent_executor"


@contain
def watch_own_nodes(graph: Any, patches: Patches) -> None:
    is_entrypoint = graph.output_channels == END and len(graph.nodes) == 1
    agent = getattr(graph.nodes.get("agent"), "bound", None)
    if is_entrypoint or getattr(field(agent, "func", "afunc"), "__module__", None) == _PREBUILT:
        return
    for name, node in graph.nodes.items():
        # The node's function, then its writes and its conditional edges. Its class is private.
        runner = node.node
        if not name.startswith("__") and runner is not node.bound and is_graph_part(type(runner)):
            vars(runner)[_SPAN_NAME] = f"node {name}"
            patches.patch_class_of(runner, "invoke", _watch)
            patches.patch_class_of(runner, "ainvoke", _awatch)
            patches.patch_class_of(runner, "astream", _watch_stream)


def _span(runner: Any) -> AbstractContextManager[None]:
    name = vars(runner).get(_SPAN_NAME)
    if name and (found := locate()) and internal.has_own_span(found[0].run):
        return span_only(name, found[1])
    return nullcontext()


def _watch(invoke: Method) -> Method:
    def wrapper(runner: Any, /, *args: Any, **options: Any) -> Any:
        with _span(runner):
            return invoke(runner, *args, **options)

    return wrapper


def _awatch(ainvoke: Method) -> Method:
    async def wrapper(runner: Any, /, *args: Any, **options: Any) -> Any:
        with _span(runner):
            return await ainvoke(runner, *args, **options)

    return wrapper


def _watch_stream(astream: Method) -> Method:
    """LangGraph reads this in the node's own task, and does nothing between two chunks."""

    async def wrapper(runner: Any, /, *args: Any, **options: Any) -> AsyncIterator[Any]:
        with _span(runner):
            async with aclosing(astream(runner, *args, **options)) as chunks:
                async for chunk in chunks:
                    yield chunk

    return wrapper
