"""LangChain and LangGraph.

Callbacks cannot steer, middleware is fixed when an agent is built, and a built agent hides its
model in a closure. So the methods that run a graph, a node, a chain, a model, a tool and a search
are wrapped on their classes for as long as anything is attached. LangGraph may be absent.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from langchain_core.runnables import Runnable

from ...kit import (
    Adapter,
    EmbeddingCall,
    Feature,
    ModelCall,
    Operation,
    Patches,
    Retrieval,
    Route,
    Run,
    Seam,
    ToolCall,
    outcomes,
)
from ..frameworks import LANGCHAIN
from . import chains, completions, copies, embeddings, events, models, retrievals, runnables, tools
from .handlers import GRAPH_CALLBACKS
from .run import GraphRun

_GRAPH: Final = "langgraph.pregel:Pregel"
_MODEL: Final = "langchain_core.language_models:BaseChatModel"
_LLM: Final = "langchain_core.language_models:BaseLLM"
_TOOLS: Final = "langchain_core.tools"
_DRAINED: Final = Seam("langgraph.errors:GraphDrained")

_RUNNABLE: Final = ("input", "config")


class LangChainAdapter(Adapter[GraphRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Runnable) and not runnables.is_graph_part(type(target))

    def features(self) -> list[Feature]:
        # Chains come last, so that a model's run is opened around its call.
        calls = [*self._model_calls(), *self._tool_calls(), *self._searches()]
        return [*self._graphs(), *calls, self._chains()]

    def _chains(self) -> Feature:
        route = Route(copies.SEAMS, install=partial(chains.watch, self))
        return Feature("runs of chains", [route], sees=(Run,))

    def _searches(self) -> list[Feature]:
        stores = Route([retrievals.STORE], install=partial(retrievals.watch_stores, self))
        embedders = Route([embeddings.BASE], install=partial(embeddings.watch, self))
        return [
            Feature("searches of vector stores", [stores], sees=(Retrieval,)),
            Feature("embeddings", [embedders], sees=(EmbeddingCall,)),
        ]

    def _graphs(self) -> list[Feature]:
        if not runnables.GRAPHS:
            return []
        from . import graphs, nodes

        runs = [
            Seam(f"{_GRAPH}.copy", self.copying),  # For `with_config`.
            *self._both(Run, _GRAPH, "invoke", partial(graphs.invoked, self)),
            *self._both(Run, _GRAPH, "stream", partial(graphs.streamed, self)),
        ]

        def cancel_on_drain(patches: Patches) -> None:
            outcomes.register_control_flow(_DRAINED.value, outcomes.CANCELLED)

        drains = Route([_DRAINED], install=cancel_on_drain)
        return [
            Feature("runs", [Route(runs, install=nodes.watch_tool_nodes)], sees=(Run,)),
            Feature("pauses", [Route([GRAPH_CALLBACKS]), Route()]),
            Feature("drained runs", [drains], only_if=_DRAINED.path),
        ]

    def _model_calls(self) -> list[Feature]:
        # The first sees each request of a batch, and a rewrite before LangChain's callbacks do.
        each = ("messages", "stop", "run_manager")
        batch = ("messages", "stop", "callbacks")
        requests = [
            Route(self._both(ModelCall, _MODEL, "_generate_with_cache", models.generated, each)),
            Route(self._both(ModelCall, _MODEL, "generate", models.generated_batch, batch)),
        ]
        others = [
            *self._both(ModelCall, _MODEL, "stream", models.streamed),
            *self._both(
                ModelCall, _LLM, "generate", completions.generated, ("prompts", "callbacks")
            ),
            *self._both(ModelCall, _LLM, "stream", completions.streamed),
        ]
        return [
            Feature("chat models' calls", requests, sees=(ModelCall,)),
            Feature("streamed and text-completion calls", [Route(others)], sees=(ModelCall,)),
            events.feature(_MODEL),
        ]

    def _tool_calls(self) -> list[Feature]:
        run = ("tool_input", "tool_call_id")
        calls = self._both(ToolCall, f"{_TOOLS}:BaseTool", "run", tools.run, run)
        # These two send a sync tool to a thread; its async hooks belong on the caller's loop.
        for kind in ("StructuredTool", "Tool"):
            wrap = self.intercept(ToolCall, tools.invoked, is_async=True)
            calls.append(Seam(f"{_TOOLS}:{kind}.ainvoke", wrap, _RUNNABLE))
        handlers = [
            Seam(f"{_TOOLS}.base:_handle_{kind}_error", tools.noting_error, ("e",))
            for kind in ("tool", "validation")
        ]
        return [
            Feature("tool calls", [Route(calls)], sees=(ToolCall,)),
            Feature("the class of an error that a tool handles itself", [Route(handlers)]),
        ]

    def _both(
        self,
        kind: type[Operation],
        owner: str,
        method: str,
        translate: Any,
        parameters: tuple[str, ...] = _RUNNABLE,
    ) -> list[Seam]:
        """A method and its async twin."""
        twin = f"_a{method[1:]}" if method.startswith("_") else f"a{method}"
        return [
            Seam(f"{owner}.{name}", self.intercept(kind, translate, name == twin), parameters)
            for name in (method, twin)
        ]


ADAPTER: Final = LangChainAdapter(LANGCHAIN, GraphRun)
