"""LangChain and LangGraph.

Callbacks cannot steer, middleware is fixed when an agent is built, and a built agent hides its
model in a closure. So the few methods that run a graph, a node, a model and a tool are wrapped on
their classes for as long as anything is attached. Outside an instrumented graph they do nothing.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from langgraph.pregel import Pregel

from ...kit import (
    Adapter,
    Capability,
    Feature,
    ModelCall,
    Operation,
    Route,
    Run,
    Seam,
    Step,
    ToolCall,
    outcomes,
)
from ..frameworks import LANGCHAIN
from . import completions, events, graphs, models, nodes, tools
from .run import GraphRun

outcomes.register_control_flow(GraphInterrupt, outcomes.PAUSED)
outcomes.register_control_flow(GraphDrained, outcomes.CANCELLED)
outcomes.register_control_flow(GraphRecursionError, outcomes.STOPPED, outcomes.STEP_LIMIT)
outcomes.register_control_flow(ParentCommand, outcomes.OK)

_GRAPH: Final = "langgraph.pregel:Pregel"
_NODE: Final = "langgraph._internal._runnable:RunnableCallable"
_MODEL: Final = "langchain_core.language_models:BaseChatModel"
_LLM: Final = "langchain_core.language_models:BaseLLM"
_TOOLS: Final = "langchain_core.tools"

_RUNNABLE: Final = ("input", "config")
_GENERATE: Final = ("messages", "stop", "run_manager")
_EVENTS: Final = ("messages", "run_manager", "stream")
_COMPLETE: Final = ("prompts", "stop", "callbacks")
_RUN: Final = ("tool_input", "tool_call_id")


class LangChainAdapter(Adapter[GraphRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Pregel)

    def features(self) -> list[Feature]:
        def seams(kind: type[Operation], translate: Any, needs: Any, *paths: str) -> list[Seam]:
            return [Seam(path, self.intercept(kind, translate), needs) for path in paths]

        invoked, streamed = partial(graphs.invoked, self), partial(graphs.streamed, self)
        runs = [
            Seam(f"{_GRAPH}.copy", self.copying),  # For `with_config`.
            *seams(Run, invoked, _RUNNABLE, f"{_GRAPH}.invoke", f"{_GRAPH}.ainvoke"),
            *seams(Run, streamed, _RUNNABLE, f"{_GRAPH}.stream", f"{_GRAPH}.astream"),
        ]
        steps = [
            Seam(f"{_NODE}.invoke", nodes.watch, _RUNNABLE),
            Seam(f"{_NODE}.ainvoke", nodes.awatch, _RUNNABLE),
        ]
        generate = (f"{_MODEL}._generate_with_cache", f"{_MODEL}._agenerate_with_cache")
        model_calls = [
            *seams(ModelCall, models.generated, _GENERATE, *generate),
            *seams(ModelCall, models.streamed, _RUNNABLE, f"{_MODEL}.stream", f"{_MODEL}.astream"),
            Seam(f"{_MODEL}._iter_v2_events", events.watch, _EVENTS),
            Seam(f"{_MODEL}._aiter_v2_events", events.awatch, _EVENTS),
            *seams(
                ModelCall, completions.generated, _COMPLETE, f"{_LLM}.generate", f"{_LLM}.agenerate"
            ),
            *seams(ModelCall, completions.streamed, _RUNNABLE, f"{_LLM}.stream", f"{_LLM}.astream"),
        ]
        # These two send a sync tool to a thread; its async hooks belong on the caller's loop.
        on_threads = (f"{_TOOLS}:StructuredTool.ainvoke", f"{_TOOLS}:Tool.ainvoke")
        tool_calls = [
            *seams(ToolCall, tools.run, _RUN, f"{_TOOLS}:BaseTool.run", f"{_TOOLS}:BaseTool.arun"),
            *seams(ToolCall, tools.invoked, _RUNNABLE, *on_threads),
        ]
        handled_errors = [
            Seam(f"{_TOOLS}.base:_handle_tool_error", tools.noting_error, ("e",)),
            Seam(f"{_TOOLS}.base:_handle_validation_error", tools.noting_error, ("e",)),
        ]
        return [
            Feature("runs", [Route(runs)], sees=(Run,)),
            Feature("steps", [Route(steps)], sees=(Step,), gives=(Capability.STEPS,)),
            Feature("model calls", [Route(model_calls)], sees=(ModelCall,)),
            Feature("tool calls", [Route(tool_calls)], sees=(ToolCall,)),
            Feature("the class of an error that a tool handles itself", [Route(handled_errors)]),
        ]


ADAPTER: Final = LangChainAdapter(LANGCHAIN, GraphRun)
