"""SumoSpace's real OpenAI provider, in react mode, with the scripted model behind its HTTP client.

`stream_run` has no react mode: it plans every tool call at once, so it cannot follow a script turn
by turn. It is tested in `specific/test_sumospace.py`.
"""

import asyncio
import collections
import dataclasses
import functools
import inspect
import json
import uuid
from contextlib import aclosing
from typing import ClassVar

import httpx
from openai import AsyncOpenAI
from sumospace import SumoKernel, SumoSettings
from sumospace.kernel import SynthesisChunk
from sumospace.providers import PROVIDERS, OpenAIProvider
from sumospace.tools import BaseTool, ToolResult

from agent_otel.adapters.frameworks import SUMOSPACE
from tests.frameworks.drivers.base import Driver, ModelFailure
from tests.support.model_formats import ChatCompletions
from tests.support.model_script import REQUEST_MODEL, Fail, Reply, Tokens

OWN_CALL = Tokens(input=2, output=1)
"""What each of the kernel's own calls uses: to classify, to plan, to criticise, to resolve."""


def as_tool(fn):
    """SumoSpace's tools are classes."""
    names = list(inspect.signature(fn).parameters)

    class Tool(BaseTool):
        name, description = fn.__name__, fn.__doc__
        schema: ClassVar = {
            "type": "object",
            "properties": {name: {} for name in names},
            "required": names,
        }

        @functools.wraps(fn)
        async def run(self, **args):
            if inspect.iscoroutinefunction(fn):
                output = await fn(**args)
            else:
                output = await asyncio.to_thread(fn, **args)
            return output if isinstance(output, ToolResult) else ToolResult(self.name, True, output)

    return Tool()


def action(tool, parameters):
    return json.dumps({"thought": "", "tool": tool, "parameters": parameters})


class SumoSpaceDriver(Driver):
    framework = SUMOSPACE
    lacks: ClassVar = {
        "run_sync": "it has no blocking entry point",
        "stream": "`stream_run` plans all calls at once, so it cannot follow a script",
        "build_with_approval": "it has no approval step of its own",
        "build_with_handoff": "it has no hand-off",
    }
    wire_formats = (ChatCompletions,)
    knows_tool_functions = True
    renames: ClassVar = {"unused": ["_execute_react", "_model"]}
    calls_tools_together = False
    uses_openai_client = True

    def __init__(self, *args):
        super().__init__(*args)
        self.planned = []
        self.steps_are_critical = False
        self.critique = {"verdict": "approve", "reason": "fine"}
        self.resolution = {"approved": True}
        self._used = collections.defaultdict(list)
        self._queued = collections.defaultdict(list)

    def build(self, tools=(), *, name="worker", **settings):
        http = httpx.AsyncClient(transport=httpx.MockTransport(self._respond))
        client = AsyncOpenAI(**self.client_options(), http_client=http)

        class Provider(OpenAIProvider):
            async def initialize(self):
                self._client = client

        workspace = self.folder / uuid.uuid4().hex
        workspace.mkdir()
        defaults = {
            "provider": f"scripted-{id(self)}",
            "model": REQUEST_MODEL,
            "workspace": str(workspace),
            "execution_mode": "react",
            "rag_enabled": False,
            "memory_enabled": False,
            "verbose": False,
        }
        PROVIDERS[defaults["provider"]] = Provider
        kernel = SumoKernel(settings=SumoSettings(**defaults | settings))
        kernel.name = name

        @kernel.hooks.on("on_kernel_boot")
        async def add_tools(kernel):
            # None of the built-in tools, which reach the shell and the web.
            kernel.tools._tools = {"invalid_tool": kernel.tools.get("invalid_tool")}
            for fn in tools:
                kernel.tools.register(as_tool(fn))

        return kernel

    async def run(self, agent, prompt):
        return (await agent.run(prompt)).final_answer

    async def leave_stream(self, agent, prompt):
        async with aclosing(agent.stream_run(prompt)) as items:
            async for item in items:
                if isinstance(item, SynthesisChunk):
                    break

    def failing_tool(self, message):
        def refuse():
            """Report a failure."""
            return ToolResult("refuse", success=False, output="", error=message)

        return refuse

    def build_limited(self, tools, *, steps):
        return self.build(tools, react_max_steps=steps)

    def delegate(self, child):
        async def delegate(input: str) -> str:
            """Ask the helper."""
            return await self.run(child, input)

        return delegate

    def model_calls(self, script):
        return self._used[script.number]

    async def _respond(self, http_request):
        body = http_request.content.decode()
        request, script, wire = json.loads(body), self.model.find(body), ChatCompletions()
        if request.get("stream"):
            return self._synthesise(script, body, request, wire)
        try:
            reply = self._own_reply(script, request) or await self._react(script, body)
        except ModelFailure as failure:
            return httpx.Response(400, json={"error": {"message": str(failure)}})
        self._used[script.number].append(reply.tokens)
        return httpx.Response(200, json=wire.whole(reply))

    def _own_reply(self, script, request):
        system = request["messages"][0]["content"]
        steps = [
            {"step_number": number, "tool": call.name, "description": "", "parameters": call.args}
            | {"critical": self.steps_are_critical}
            for number, call in enumerate(self.planned, 1)
        ]
        for role, said in (
            ("intent classification", {"intent": "general_qa"}),
            ("Planner agent", {"reasoning": "as scripted", "steps": steps}),
            ("Critic agent", self.critique),
            ("Resolver agent", self.resolution),
        ):
            if role in system[:80]:
                return Reply(json.dumps(said), tokens=OWN_CALL)
        return None

    async def _react(self, script, body):
        """The loop takes one tool call a turn, so a reply's further calls get their own turns."""
        queued = self._queued[script.number]
        if not queued:
            reply = await self.next_turn(body)
            if not reply.calls:
                return dataclasses.replace(reply, text=action("done", {"content": reply.text}))
            for index, call in enumerate(reply.calls):
                tokens = OWN_CALL if index else reply.tokens
                queued.append(Reply(action(call.name, call.args), tokens=tokens))
        return queued.pop(0)

    def _synthesise(self, script, body, request, wire):
        _, reply = self.model.answer(body)
        if isinstance(reply, Fail):
            return httpx.Response(400, json={"error": {"message": reply.message}})
        if reply.calls:  # The loop has reached its limit.
            reply = Reply("out of steps")

        async def events():
            for event in wire.events(reply, request):
                yield f"data: {json.dumps(event)}\n\n".encode()
            while reply.stall and not script.released.is_set():
                await asyncio.sleep(0.01)

        return httpx.Response(200, content=events(), headers={"Content-Type": "text/event-stream"})

    async def close(self):
        PROVIDERS.pop(f"scripted-{id(self)}", None)
