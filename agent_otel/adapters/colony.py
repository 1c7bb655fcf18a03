"""Colony, through its AROUND hooks, and as a capability for agents built in Ray workers."""

from __future__ import annotations

import copy
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Final

from opentelemetry import context as otel_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from polymathera.colony.agents.base import Agent, AgentCapability
from polymathera.colony.agents.models import ActionResult, ActionStatus, AgentState
from polymathera.colony.agents.patterns.hooks import ErrorMode, HookType, Pointcut
from polymathera.colony.cluster.models import InferenceResponse

from ..core import context, outcomes
from ..core.model_call import ModelCall
from ..core.operations import Run, ToolCall
from ..core.usage import Usage
from .base import Attachment, InvalidArguments, UnknownTool
from .frameworks import COLONY
from .patching import Seam
from .session import Failure, Session, carried, noting_raised
from .session_adapter import SessionAdapter

__all__ = ["AgentOtelCapability"]

_MANAGER: Final = "polymathera.colony.agents.base:AgentManagerBase"
_POLICIES: Final = "polymathera.colony.agents.patterns.actions.policies"
_TRACE_CONTEXT: Final = "agent_otel.trace_context"  # In a child's `metadata.parameters`.
_PROPAGATOR: Final = TraceContextTextMapPropagator()

Proceed = Callable[[], Awaitable[Any]]


class AgentOtelCapability(AgentCapability):
    """Instruments its agent, and every child that the agent spawns, wherever they are built.

    `setup(agent)` is called first, in the agent's own process: the place for `agent_otel.setup()`
    and for `agent_otel.instrument(agent, hooks=...)`.
    """

    def __init__(self, agent: Any, setup: Callable[[Any], object] | None = None) -> None:
        super().__init__(agent)
        self._setup = setup

    @classmethod
    def bind(cls, **kwargs: Any) -> Any:
        return super().bind(**kwargs).with_composition(events_only=True)  # It offers no action.

    async def initialize(self) -> None:
        if self._setup is not None:
            self._setup(self.agent)
        ADAPTER.instrument(self.agent, None, None)

    async def stream_events_to_queue(self, *args: Any, **kwargs: Any) -> None:
        """The default would hand the agent's policy each blackboard write once more."""

    async def serialize_suspension_state(self, state: Any) -> Any:
        return state

    async def deserialize_suspension_state(self, state: Any) -> None:
        pass


class _Session(Session):
    pass


class ColonyAdapter(SessionAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent)

    def name_of(self, agent: Any) -> str:
        # Not its id or its role, which differ from one agent to the next.
        return type(agent).__name__ if agent.agent_type == "general" else str(agent.agent_type)

    def seams(self) -> list[Seam]:
        return [
            # No hook brackets the loop: `stop` is skipped on failure, cancellation and the limit.
            Seam(f"{_MANAGER}._run_agent_loop", _looping, ("agent",)),
            self.inner("polymathera.colony.system:spawn_agents", _spawn, "blueprints"),
            # Executors turn a tool's exception into text before any hook can see it.
            self.inner(f"{_POLICIES}:MethodWrapperActionExecutor.execute", _note_exception),
            self.inner(f"{_POLICIES}:FunctionWrapperActionExecutor.execute", _note_exception),
        ]

    def attach(self, target: Any, attachment: Attachment) -> Any:
        attachment.on_detach(_register_hooks(target))
        return super().attach(target, attachment)

    # Kept on the hook registry, because an agent's own dictionary is serialised.

    def own_attachment(self, target: Any) -> Attachment | None:
        return super().own_attachment(target._hook_registry)

    def remember(self, target: Any, attachment: Attachment) -> None:
        super().remember(target.hooks, attachment)


def _register_hooks(agent: Any) -> Callable[[], object]:
    """Return the way to take them off again."""
    handlers = {
        "*.run_step": _step,
        "*.infer": _model_call,
        "ActionDispatcher.dispatch": _tool_call,
    }
    # In its other error modes, Colony takes the method's exception for ours and calls it again.
    ids = [
        agent.hooks.register(
            Pointcut.pattern(pattern),
            _hook(agent, handler),
            HookType.AROUND,
            sys.maxsize,
            ErrorMode.FAIL_FAST,
        )
        for pattern, handler in handlers.items()
    ]
    return lambda: [agent.hooks.unregister(id) for id in ids]


def _hook(agent: Any, handler: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def around(invocation: Any, proceed: Proceed) -> Any:
        if invocation.metadata.setdefault("agent_otel", around) is not around:
            return await proceed()  # The agent was instrumented while it was already watched.
        if (session := ADAPTER.session()) is not None and session.agent is agent:
            return await handler(session, invocation, proceed)
        # Outside the manager's loop, each call is a run, so that the agent's guards still hold.
        if (own := _new_session(agent)) is None:
            return await proceed()
        results = []

        async def body(run: Run) -> None:
            results.append(await handler(own, invocation, proceed))

        await own.perform(body)
        return results[-1] if results else None

    return around


# Runs


def _new_session(agent: Any) -> Session | None:
    with ADAPTER.contain:
        if (session := ADAPTER.new_session(agent)) is not None:
            run, metadata = session.run, agent.metadata
            run.input = list(metadata.goals)
            run.session_id = None if metadata.session_id == "default" else metadata.session_id
            run.attributes["agent_otel.colony.agent_id"] = agent.agent_id
            suspended = metadata.suspended_agent_id or metadata.parameters.get("suspended_agent_id")
            run._pauses_as, run._resumes = (COLONY, agent.agent_id), (COLONY, suspended)
        return session
    return None


def _looping(loop: Any) -> Any:
    async def run_loop(manager: Any, agent: Any, *args: Any, **kwargs: Any) -> None:
        if (session := _new_session(agent)) is None:
            await loop(manager, agent, *args, **kwargs)
            return

        async def body(run: Run) -> None:
            await loop(manager, agent, *args, **kwargs)
            _judge(session)

        unregister = None if ADAPTER.own_attachment(agent) else _register_hooks(agent)
        token = otel_context.attach(_inherited_context(agent))
        try:
            await session.perform(body)
        except Exception:
            # As the loop itself does. If its task raised, the manager would never free the agent.
            agent.state = AgentState.FAILED
        finally:
            otel_context.detach(token)
            if unregister is not None:
                unregister()

    return run_loop


def _judge(session: Session) -> None:
    run, agent = session.run, session.agent
    if run.outcome is not None:
        return
    if agent.state == AgentState.FAILED:
        run.fail("the agent failed")
    elif agent._suspend_requested:
        run.outcome = outcomes.PAUSED
    else:
        session.is_at_limit = not agent._stop_requested


async def _step(session: Session, invocation: Any, proceed: Proceed) -> None:
    try:
        await session.next_turn(session.run.input)
        await proceed()
        await session.replied(None, final=session.agent._stop_requested)
        await session.end_turn()
    except BaseException as error:
        session.run.fail(await session.break_off(error))  # The loop tells nobody.
        if (cause := carried(error)) is error:
            raise
        raise cause from cause.__cause__


# Children


async def _spawn(session: Session, spawn: Any, blueprints: list[Any], **options: Any) -> Any:
    with session.contain:
        blueprints = [_as_child(blueprint, session.agent) for blueprint in blueprints]
    return await spawn(blueprints, **options)


def _as_child(blueprint: Any, parent: Any) -> Any:
    """A copy that has the current trace context, and the parent's capability if it has one."""
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier)
    parameters = {**blueprint.metadata.parameters, _TRACE_CONTEXT: carrier}
    changes = {"metadata": blueprint.metadata.model_copy(update={"parameters": parameters})}
    capabilities = blueprint.capability_blueprints
    if not any(issubclass(each.cls, AgentOtelCapability) for each in capabilities):
        for own in parent._capabilities.values():
            if isinstance(own, AgentOtelCapability):
                changes["capability_blueprints"] = [*capabilities, own.bind(setup=own._setup)]
    child = copy.copy(blueprint)
    child.kwargs = {**blueprint.kwargs, **changes}
    return child


def _inherited_context(agent: Any) -> otel_context.Context:
    here, carrier = otel_context.get_current(), agent.metadata.parameters.get(_TRACE_CONTEXT)
    if context.current() is None and isinstance(carrier, dict):
        return _PROPAGATOR.extract(carrier, here)
    return here


# Model calls


async def _model_call(session: Session, invocation: Any, proceed: Proceed) -> Any:
    response = None

    async def body(call: ModelCall) -> Any:
        nonlocal response
        _set_first_argument(invocation, "prompt", call.messages)
        response = await proceed()
        with session.contain:
            _record(call, response)
        return getattr(response, "generated_text", None)

    # The cluster chooses the model, and names it only in its answer.
    text = await session.call(ModelCall(messages=_first_argument(invocation, "prompt")), body)
    session.run.output = text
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
    sent, cached = (
        said.get("input_tokens"),
        [said.get(f"cache_{k}_tokens") for k in ("read", "write")],
    )
    if call.provider == "anthropic" and sent is not None:  # Its count leaves the cache out.
        sent += sum(filter(None, cached))
    call.usage = Usage(sent, said.get("output_tokens", response.tokens_generated or None), *cached)
    if call._attempt_cost() is None:
        call.cost = said.get("cost_usd") or None


def _first_argument(invocation: Any, name: str) -> Any:
    return invocation.args[0] if invocation.args else invocation.kwargs.get(name)


def _set_first_argument(invocation: Any, name: str, value: Any) -> None:
    if invocation.args:
        invocation.args = (value, *invocation.args[1:])
    elif value is not None:
        invocation.kwargs = {**invocation.kwargs, name: value}


# Tools


async def _tool_call(session: Session, invocation: Any, proceed: Proceed) -> Any:
    action, dispatcher = _first_argument(invocation, "action"), invocation.instance
    # An action's key holds a random part, and the planner may shorten it.
    executor = dispatcher._get_executor_for_action(copy.copy(action))
    key = getattr(executor, "action_key", None) or str(action.action_type)
    call = ToolCall(key.rpartition(".")[2], action.parameters, action.action_id)

    async def execute(args: dict[str, Any]) -> Any:
        action.parameters = args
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


ADAPTER: Final = ColonyAdapter(COLONY, _Session)
