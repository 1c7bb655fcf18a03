import contextvars
import os
import tempfile

# CrewAI keeps a database under the user's home, unless told otherwise before it is imported.
_storage = tempfile.TemporaryDirectory()
os.environ["CREWAI_STORAGE_DIR"] = _storage.name

from crewai import LLM, Agent  # noqa: E402
from crewai.events import crewai_event_bus  # noqa: E402
from crewai.tools import BaseTool, tool  # noqa: E402
from crewai.tools.tool_failure import ToolFailure  # noqa: E402

from tests.frameworks.drivers.base import Driver  # noqa: E402
from tests.support.model_script import REQUEST_MODEL  # noqa: E402


class CrewAIDriver(Driver):
    runs_concurrently = False
    uses_openai_client = True

    def __init__(self, *args):
        super().__init__(*args)
        # Its clients take a tenth of a second to make, so a test's agents share one.
        self.llm = self.new_llm()
        # The bus keeps the context that it starts in, which would be some test's run.
        crewai_event_bus._ensure_executor_initialized()

    def new_llm(self, **options):
        return LLM(model=REQUEST_MODEL, provider="openai", **self.client_options(), **options)

    def build(self, tools=(), *, name="worker", **options):
        tools = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
        options = {"llm": self.llm, **options}
        return Agent(role=name, goal="Do the work.", backstory="None.", tools=tools, **options)

    async def run(self, agent, prompt):
        return (await agent.kickoff_async(prompt)).raw

    def run_sync(self, agent, prompt):
        # After this, CrewAI keeps every later event of the context, with its tracebacks.
        return contextvars.copy_context().run(agent.kickoff, prompt).raw

    async def stream(self, agent, prompt):
        agent.llm.stream = True
        return await self.run(agent, prompt)

    def replace_text(self, value, old, new):
        if hasattr(value, "raw"):
            return value.model_copy(update={"raw": value.raw.replace(old, new)})
        return super().replace_text(value, old, new)

    def failing_tool(self, message):
        def refuse() -> ToolFailure:
            """Report a failure."""
            return ToolFailure(message=message)

        return refuse

    def build_limited(self, tools, *, steps):
        return self.build(tools, max_iter=steps)

    def delegate(self, child):
        def delegate(input: str) -> str:
            """Ask the helper."""
            return self.run_sync(child, input)

        return delegate
