"""Watches the nodes of an agent's loop: for its turns, and for tool calls that reach no tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.prebuilt import ToolNode

from ...core import internal
from ...kit import (
    HookError,
    Operation,
    Patches,
    Reject,
    Stop,
    ToolCall,
    UnknownTool,
    limit,
    outcomes,
    peek,
    run_sync,
)
from . import steps
from .arguments import function_of
from .run import GraphRun, Method, contain, locate
from .tools import ToolResults, messages_in, replacing

_MODEL_NODE: Final = "model"
_LIMITERS: Final = ("ModelCallLimitMiddleware", "ToolCallLimitMiddleware")


def watch_tool_nodes(patches: Patches) -> None:
    _patch(patches, ToolNode)


def watch_agent_nodes(graph: Any, patches: Patches) -> dict[int, str]:
    """If `create_agent` built this graph, return the name of each of its nodes, by id."""
    model = getattr(graph.nodes.get(_MODEL_NODE), "bound", None)
    if getattr(getattr(model, "func", None), "__module__", None) != "langchain.agents.factory":
        return {}
    _patch(patches, model)  # Middleware's nodes have the same class.
    return {id(node.bound): name for name, node in graph.nodes.items() if name != "__start__"}


def _patch(patches: Patches, node: object) -> None:
    """By a node and not by name, since the class that runs nodes is private."""
    patches.patch_class_of(node, "invoke", _watch)
    patches.patch_class_of(node, "ainvoke", _awatch)


def _watch(invoke: Method) -> Method:
    def wrapper(node: Any, /, input: Any, config: Any = None, **options: Any) -> Any:
        if (found := _watched(node)) is None:
            return invoke(node, input, config, **options)

        async def run(state: Any) -> Any:
            return invoke(node, state, config, **options)

        return run_sync(_visit(*found, node, input, config, run, False))

    return wrapper


def _awatch(ainvoke: Method) -> Method:
    async def wrapper(node: Any, /, input: Any, config: Any = None, **options: Any) -> Any:
        # Without an async function, a node calls its own `invoke`.
        if not node.afunc or (found := _watched(node)) is None:
            return await ainvoke(node, input, config, **options)
        return await _visit(
            *found, node, input, config, lambda state: ainvoke(node, state, config, **options), True
        )

    return wrapper


def _watched(node: Any) -> tuple[GraphRun, Operation] | None:
    found = locate()
    if found is not None and (id(node) in found[0].agent_nodes or isinstance(node, ToolNode)):
        return found
    return None


async def _visit(
    active: GraphRun,
    here: Operation,
    node: Any,
    state: Any,
    config: Any,
    run: Callable[[Any], Awaitable[Any]],
    wait: bool,
) -> Any:
    name = active.agent_nodes.get(id(node), "")
    if name == _MODEL_NODE:
        active.reached_a_tool[_MODEL_NODE] = set()  # Middleware may run a tool ahead of its node.
        return await steps.take_turn(active, state, config, run, wait)
    began_ns, visit = internal.now_ns(here), object()
    reached = active.reached_a_tool[visit] = set(active.reached_a_tool.get(_MODEL_NODE, ()))
    try:
        update = await run(state)
    except Exception as error:
        if name.startswith(_LIMITERS) and type(error).__name__.endswith("LimitExceededError"):
            outcomes.register_control_flow(type(error), outcomes.STOPPED)
        raise
    finally:
        del active.reached_a_tool[visit]
    if active.crashes and (crash := _take_crash(active, node, state)) is not None:
        raise crash
    for call, answer in _unreached(active, node, state, update, reached) or ():
        op = ToolCall(call["name"], call["args"], call["id"], parent=active.parent(here))
        if active.invoked_by_hand[op.name]:
            active.invoked_by_hand[op.name] -= 1
        elif answer.status == "error":
            with contain:
                active.report(op, _why_not_run(node, name, op.name, answer))
        elif _is_in_tools_place(node, name, answer):
            op.instance = getattr(node, "tools_by_name", {}).get(op.name)
            op.function = function_of(op.instance)
            if (judged := await _judge(active, op, answer, began_ns, wait)) is not answer:
                update = replacing(update, answer, judged)
    with contain:
        if name.startswith(_LIMITERS) and update and update.get("jump_to") == "end":
            here.outcome, here.error = outcomes.STOPPED, Stop(by=_middleware(name))
    if not active.unanswered:
        await active.end_step(wait)
    return update


@contain
def _take_crash(active: GraphRun, node: Any, state: Any) -> Exception | None:
    """Only for this node's own calls: another node may be retried, and run its tools again."""
    keys = (key for call in _open_calls(node, state) for key in (call["id"], call["name"]))
    crashes = [crash for key in keys if (crash := active.crashes.pop(key, None)) is not None]
    return crashes[0] if crashes else None


@contain
def _unreached(
    active: GraphRun, node: Any, state: Any, update: Any, reached: set[str]
) -> list[tuple[Any, ToolMessage]]:
    """The calls that this node answered though no tool saw their id, each with its last answer."""
    answers = {m.tool_call_id: m for m in messages_in(update) if isinstance(m, ToolMessage)}
    active.unanswered.difference_update(answers)
    if not (ids := answers.keys() - reached):
        return []
    return [(call, answers[call["id"]]) for call in _open_calls(node, state) if call["id"] in ids]


def _is_in_tools_place(node: Any, name: str, answer: ToolMessage) -> bool:
    """Other middleware only closes the calls that an earlier run left open."""
    is_in_turn = isinstance(node, ToolNode) or name.endswith(".after_model")
    return is_in_turn and not _is_from_a_person(name, answer)


async def _judge(
    active: GraphRun, op: ToolCall, answer: ToolMessage, began_ns: int, wait: bool
) -> Any:
    """Middleware has answered in the tool's place. Guards decide what the model gets."""
    limit(op, "middleware has already answered in the tool's place", "args")
    result = await active.call(op, lambda _: answer, ToolResults(), wait=wait, began_ns=began_ns)
    if not isinstance(result, ToolMessage):
        raise HookError("only text or a ToolMessage can replace an answer that middleware gave")
    return result


def _open_calls(node: Any, state: Any) -> list[Any]:
    """The tool calls that this node could answer. Middleware may also return old answers."""
    if isinstance(node, ToolNode):
        parse = peek(node, "_parse_input", "a call that a tool node finds in an unusual state")
        return list(parse(state)[0]) if parse else _calls_in(state)
    answered = set()
    for message in reversed(state["messages"]):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        answered.add(getattr(message, "tool_call_id", None))
    return []


def _calls_in(state: Any) -> list[Any]:
    """A tool node is sent one call, a list of calls, or a state that has the model's message."""
    if isinstance(state, dict) and "tool_call" in state:
        return [state["tool_call"]]
    if isinstance(state, list) and isinstance(state[-1], dict):
        return state
    messages = messages_in(state if isinstance(state, dict | list) else vars(state))
    replies = [message for message in messages if isinstance(message, AIMessage)]
    return replies[-1].tool_calls if replies else []


def _is_from_a_person(node_name: str, answer: ToolMessage) -> bool:
    if answer.additional_kwargs.get("lc_source") == "hitl_interrupt_decision":
        return True
    # Older releases do not mark the message's source.
    return node_name.startswith("HumanInTheLoop") or answer.text.startswith("User rejected")


def _why_not_run(node: Any, node_name: str, tool: str, answer: ToolMessage) -> Exception | str:
    said = str(answer.text)
    if _is_from_a_person(node_name, answer):
        return Reject(said, by="human")
    if not isinstance(node, ToolNode):
        return Reject(said, by=_middleware(node_name))
    if tool not in node.tools_by_name:
        return UnknownTool(said)
    wrappers = ("_wrap_tool_call", "_awrap_tool_call")
    has_middleware = any(peek(node, name, "a tool node's own refusal", True) for name in wrappers)
    return Reject(said, by="middleware") if has_middleware else said


def _middleware(node_name: str) -> str:
    return node_name.rpartition(".")[0]
