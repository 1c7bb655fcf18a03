"""LangChain and LangGraph.

Callbacks cannot steer, middleware is fixed when an agent is built, and a built agent hides its
model in a closure. So the few methods that run a graph, a node, a model and a tool are wrapped on
their classes for as long as anything is attached. Outside an instrumented graph they do nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph._internal._runnable import RunnableCallable
from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from langgraph.pregel import Pregel

from ...core import outcomes
from ..base import Adapter, Attachment
from ..frameworks import LANGCHAIN
from . import graphs, models, nodes, tools
from .seams import as_async_generator, as_coroutine, as_function, as_generator

outcomes.register_control_flow(GraphInterrupt, outcomes.PAUSED)
outcomes.register_control_flow(GraphDrained, outcomes.CANCELLED)
outcomes.register_control_flow(GraphRecursionError, outcomes.STOPPED)
outcomes.register_control_flow(ParentCommand, outcomes.OK)

_COPIED: Final = "_agent_otel_copied_attachment"


class LangChainAdapter(Adapter):
    def __init__(self) -> None:
        super().__init__(LANGCHAIN)
        self._patches = Attachment(self)
        self._users = 0

    def accepts(self, target: object) -> bool:
        return isinstance(target, Pregel)

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if (copied := _copied_attachment(target)) is not None:
            attachment.configure(copied.hooks, copied.spans if attachment.spans is None else None)
        self.attach_everywhere(attachment)
        return target

    def attach_everywhere(self, attachment: Attachment) -> None:
        if not self._users:
            self._wrap_classes()
        self._users += 1
        attachment.on_detach(self._release)

    def attachment_for(self, target: Any) -> Attachment | None:
        own = self.own_attachment(target) or _copied_attachment(target)
        return own or super().attachment_for(target)

    def uninstrument(self, target: Any) -> Any:
        vars(target).pop(_COPIED, None)
        return super().uninstrument(target)

    def _release(self) -> None:
        self._users -= 1
        if not self._users:
            self._patches.detach()

    def _wrap_classes(self) -> None:
        patch = self._patches.patch
        patch(Pregel, "copy", self._copying)
        patch(Pregel, "invoke", as_function(partial(graphs.invoked, self)))
        patch(Pregel, "ainvoke", as_coroutine(partial(graphs.invoked, self)))
        patch(Pregel, "stream", as_generator(partial(graphs.streamed, self)))
        patch(Pregel, "astream", as_async_generator(partial(graphs.streamed, self)))
        patch(RunnableCallable, "invoke", nodes.watch)
        patch(RunnableCallable, "ainvoke", nodes.awatch)
        patch(BaseChatModel, "_generate_with_cache", as_function(models.generated))
        patch(BaseChatModel, "_agenerate_with_cache", as_coroutine(models.generated))
        patch(BaseChatModel, "stream", as_generator(models.streamed))
        patch(BaseChatModel, "astream", as_async_generator(models.streamed))
        patch(BaseTool, "run", as_function(tools.run))
        patch(BaseTool, "arun", as_coroutine(tools.run))
        # These two send a sync tool to a thread; its async hooks belong on the caller's loop.
        patch(StructuredTool, "ainvoke", as_coroutine(tools.invoked))
        patch(Tool, "ainvoke", as_coroutine(tools.invoked))

    def _copying(self, copy: Callable[..., Any]) -> Callable[..., Any]:
        """`with_config` makes a new graph, which must not slip its guards."""

        def copy_with_attachment(graph: Any, *args: Any, **kwargs: Any) -> Any:
            copied = copy(graph, *args, **kwargs)
            if attachment := self.own_attachment(graph) or _copied_attachment(graph):
                vars(copied)[_COPIED] = attachment
            return copied

        return copy_with_attachment


def _copied_attachment(graph: Any) -> Attachment | None:
    attachment: Attachment | None = vars(graph).get(_COPIED)
    return attachment if attachment is not None and attachment.active else None


ADAPTER: Final = LangChainAdapter()
