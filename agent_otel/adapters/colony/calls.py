"""Asking the LLM cluster is a `ModelCall`, and dispatching an action is a `ToolCall`."""

from __future__ import annotations

import copy
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

from polymathera.colony.agents.models import ActionResult, ActionStatus
from polymathera.colony.cluster.models import InferenceRequest, InferenceResponse
from polymathera.colony.deployment_names import get_deployment_names

from ...core import internal
from ...core.internal import ModelCall, Terms, ToolCall, Usage, field
from ...core.internal import model_call as model_calls
from .. import bills
from ..base import InvalidArguments, UnknownTool
from ..frameworks import COLONY
from ..patching import Seam
from ..private import peek, required
from ..session import Failure, Session, noting_raised
from ..session_adapter import SessionAdapter

POLICIES: Final = "polymathera.colony.agents.patterns.actions.policies"
_HANDLE: Final = "polymathera.colony.distributed.ray_utils.serving.handle:DeploymentHandle"

Proceed = Callable[[], Awaitable[Any]]


class ColonySession(Session):
    pass


def seams(adapter: SessionAdapter) -> list[Seam]:
    required(COLONY, f"{POLICIES}:ActionDispatcher._resolve_refs")
    return [
        # Colony's attention and critique components ask the cluster without the agent's `infer`.
        Seam(f"{_HANDLE}.__getattr__", partial(_watching_the_cluster, adapter)),
        # Executors turn a tool's exception into text before any hook can see it.
        adapter.inner(f"{POLICIES}:MethodWrapperActionExecutor.execute", _note_exception),
        adapter.inner(f"{POLICIES}:FunctionWrapperActionExecutor.execute", _note_exception),
    ]


# Model calls


async def model_call(session: Session, invocation: Any, proceed: Proceed) -> Any:
    def send(prompt: Any) -> Awaitable[Any]:
        _set_first_argument(invocation, "prompt", prompt)
        return proceed()

    response = await _ask(session, _first_argument(invocation, "prompt"), send)
    session.run.output = getattr(response, "generated_text", None)
    return response


def _watching_the_cluster(adapter: SessionAdapter, find: Any) -> Any:
    def find_watched(handle: Any, name: str) -> Any:
        endpoint = find(handle, name)
        return partial(_ask_directly, adapter, handle, endpoint) if name == "infer" else endpoint

    return find_watched


async def _ask_directly(
    adapter: SessionAdapter, handle: Any, infer: Any, /, *args: Any, **kwargs: Any
) -> Any:
    request = args[0] if args else kwargs.get("request")
    if isinstance(internal.current(), ModelCall) or not isinstance(request, InferenceRequest):
        return await infer(*args, **kwargs)

    def send(prompt: Any) -> Any:
        sent = request.model_copy(update={"prompt": prompt})
        return infer(sent, *args[1:], **kwargs) if args else infer(**{**kwargs, "request": sent})

    if (session := ColonySession.here()) is not None:
        return await _ask(session, request.prompt, send)
    # The cluster passes each request on to a model's deployment, which must not count it again.
    if not adapter.everywhere.active or handle.deployment_name != _cluster_name():
        return await infer(*args, **kwargs)
    run = adapter.everywhere.run(handle.deployment_name)
    own = ColonySession(handle, run, adapter.everywhere, adapter.contain)
    return await own.perform(lambda run: _ask(own, request.prompt, send))


def _cluster_name() -> str:
    return str(get_deployment_names().llm_cluster)


async def _ask(session: Session, prompt: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    response = None

    async def body(call: ModelCall) -> Any:
        nonlocal response
        response = await send(call.messages)
        with session.contain:
            _record(call, response)
        return getattr(response, "generated_text", None)

    # The cluster chooses the model, and names it only in its answer.
    text = await session.call(ModelCall(messages=prompt), body)
    if response is None:  # An `around` hook has answered.
        return InferenceResponse(
            request_id="", generated_text=text, tokens_generated=0, latency_ms=0
        )
    is_unchanged = text is getattr(response, "generated_text", None)
    return response if is_unchanged else response.model_copy(update={"generated_text": text})


def _record(call: ModelCall, response: Any) -> None:
    said = response.metadata
    call.provider, call.response_model = said.get("provider"), said.get("model")
    call.name = call.response_model or call.name
    sent, received = (
        said.get("input_tokens"),
        said.get("output_tokens", response.tokens_generated or None),
    )
    read, written = said.get("cache_read_tokens"), said.get("cache_write_tokens")
    parts = {}
    if call.provider == "anthropic" and sent is not None:  # Its count leaves the cache out.
        if written:
            parts = _cache_lifetime(
                call, Usage(sent, received, read, written), said.get("cost_usd")
            )
        sent += (read or 0) + (written or 0)
    bills.tell(call, Usage(sent, received, read, written), parts=parts)
    if bills.UNKNOWN_LIFETIME not in parts and call._attempt_cost() is None:
        call.cost = said.get("cost_usd") or None


def _cache_lifetime(call: ModelCall, usage: Usage, estimate: float | None) -> dict[str, int]:
    """Only Colony's estimate tells it. That is of these counts as they are, so it is too low."""
    written, pricer = usage.cache_write_tokens or 0, model_calls.pricer
    for parts in ({}, {"cache_write_1h": written}):
        listed = pricer(call, usage, Terms(parts)) if pricer else None
        if (listed is None and not parts) or (listed and math.isclose(listed, estimate or 0)):
            return parts
    return {bills.UNKNOWN_LIFETIME: written}


def _first_argument(invocation: Any, name: str) -> Any:
    return invocation.args[0] if invocation.args else invocation.kwargs.get(name)


def _set_first_argument(invocation: Any, name: str, value: Any) -> None:
    if invocation.args:
        invocation.args = (value, *invocation.args[1:])
    elif value is not None:
        invocation.kwargs = {**invocation.kwargs, name: value}


# Tools


async def tool_call(session: Session, invocation: Any, proceed: Proceed) -> Any:
    action, dispatcher = _first_argument(invocation, "action"), invocation.instance
    # An action's key holds a random part, and the planner may shorten it.
    find = peek(dispatcher, "_get_executor_for_action", "an action's function")
    executor = find and find(copy.copy(action))
    key = getattr(executor, "action_key", None) or str(action.action_type)
    call = ToolCall(key.rpartition(".")[2], action.parameters, action.action_id)
    call.instance, call.function = field(executor, "object"), field(executor, "method", "func")
    chain = session.run._active_hooks.chain(ToolCall)
    if chain.before or chain.around or chain.after:
        # Guards judge the values that the action will get. Colony reports a broken reference.
        with suppress(Exception):
            call.args = await dispatcher._resolve_refs(action.parameters)
    given, parameters = call.args, action.parameters

    async def execute(args: dict[str, Any]) -> Any:
        action.parameters = parameters if args is given else args
        return await proceed()

    def read(result: Any) -> tuple[Any, Failure]:
        error = result.error or result.blocked_reason or "failed"
        if result.success:
            return result.output, None
        if error.startswith("Unknown action type"):
            return result.output, UnknownTool(error)
        is_invalid = error.startswith("Parameter validation failed")
        return result.output, InvalidArguments(error) if is_invalid else error

    def write(output: Any, failed: bool) -> Any:
        said = {"error": str(output)} if failed else {"output": output}
        action.result = ActionResult(success=not failed, completed=True, **said)
        action.status = ActionStatus.FAILED if failed else ActionStatus.COMPLETED
        if dispatcher.repl:
            dispatcher.repl.set_result(action.action_id, action.result)
        return action.result

    result = await session.use_tool(call, execute, read, write)
    session.raise_deferred()
    return result


async def _note_exception(
    session: Session, execute: Any, executor: Any, *args: Any, **kw: Any
) -> Any:
    watched, name = copy.copy(executor), "method" if hasattr(executor, "method") else "func"
    setattr(watched, name, noting_raised(getattr(executor, name)))
    return await execute(watched, *args, **kw)
