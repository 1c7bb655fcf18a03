"""Colony's real agent, policy base, dispatcher and manager loop, without Ray.

The policy is ours, and a manager stands in for the deployment that would reach the LLM cluster.
"""

import asyncio
import functools
import inspect
import json
import logging
import math
import uuid
from typing import ClassVar

from polymathera.colony.agents.base import Agent, AgentManagerBase
from polymathera.colony.agents.models import Action, AgentState
from polymathera.colony.agents.patterns.actions.policies import BaseActionPolicy, action_executor
from polymathera.colony.agents.patterns.hooks import HookType, Pointcut
from polymathera.colony.cluster.models import InferenceResponse

import agent_otel as ao
from agent_otel.adapters.frameworks import COLONY
from tests.frameworks.drivers.base import Driver
from tests.support.model_script import RESPONSE_MODEL

# Colony logs a tool's exception itself. pytest would keep the record, and so the run's frames.
logging.getLogger("polymathera").setLevel(logging.CRITICAL)

# Found by its prefix, because `test_renames.py` renames it.
[LOOP] = (name for name in vars(AgentManagerBase) if name.startswith("_run_agent_loop"))


class AgentFailed(Exception):
    pass


class Manager(AgentManagerBase):
    def __init__(self, driver):
        self.driver = driver

    async def agent_infer(self, agent_id, prompt, **options):
        reply = await self.driver.next_turn(prompt)
        calls = [{"tool": call.name, "args": call.args} for call in reply.calls]
        return InferenceResponse(
            request_id=reply.id,
            generated_text=json.dumps(calls) if calls else reply.text,
            tokens_generated=reply.tokens.output,
            latency_ms=1,
            metadata={
                "input_tokens": reply.tokens.input,
                "output_tokens": reply.tokens.output,
                "cache_read_tokens": reply.tokens.cached,
                "cache_write_tokens": 0,
                "provider": "openrouter",
                "model": RESPONSE_MODEL,
            }
            | self.driver.response_metadata,
        )

    async def suspend_agent(self, agent_id, reason):
        pass


class AskAndAct(BaseActionPolicy):
    """Each step asks the model, and dispatches the actions that it names."""

    answer = None

    async def plan_step(self, state):
        said = state.custom.setdefault("said", list(self.agent.metadata.goals))
        text = (await self.agent.infer(prompt="\n".join(said))).generated_text
        if not text.startswith("[{"):
            self.answer, state.custom["policy_complete"] = text, True
            return
        for call in json.loads(text):
            action = Action(
                action_id=uuid.uuid4().hex,
                agent_id=self.agent.agent_id,
                action_type=call["tool"],
                parameters=call["args"],
            )
            result = await self.dispatch(action)
            said.append(str(result.output if result.success else result.error))


def action_provider(tools):
    def method(fn):
        @functools.wraps(fn)
        async def act(self, **args):
            if inspect.iscoroutinefunction(fn):
                return await fn(**args)
            return await asyncio.to_thread(fn, **args)

        signature = inspect.signature(fn)
        receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        act.__signature__ = signature.replace(parameters=[receiver, *signature.parameters.values()])
        return action_executor()(act)

    return type("Tools", (), {fn.__name__: method(fn) for fn in tools})()


class ColonyDriver(Driver):
    framework = COLONY
    lacks: ClassVar = {
        "run_sync": "it has no blocking entry point",
        "stream": "its agent loop streams no reply",
        "leave_stream": "its agent loop streams no reply",
        "failing_tool": "an action can fail only by raising",
        "build_with_approval": "it has no approval step for an action",
        "build_with_handoff": "it has child agents, and no hand-off",
    }
    knows_tool_functions = True
    renames: ClassVar = {
        "warned": [
            "_get_executor_for_action",
            "_resolve_refs",
            "_stop_requested",
            "_suspend_requested",
        ],
        "unused": ["_capabilities", "_hook_registry", "_run_agent_loop"],
        "tests": ["a_child_joins", "a_guard_that_crashes", "cancelled_during", "a_failing_model"],
    }
    reports_model_name = False
    runs_concurrently = False

    def __init__(self, *args):
        super().__init__(*args)
        self.manager = Manager(self)
        self.response_metadata = {}

    def build(self, tools=(), *, name="worker"):
        return self.equip(Agent(agent_id=uuid.uuid4().hex, agent_type=name), tools)

    def equip(self, agent, tools=()):
        """In place of `initialize`, which needs a cluster."""
        agent.set_manager(self.manager)
        agent.action_policy = AskAndAct(agent, action_providers=[action_provider(tools)])
        return agent

    async def run(self, agent, prompt):
        """The loop logs what a step raises and returns nothing, so both are read from outside."""
        errors = []

        async def note_error(invocation, proceed):
            try:
                return await proceed()
            except Exception as error:
                errors.append(error)
                raise

        agent.metadata.goals, agent.action_policy_state = [prompt], None
        hook = agent.hooks.register(
            Pointcut.pattern("*.run_step"), note_error, HookType.AROUND, priority=math.inf
        )
        # A run that is refused takes no step.
        watcher = ao.Hooks()
        watcher.on_end(ao.Run, where=lambda run: run.instance is agent and not errors)(
            lambda run: isinstance(run.error, Exception) and errors.append(run.error)
        )
        ao.hooks.add(watcher)
        try:
            await getattr(self.manager, LOOP)(agent, agent.metadata.max_iterations)
        finally:
            ao.hooks.remove(watcher)
            agent.hooks.unregister(hook)
        if agent.state == AgentState.FAILED:
            raise errors[-1] if errors else AgentFailed
        return agent.action_policy.answer

    def build_limited(self, tools, *, steps):
        agent = self.build(tools)
        agent.metadata.max_iterations = steps
        return agent

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate
