"""A graph's `invoke` or `stream` is a `Run`."""

from __future__ import annotations

from typing import Any, Final

from langchain_core.runnables.config import merge_configs
from langgraph.constants import END

from ...core import internal
from ...core.internal import Operation, Run, outcomes
from ..base import Adapter, Attachment
from .calls import Call, Method
from .nodes import agent_nodes
from .scope import RunHandler, Scope, contain, hand_over, locate, was_handed_over

_UNNAMED: Final = "LangGraph"


class GraphCall(Call):
    op: Run

    def __init__(self, run: Run, config: Any, options: dict[str, Any]) -> None:
        self.op, self._config, self._options = run, config or {}, options
        self.calls_stream = False

    def send(self, method: Method) -> Any:
        run = self.op
        if self.calls_stream:
            hand_over(run, run.instance)
        handler = RunHandler(run, is_streamed=not self.calls_stream)
        own = self._config.get("callbacks")
        callbacks = merge_configs({"callbacks": own}, {"callbacks": [handler]})["callbacks"]
        config = {**self._config, "callbacks": callbacks}
        return method(run.instance, run.input, config, **self._options)

    def read(self, result: Any) -> Any:
        self.drained()
        return result

    def drained(self) -> None:
        # Retry middleware turns any exception into an answer, a `Stop` too.
        self.op._raise_if_stopped()


def invoked(adapter: Adapter, /, *args: Any, **kwargs: Any) -> GraphCall | None:
    if (call := streamed(adapter, *args, **kwargs)) is not None:
        call.calls_stream = True
    return call


def streamed(
    adapter: Adapter, graph: Any, /, input: Any, config: Any = None, **options: Any
) -> GraphCall | None:
    if was_handed_over(graph):
        return None
    attachment, parent = adapter.attachment_for(graph), None
    nodes = agent_nodes(graph)
    found = locate(config and config.get("callbacks"))
    # A config that was kept from an ended run does not make this its leftover work.
    if found and (found[1] is internal.entered() or not _has_ended(found[1])):
        outer, here = found
        is_plumbing = graph.name == _UNNAMED and not nodes and isinstance(here, Run)
        if is_plumbing and attachment in (None, adapter.everywhere, outer.attachment):
            return None
        attachment = attachment or outer.attachment
        parent = None if _has_ended(here) else outer.parent(here)
    if attachment is None:
        return None
    return GraphCall(_new_run(attachment, graph, input, config, nodes, parent), config, options)


def _name_of(graph: Any) -> str:
    """Not a call's own `run_name`, which may differ each time and so make a label of each."""
    name: str = graph.name
    if name != _UNNAMED:
        return name
    is_entrypoint = graph.output_channels == END and len(graph.nodes) == 1
    configured: str | None = (graph.config or {}).get("run_name")
    return configured or (next(iter(graph.nodes)) if is_entrypoint else name)


def _has_ended(op: Operation) -> bool:
    return op.run is None or bool(op.run._end_ns)


def _new_run(
    attachment: Attachment,
    graph: Any,
    input: Any,
    config: Any,
    nodes: dict[Any, str],
    parent: Operation | None,
) -> Run:
    run = attachment.run(_name_of(graph), input, instance=graph, parent=parent)
    run._limits = {"args": "a graph takes one input; rewrite `input`"}
    with contain:
        for source in (graph.config, config):
            thread = ((source or {}).get("configurable") or {}).get("thread_id")
            run.session_id = run.session_id if thread is None else str(thread)
    run.state[Scope] = Scope(attachment, nodes)
    run._at_end(_end_last_step)
    return run


@contain
def _end_last_step(run: Operation) -> None:
    """A turn whose tool calls were not all answered ends as its run does."""
    scope: Scope = run.state[Scope]
    step, scope.step = scope.step, None
    if step is not None:
        step.end(run.error, outcomes.STOPPED if run.outcome == outcomes.REJECTED else run.outcome)
