"""A turn of `create_agent`'s loop is a `Step`: from its model node to its last tool's answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphRecursionError
from langgraph.types import Command

from ...core.internal import Operation, Reject, Step
from .models import as_ai_message
from .scope import Scope, contain
from .tools import messages_in, report_unparsed

_ALREADY_ACTED_ON: Final = {"output": "its tool calls have already run"}


async def take_turn(
    scope: Scope,
    here: Operation,
    state: Any,
    config: Any,
    run_model: Callable[[Any], Awaitable[Any]],
    wait: bool,
) -> Any:
    """Run the model node, again each time that a hook vetoes finishing.

    A built graph has no edge from the model back to itself, so that loop is here.
    """
    await end_turn(scope, wait)
    vetoed: list[BaseMessage] = []
    for _ in range(config["recursion_limit"]):
        history = [*state["messages"], *vetoed] if vetoed else state["messages"]
        step = scope.attachment.prepare(Step(history, parent=here))
        await step.astart() if wait else step.start()
        scope.step = step
        try:
            is_same = step.messages is state["messages"]
            update = await run_model(state if is_same else {**state, "messages": step.messages})
        except BaseException as error:
            await end_turn(scope, wait, error)
            raise
        said = _read_turn(scope, step, update) or []
        reply = step.output
        try:
            if not scope.unanswered:
                await end_turn(scope, wait)
        except Reject as veto:
            if veto.final or not step.final:
                raise
            vetoed += [*said, HumanMessage(veto.reason)]
            continue
        if step.output is not reply:
            rewritten = as_ai_message(step.output).model_copy(update={"id": reply.id})
            update = [*update, Command(update={"messages": [rewritten]})]
        return [Command(update={"messages": vetoed}), *update] if vetoed else update
    raise GraphRecursionError("hooks vetoed finishing as many times as the recursion limit")


async def end_turn(scope: Scope, wait: bool, error: BaseException | None = None) -> None:
    step, scope.step = scope.step, None
    if step is not None:
        await step._end(wait, error, None, None)


@contain
def _read_turn(scope: Scope, step: Step, update: Any) -> list[BaseMessage]:
    """Note what the model asked for, and return the messages that this turn added."""
    scope.unanswered = set()
    scope.invoked_by_hand.clear()
    messages = list(messages_in(update))
    replies = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
    if not replies:
        return []
    reply, *answers = said = messages[replies[-1] :]
    assert isinstance(reply, AIMessage)
    answered = {answer.tool_call_id for answer in answers if isinstance(answer, ToolMessage)}
    scope.unanswered = {call["id"] for call in reply.tool_calls} - answered
    is_structured = update[0].update.get("structured_response") is not None
    step.output = reply
    step.final = not scope.unanswered and (is_structured or not reply.tool_calls)
    if scope.unanswered:
        step._limits = _ALREADY_ACTED_ON
    report_unparsed(scope.attachment, reply, step)
    return said
