"""A turn of `create_agent`'s loop is a `Step`: from its model node to its last tool's answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphRecursionError
from langgraph.types import Command

from ...kit import (
    Turn,
    steps_taken,
)
from .models import as_ai_message
from .run import GraphRun, contain
from .tools import messages_in, report_unparsed

_RECURSION_LIMIT: Final = 25  # LangChain's default, which a config may leave out.


async def take_turn(
    active: GraphRun,
    state: Any,
    config: Any,
    run_model: Callable[[Any], Awaitable[Any]],
    wait: bool,
) -> Any:
    """Run the model node. A built graph has no edge back to it, so a veto is followed up here."""
    vetoed: list[BaseMessage] = []
    added: list[BaseMessage] = []

    def follow_up(reply: Any, reason: str) -> list[BaseMessage]:
        if steps_taken(active.run) >= config.get("recursion_limit", _RECURSION_LIMIT):
            raise GraphRecursionError("hooks vetoed finishing as many times as the recursion limit")
        vetoed.extend([*added, HumanMessage(reason)])
        return [*state["messages"], *vetoed]

    turn = Turn(active, state["messages"], follow_up, wait=wait)
    while await turn.begin():
        async with turn:
            is_same = turn.messages is state["messages"]
            update = await run_model(state if is_same else {**state, "messages": turn.messages})
        added, is_final = _read_turn(active, update) or ([], False)
        await turn.finish(reply := next(iter(added), None), is_final)
    if not active.unanswered:
        await active.end_step(wait)
    if reply is not None and turn.output is not reply:
        rewritten = as_ai_message(turn.output).model_copy(update={"id": reply.id})
        update = [*_commands(update), Command(update={"messages": [rewritten]})]
    return [Command(update={"messages": vetoed}), *_commands(update)] if vetoed else update


@contain
def _read_turn(active: GraphRun, update: Any) -> tuple[list[BaseMessage], bool]:
    """Note what the model asked for. Returns the turn's messages, and whether it is final."""
    active.unanswered = set()
    active.invoked_by_hand.clear()
    messages = list(messages_in(update))
    replies = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
    if not replies:
        return [], False
    reply, *answers = added = messages[replies[-1] :]
    assert isinstance(reply, AIMessage)
    answered = {answer.tool_call_id for answer in answers if isinstance(answer, ToolMessage)}
    active.unanswered = {call["id"] for call in reply.tool_calls} - answered
    is_structured = _commands(update)[0].update.get("structured_response") is not None
    report_unparsed(active, reply, active.step)
    return added, not active.unanswered and (is_structured or not reply.tool_calls)


def _commands(update: Any) -> list[Any]:
    """The model node returns a list of commands, or in older releases one update."""
    return update if isinstance(update, list) else [Command(update=update)]
