import asyncio
import contextvars
import os
import queue
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import ClassVar
from unittest import mock

# CrewAI keeps a database under the user's home, unless told otherwise before it is imported.
_storage = tempfile.TemporaryDirectory()
os.environ["CREWAI_STORAGE_DIR"] = _storage.name

from crewai import LLM, Agent, Crew, Task  # noqa: E402
from crewai.hooks import before_tool_call, clear_before_tool_call_hooks  # noqa: E402
from crewai.tools import BaseTool, tool  # noqa: E402

from agent_otel.adapters.frameworks import CREWAI  # noqa: E402
from tests.frameworks.drivers.base import ALL_WIRE_FORMATS, Driver  # noqa: E402
from tests.frameworks.waiting import until  # noqa: E402
from tests.support.model_script import REQUEST_MODEL  # noqa: E402


def crew_of(*agents, colleagues=(), **options):
    """Each agent gets a task; the input `prompt` is the text of all of them."""
    tasks = [Task(description="{prompt}", expected_output="Text.", agent=each) for each in agents]
    return Crew(name="team", agents=[*agents, *colleagues], tasks=tasks, **options)


class CrewAIDriver(Driver):
    framework = CREWAI
    lacks: ClassVar = {
        "build_with_handoff": "it has no hand-off, only the delegation that has its own tests",
    }
    if not find_spec("crewai.tools.tool_failure"):
        lacks["failing_tool"] = "this release has no `ToolFailure`"
    wire_formats = ALL_WIRE_FORMATS
    is_served_by_fastapi = True
    knows_tool_functions = True
    renames: ClassVar = {
        "warned": [
            *("_execute", "_execute_single_native_tool_call", "_handle_human_feedback"),
            *("_original_role", "_track_token_usage_internal"),
        ],
        # These go with `_handle_human_feedback`, and a feature warns only of its first lost seam.
        "unused": ["_ahandle_human_feedback", "_invoke_loop", "_ainvoke_loop"],
        "tests": ["inputs_filled_into_a_role", "a_guard_holds_for_a_coworker"],
    }
    runs_concurrently = False
    uses_openai_client = True

    def __init__(self, *args):
        super().__init__(*args)
        # Its clients take a tenth of a second to make, so a test's agents share one.
        self.llm = self.new_llm()
        self._asked, self._answers = threading.Event(), queue.SimpleQueue()
        self._terminal = mock.patch("builtins.input", self._person)

    def new_llm(self, **options):
        return LLM(model=REQUEST_MODEL, provider="openai", **self.client_options(), **options)

    def build(self, tools=(), *, name="worker", **options):
        tools = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
        # Older releases cache tools' results by default, and tests count how often a tool runs.
        options = {"llm": self.llm, "cache": False, **options}
        return Agent(role=name, goal="Do the work.", backstory="None.", tools=tools, **options)

    async def run(self, agent, prompt):
        return (await agent.kickoff_async(prompt)).raw

    def run_sync(self, agent, prompt):
        # After this, CrewAI keeps every later event of the context, with its tracebacks.
        return contextvars.copy_context().run(agent.kickoff, prompt).raw

    async def stream(self, agent, prompt):
        agent.llm.stream = True
        return await self.run(agent, prompt)

    async def leave_stream(self, agent, prompt):
        # Only a crew hands out a stream.
        async with await crew_of(agent, stream=True).akickoff({"prompt": prompt}) as stream:
            await anext(aiter(stream))

    def replace_text(self, value, old, new):
        if hasattr(value, "raw"):
            return value.model_copy(update={"raw": value.raw.replace(old, new)})
        return super().replace_text(value, old, new)

    def failing_tool(self, message):
        from crewai.tools.tool_failure import ToolFailure

        def refuse() -> ToolFailure:
            """Report a failure."""
            return ToolFailure(message=message)

        return refuse

    def build_limited(self, tools, *, steps):
        return self.build(tools, max_iter=steps)

    def build_with_approval(self, tools):
        before_tool_call(lambda context: context.request_human_input("May I?") == "yes")
        self._terminal.start()
        return self.build(tools)

    def _person(self):
        self._asked.set()
        return self._answers.get()

    async def pause(self, agent, prompt):
        running = asyncio.create_task(self.run(agent, prompt))
        await until(lambda: self._asked.is_set() or running.done())
        return running

    async def resume(self, agent, paused, *, approve):
        self._answers.put("yes" if approve else "no")
        return await paused

    async def join_threads(self):
        """A request goes on in its thread after its run is cancelled, and is counted at its end."""
        loop = asyncio.get_running_loop()
        threads = loop._default_executor
        loop.set_default_executor(ThreadPoolExecutor())
        if threads is not None:
            await asyncio.to_thread(threads.shutdown)

    async def close(self):
        self._answers.put("no")
        await self.join_threads()
        self._terminal.stop()
        clear_before_tool_call_hooks()

    def delegate(self, child):
        def delegate(input: str) -> str:
            """Ask the helper."""
            return self.run_sync(child, input)

        return delegate
