"""LangChain and LangGraph.

Callbacks cannot steer, middleware is fixed when an agent is built, and a built agent hides its
model in a closure. So the few methods that run a graph, a node, a model and a tool are wrapped on
their classes for as long as anything is attached. Outside an instrumented graph they do nothing.
"""

from __future__ import annotations

from functools import partial
from typing import Final

from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from langgraph.pregel import Pregel

from ...core.internal import outcomes
from ..frameworks import LANGCHAIN
from ..patching import PatchingAdapter, Seam
from . import completions, events, graphs, models, nodes, tools
from .calls import as_async_generator, as_coroutine, as_function, as_generator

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


class LangChainAdapter(PatchingAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Pregel)

    def seams(self) -> list[Seam]:
        invoked, streamed = partial(graphs.invoked, self), partial(graphs.streamed, self)
        return [
            Seam(f"{_GRAPH}.copy", self.copying),  # For `with_config`.
            Seam(f"{_GRAPH}.invoke", as_function(invoked), _RUNNABLE),
            Seam(f"{_GRAPH}.ainvoke", as_coroutine(invoked), _RUNNABLE),
            Seam(f"{_GRAPH}.stream", as_generator(streamed), _RUNNABLE),
            Seam(f"{_GRAPH}.astream", as_async_generator(streamed), _RUNNABLE),
            Seam(f"{_NODE}.invoke", nodes.watch, _RUNNABLE),
            Seam(f"{_NODE}.ainvoke", nodes.awatch, _RUNNABLE),
            Seam(f"{_MODEL}._generate_with_cache", as_function(models.generated), _GENERATE),
            Seam(f"{_MODEL}._agenerate_with_cache", as_coroutine(models.generated), _GENERATE),
            Seam(f"{_MODEL}.stream", as_generator(models.streamed), _RUNNABLE),
            Seam(f"{_MODEL}.astream", as_async_generator(models.streamed), _RUNNABLE),
            Seam(f"{_MODEL}._iter_v2_events", events.watch, _EVENTS),
            Seam(f"{_MODEL}._aiter_v2_events", events.awatch, _EVENTS),
            Seam(f"{_LLM}.generate", as_function(completions.generated), _COMPLETE),
            Seam(f"{_LLM}.agenerate", as_coroutine(completions.generated), _COMPLETE),
            Seam(f"{_LLM}.stream", as_generator(completions.streamed), _RUNNABLE),
            Seam(f"{_LLM}.astream", as_async_generator(completions.streamed), _RUNNABLE),
            Seam(f"{_TOOLS}:BaseTool.run", as_function(tools.run), _RUN),
            Seam(f"{_TOOLS}:BaseTool.arun", as_coroutine(tools.run), _RUN),
            Seam(f"{_TOOLS}.base:_handle_tool_error", tools.noting_error, ("e",)),
            Seam(f"{_TOOLS}.base:_handle_validation_error", tools.noting_error, ("e",)),
            # These two send a sync tool to a thread; its async hooks belong on the caller's loop.
            Seam(f"{_TOOLS}:StructuredTool.ainvoke", as_coroutine(tools.invoked), _RUNNABLE),
            Seam(f"{_TOOLS}:Tool.ainvoke", as_coroutine(tools.invoked), _RUNNABLE),
        ]


ADAPTER: Final = LangChainAdapter(LANGCHAIN)
