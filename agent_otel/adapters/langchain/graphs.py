"""A graph's `invoke` or `stream` is a `Run`."""

from __future__ import annotations

from typing import Any, Final

from langchain_core.runnables import RunnableSequence
from langchain_core.runnables.config import merge_configs
from langgraph.constants import END
from langgraph.errors import GraphInterrupt, GraphRecursionError, ParentCommand

from ...core import internal
from ...kit import (
    Adapter,
    Attachment,
    Call,
    Operation,
    Run,
    StreamFormat,
    add_metadata,
    entered,
    field,
    limit,
    outcomes,
)
from .handlers import RunHandler, new_handler
from .node_spans import watch_own_nodes
from .nodes import watch_agent_nodes
from .run import (
    GraphRun,
    Method,
    adds_hooks,
    attachment_of,
    contain,
    hand_over,
    locate,
    was_handed_over,
)

outcomes.register_control_flow(GraphInterrupt, outcomes.PAUSED)
outcomes.register_control_flow(GraphRecursionError, outcomes.STOPPED, outcomes.STEP_LIMIT)
outcomes.register_control_flow(ParentCommand, outcomes.OK)

_UNNAMED: Final = "LangGraph"


def invoked(
    adapter: Adapter[GraphRun],
    method: Method,
    graph: Any,
    /,
    input: Any,
    config: Any = None,
    **options: Any,
) -> Call | None:
    if (active := _begin(adapter, graph, input, config)) is None:
        return None

    def send(run: Run) -> Any:
        hand_over(run, graph)  # It calls `stream`.
        return method(graph, run.input, _with_handler(config, new_handler(run, False)), **options)

    return Call(active, active.run, send)


def streamed(
    adapter: Adapter[GraphRun],
    method: Method,
    graph: Any,
    /,
    input: Any,
    config: Any = None,
    **options: Any,
) -> Call | None:
    if (active := _begin(adapter, graph, input, config)) is None:
        return None

    def send(run: Run) -> Any:
        return method(graph, run.input, _with_handler(config, new_handler(run, True)), **options)

    return Call(active, active.run, send, StreamFormat())


def _with_handler(config: Any, handler: RunHandler) -> Any:
    own = (config or {}).get("callbacks")
    callbacks = merge_configs({"callbacks": own}, {"callbacks": [handler]})["callbacks"]
    return {**(config or {}), "callbacks": callbacks}


def _begin(adapter: Adapter[GraphRun], graph: Any, input: Any, config: Any) -> GraphRun | None:
    if was_handed_over(graph):
        return None
    attachment, parent = adapter.attachment_for(graph), None
    nodes = watch_agent_nodes(graph, adapter.patches)
    _keep_chains_whole(graph)
    if not nodes:
        watch_own_nodes(graph, adapter.patches)
    found = locate(config and config.get("callbacks"))
    # A config that was kept from an ended run does not make this its leftover work.
    if found and (found[1] is entered() or not _has_ended(found[1])):
        outer, here = found
        is_plumbing = graph.name == _UNNAMED and not nodes and isinstance(here, Run)
        is_plumbing = is_plumbing and outer.is_graph
        if is_plumbing and attachment in (None, adapter.everywhere, outer.attachment):
            return None
        attachment = attachment or outer.attachment
        parent = None if _has_ended(here) else outer.parent(here)
    if attachment is None:
        return None
    return _new_run(attachment, graph, input, config, nodes, parent)


def _keep_chains_whole(graph: Any) -> None:
    """LangGraph runs the steps of a node's chain itself, and would leave out its hooks."""
    for name, node in list(graph.nodes.items()):
        if isinstance(node.bound, RunnableSequence) and adds_hooks(attachment_of(node.bound), None):
            graph.nodes[name] = node.copy({"bound": node.bound.with_config()})


def _name_of(graph: Any) -> str:
    """Not a call's own `run_name`, which may differ each time and so make a label of each."""
    name: str = graph.name
    if name != _UNNAMED:
        return name
    is_entrypoint = graph.output_channels == END and len(graph.nodes) == 1
    configured: str | None = (graph.config or {}).get("run_name")
    return configured or (next(iter(graph.nodes)) if is_entrypoint else name)


def _has_ended(op: Operation) -> bool:
    return op.run is None or bool(internal.end_ns(op.run))


def _new_run(
    attachment: Attachment,
    graph: Any,
    input: Any,
    config: Any,
    nodes: dict[Any, str],
    parent: Operation | None,
) -> GraphRun:
    run = attachment.run(_name_of(graph), input, instance=graph, parent=parent)
    internal.mark_as_request(run)
    limit(run, "a graph takes one input; rewrite `input`", "args")
    with contain:
        add_metadata(run, field(config, "metadata"), field(graph.config, "metadata"))
        for source in (graph.config, config):
            thread = ((source or {}).get("configurable") or {}).get("thread_id")
            run.session_id = run.session_id if thread is None else str(thread)
    active = GraphRun(attachment, run)
    active.is_graph, active.agent_nodes = True, nodes
    return active
