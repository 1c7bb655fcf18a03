"""The callback handler that records how a graph ends."""

from __future__ import annotations

from functools import cache
from typing import Any, Final
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from ...kit import Run, Seam, outcomes

GRAPH_CALLBACKS: Final = Seam("langgraph.callbacks:GraphCallbackHandler")


class RunHandler(BaseCallbackHandler):
    """It also carries its run, in a config, to a job queue's worker."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self, run: Run, is_streamed: bool) -> None:
        self.run, self._is_streamed = run, is_streamed
        self._graph_id: UUID | None = None

    def on_chain_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._graph_id = self._graph_id or run_id

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id == self._graph_id and self._is_streamed:
            self.run.output = outputs

    def on_chain_error(
        self, error: BaseException, *, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        """A node's `interrupt()`. A breakpoint raises nothing, so only graph callbacks show it."""
        if outcomes.control_flow(error) == outcomes.PAUSED and parent_run_id == self._graph_id:
            self.run.outcome = outcomes.PAUSED


class _GraphRunHandler(RunHandler):
    @property
    def ignore_chain(self) -> bool:
        # Only a stream needs its final state from a callback, and each callback costs time.
        return self._graph_id is not None and not self._is_streamed

    def on_interrupt(self, event: Any) -> None:
        if event.run_id == self._graph_id:
            self.run.outcome = outcomes.PAUSED


def new_handler(run: Run, is_streamed: bool) -> RunHandler:
    return _handler_class(GRAPH_CALLBACKS.value)(run, is_streamed)


@cache
def _handler_class(graph_handler: type | None) -> type[RunHandler]:
    if graph_handler is None:
        return RunHandler
    return type("RunHandler", (_GraphRunHandler, graph_handler), {})
