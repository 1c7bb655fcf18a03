import asyncio
import functools
import inspect
from contextlib import aclosing
from typing import ClassVar

import httpx
import msgspec
from mantis_agent import Agent, http, tool
from mantis_agent.events import ContentBlockDelta
from mantis_agent.permissions import Ask, PermissionContext
from mantis_agent.tools import Tool
from mantis_agent.types import AssistantMessage, TextBlock, UserMessage

from agent_otel.adapters.frameworks import MANTIS
from tests.frameworks.drivers.base import Driver
from tests.frameworks.waiting import until
from tests.support.model_formats import ChatCompletions
from tests.support.model_script import REQUEST_MODEL

# Mantis has no setting for its 10 s to connect, and 200 runs can hold the loop for longer.
http.default_timeout = lambda: httpx.Timeout(600)


def as_tool(fn):
    if isinstance(fn, Tool):
        return fn
    if inspect.iscoroutinefunction(fn):
        return tool(fn)

    @functools.wraps(fn)
    async def in_thread(**args):
        return await asyncio.to_thread(fn, **args)

    return tool(in_thread)


def question(prompt):
    return [UserMessage(content=prompt)]


def answer(messages):
    last = [message for message in messages if isinstance(message, AssistantMessage)][-1]
    return "".join(block.text for block in last.content if isinstance(block, TextBlock))


class MantisDriver(Driver):
    framework = MANTIS
    lacks: ClassVar = {
        "run_sync": "it has no blocking entry point",
        "failing_tool": "a plain tool can fail only by raising",
        "build_with_handoff": "it has sub-agents, and no hand-off",
    }
    wire_formats = (ChatCompletions,)
    knows_tool_functions = True
    renames: ClassVar = {
        "warned": ["_preflight_call", "_resolve_ask", "_stop_cause", "_stream_with_fallback"],
        "unused": ["_AssistantAssembler", "_invoke", "_provider_stream", "_record_result"],
        "tests": [
            "a_guard_that_crashes",
            "a_rewrite_reaches",
            "a_tool_that_raises",
            "tools_function",
        ],
    }

    def options(self):
        """Keep to the scripted model, and out of the home folder."""
        return {
            "model": REQUEST_MODEL,
            "backend": self.model.url,
            "api_key": "unused",
            "cwd": str(self.folder),
            "include_memory": False,
            "include_env": False,
            "include_recall": False,
        }

    def build(self, tools=(), *, name="worker", **options):
        agent = Agent(tools=list(map(as_tool, tools)), **self.options() | options)
        agent.name = name
        return agent

    async def run(self, agent, prompt):
        return answer(await agent.run(question(prompt)))

    async def stream(self, agent, prompt):
        return answer([message async for message in agent.run_iter(question(prompt))])

    async def leave_stream(self, agent, prompt):
        async with aclosing(agent.stream(question(prompt))) as events:
            async for event in events:
                if isinstance(event, ContentBlockDelta):
                    break

    def build_limited(self, tools, *, steps):
        return self.build(tools, max_steps=steps)

    def build_with_approval(self, tools):
        self.asked, self.decision = False, None

        async def always_ask(*details):
            return Ask()

        async def ask(*details):
            self.asked = True
            await until(lambda: self.decision)
            return self.decision

        return self.build(tools, permissions=PermissionContext(can_use_tool=always_ask, asker=ask))

    async def pause(self, agent, prompt):
        running = asyncio.create_task(self.run(agent, prompt))
        await until(lambda: self.asked or running.done())
        return running

    async def resume(self, agent, paused, *, approve):
        self.decision = "allow_once" if approve else "deny"
        return await paused

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate

    def replace_text(self, value, old, new):
        if isinstance(value, msgspec.Struct) and old in repr(value):
            fields = self.replace_text(msgspec.structs.asdict(value), old, new)
            return msgspec.structs.replace(value, **fields)
        return super().replace_text(value, old, new)
