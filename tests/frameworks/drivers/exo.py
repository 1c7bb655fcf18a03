"""Drives the real Exo or Orbiter if one is installed, and otherwise the stand-in, as CI does."""

import asyncio
import importlib
import logging
import sys
from contextlib import aclosing
from pathlib import Path
from typing import ClassVar

from agent_otel.adapters.frameworks import EXO
from tests.frameworks.drivers.base import Driver
from tests.frameworks.waiting import until
from tests.support.model_formats import ChatCompletions
from tests.support.model_script import REQUEST_MODEL

if not EXO.is_installed():
    sys.path.insert(0, str(Path(__file__).parents[1] / "exo_stand_in"))

[PACKAGE] = EXO.marked_packages()
exo = importlib.import_module(PACKAGE)
models = importlib.import_module(f"{PACKAGE}.models")
# Exo logs a tool's exception itself. pytest would keep the record, and so the run's frames.
logging.getLogger(PACKAGE).setLevel(logging.CRITICAL)


class Person:
    asked, answer = False, None

    async def get_input(self, prompt, choices=None):
        self.asked = True
        await until(lambda: self.answer)
        return self.answer


class ExoDriver(Driver):
    framework = EXO
    lacks: ClassVar = {
        "build_with_handoff": "the stand-in for it has no hand-off by a tool call",
    }
    wire_formats = (ChatCompletions,)
    knows_tool_functions = True
    renames: ClassVar = {
        "warned": ["_call_llm", "_fn"],
        "unused": ["_client", "_execute_tools", "_run_inner", "_tool_context_param"],
        "tests": ["a_guard_that_crashes", "a_rewrite_reaches", "a_tool_that_raises", "error_value"],
    }
    is_published = False
    uses_openai_client = True

    def __init__(self, *args):
        super().__init__(*args)
        self.person = Person()
        self.provider = models.get_provider(f"openai:{REQUEST_MODEL}", **self.client_options())

    def build(self, tools=(), *, name="worker", max_steps=20, **options):
        return exo.Agent(
            name=name,
            model=f"openai:{REQUEST_MODEL}",
            tools=[exo.tool(fn) for fn in tools],
            max_steps=max_steps,
            memory=None,
            context=None,
            **options,
        )

    async def run(self, agent, prompt):
        return (await exo.run(agent, prompt, provider=self.provider, max_retries=1)).output

    def run_sync(self, agent, prompt):
        return exo.run.sync(agent, prompt, provider=self.provider, max_retries=1).output

    async def stream(self, agent, prompt):
        events = exo.run.stream(agent, prompt, provider=self.provider)
        return "".join([event.text async for event in events if event.type == "text"])

    async def leave_stream(self, agent, prompt):
        async with aclosing(exo.run.stream(agent, prompt, provider=self.provider)) as events:
            async for event in events:
                if event.type == "text":
                    break

    def build_limited(self, tools, *, steps):
        return self.build(tools, max_steps=steps)

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate

    if PACKAGE == "orbiter":
        lacks["failing_tool"] = "Orbiter has no error values"
        lacks["build_with_approval"] = "Orbiter has no approvals"
    else:

        def failing_tool(self, message):
            def refuse() -> str:
                """Report a failure."""
                return exo.tool_error(message, hint="try tomorrow")

            return refuse

        def build_with_approval(self, tools):
            [plain_add] = tools

            async def add(a: int, b: int, context: exo.ToolContext) -> str:
                """Add two numbers, if a person agrees."""
                await context.require_approval()
                return plain_add(a, b)

            return self.build([add], human_input_handler=self.person)

    async def pause(self, agent, prompt):
        running = asyncio.create_task(self.run(agent, prompt))
        await until(lambda: self.person.asked or running.done())
        return running

    async def resume(self, agent, paused, *, approve):
        self.person.answer = "yes" if approve else "no"
        return await paused
