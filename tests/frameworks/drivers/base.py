"""The interface between the contract suite and one framework.

A driver is a module with one subclass of `Driver`. It uses its framework as a user would, and knows
nothing of the adapter. It must set `framework` and define `build` and `run`. It must also define
each of `OPTIONAL_METHODS`, or give the reason in `lacks`: the cases that need the method are then
skipped with that reason. What the framework has but the adapter cannot see or steer belongs in the
adapter's declaration instead, which the suite asserts. Get `test_driver.py` to pass first: it runs
the driver with no adapter attached.

The model is `self.model`, a `ModelServer`. Point the framework at `self.model.url`, with
`client_options()` if it takes them, and ask for `REQUEST_MODEL`. Where the model is not reached
over HTTP, call `await self.next_turn(request)` from the framework's fake provider or transport, and
translate the `Reply`. Switch off the framework's own telemetry before importing it.

An adapter in its own repository runs the suite from a checkout of this one:

    make -C CHECKOUT test-adapter ADAPTER=/path/to/project DRIVER=/path/to/driver.py

An adapter in this repository has `drivers/NAME.py` and `requirements/NAME.txt`, with its opt-outs
in `conftest.py`, and runs with `make test-framework-NAME`. Tests for it alone go in
`specific/test_NAME.py`. Both targets take `PYTEST_ARGS`, such as `"-m short"` or `"-k guard"`.
"""

import asyncio
import copy
from importlib.util import find_spec
from typing import ClassVar

import agent_otel as ao
from agent_otel.kit import Capability
from agent_otel.kit.adapter import adapter_for
from tests.support.model_formats import Anthropic, ChatCompletions, Converse, Gemini, Responses
from tests.support.model_script import Fail, Tokens

ALL_WIRE_FORMATS = (ChatCompletions, Responses, Anthropic, Gemini, Converse)
# Each is described in `Driver`.
OPTIONAL_METHODS = (
    "run_sync",
    "stream",
    "leave_stream",
    "failing_tool",
    "build_limited",
    "build_with_approval",
    "delegate",
    "build_with_handoff",
)


class ModelFailure(Exception):
    """A scripted `Fail`, for drivers that have no HTTP client to raise one."""


class Driver:
    framework = None
    """The adapter's `Framework`."""

    lacks: ClassVar = {}
    """For each optional method that the installed release has no way to provide, the reason."""

    wire_formats = ()
    """The classes of `tests.support.model_formats` that the agent speaks, for the cost cases."""

    knows_tool_functions = False
    """Whether the framework's tools keep the user's function, for `ToolCall.function`."""

    reports_model_name = True
    """Whether the framework knows the requested model to be `REQUEST_MODEL`."""

    reveals_tool_exceptions = True
    """False if a tool's exception can only ever be seen as text, so that its class is lost."""

    is_async = True
    """False if it only blocks, so that `run` uses a thread, which cancelling cannot stop."""

    runs_concurrently = True
    """Whether one agent object may serve several runs at once."""

    calls_tools_together = True
    """False if a turn holds one tool call at most, so that two calls take two turns."""

    step_limit_name = "step_limit"
    """The `stopped_by` of a run that reached the framework's limit on turns."""

    is_published = True
    """Whether the framework is on PyPI, and so has a version floor."""

    uses_openai_client = False
    """If so, list `opentelemetry-instrumentation-genai-openai` in the requirements."""

    has_openai_sdk = find_spec("openai") is not None
    """Whether a tool can call it. List `openai` in the requirements."""

    is_served_by_fastapi = False
    """If so, list `fastapi` in the requirements, for the canary test."""

    def __init__(self, model, folder):
        self.model = model
        self.folder = folder  # empty, and this test's own

    # Required

    def build(self, tools=(), *, name="worker"):
        """Return a new, uninstrumented agent: the object that users give to `instrument`.

        `tools` are plain functions, sync or async, with type hints and a docstring, or what
        `failing_tool` and `delegate` returned. A tool's exception must reach the model, not end
        the run: set that up as a user would if it is not the default.
        """
        raise NotImplementedError

    async def run(self, agent, prompt):
        """Run to the end and return the final text. Let the framework's exceptions through."""
        raise NotImplementedError

    # Override where the default does not fit

    def instrument(self, agent, **options):
        return ao.instrument(agent, **options)

    def uninstrument(self, agent):
        """Return the agent to use afterwards."""
        return ao.uninstrument(agent)

    def model_calls(self, script):
        """The `Tokens` of each model call that the script's run made, the framework's own too."""
        return script.served

    def replace_text(self, value, old, new):
        """A copy of the framework's messages, response or result, with `old` replaced by `new`."""
        if isinstance(value, str):
            return value.replace(old, new) if old in value else value
        if type(value) in (list, tuple):
            return type(value)(self.replace_text(item, old, new) for item in value)
        if type(value) is dict:
            return {key: self.replace_text(item, old, new) for key, item in value.items()}
        if not hasattr(value, "__dict__") or old not in repr(value):
            return value
        changed = copy.copy(value)
        vars(changed).update(self.replace_text(dict(vars(value)), old, new))
        return changed

    def settle(self):
        """Wait until the framework has delivered events that it sends from other threads."""

    async def close(self):
        """Release what this test's agents hold."""

    # Define each of these, or list it in `lacks`.
    #
    # def run_sync(self, agent, prompt) -> str
    #     Its blocking entry point. Called with no event loop running.
    #
    # async def stream(self, agent, prompt) -> str
    #     Run with the model's replies streamed, read everything, and return the final text.
    #
    # async def leave_stream(self, agent, prompt)
    #     Start a streamed run, read up to the first text, and leave in the documented way.
    #     The model hangs after that text: release it if leaving waits for the model call.
    #
    # def failing_tool(self, message) -> tool
    #     A tool named `refuse`, without arguments, that returns the framework's error value.
    #
    # def build_limited(self, tools, *, steps) -> agent
    #     As `build`, with the framework's own limit set to about `steps` model calls.
    #
    # def build_with_approval(self, tools) -> agent
    # async def pause(self, agent, prompt) -> paused
    # async def resume(self, agent, paused, *, approve) -> str
    #     Every tool needs a person's approval. `pause` runs until the framework hands control
    #     back, and returns whatever `resume` needs.
    #
    # def delegate(self, child) -> tool
    #     A tool named `delegate`, with one argument, `input`, that runs the agent `child` on it.
    #
    # def build_with_handoff(self, child) -> (agent, Call)
    #     An agent named "worker", and the tool call with which it hands over to `child`, "helper".

    # Provided

    def client_options(self):
        """What every OpenAI client here is built with."""
        return {
            "base_url": self.model.url,
            "api_key": "unused",
            "max_retries": 0,
            # By default a client has 5 s to connect, and 200 runs can hold the loop for longer.
            "timeout": 600,
            # A client pools connections across event loops, and each test has its own.
            "default_headers": {"Connection": "close"},
        }

    @classmethod
    def impossible(cls):
        """The reason for each capability that the adapter lacks on the installed release."""
        return adapter_for(cls.framework).choice.impossible

    def can(self, capability):
        return capability not in self.impossible()

    def visible_tokens(self, *scripts):
        """What the scripts' runs used, less what the adapter declares that it cannot see."""
        if not self.can(Capability.TOKENS):
            return Tokens()
        used = sum((tokens for script in scripts for tokens in self.model_calls(script)), Tokens())
        return Tokens(
            used.input,
            used.output,
            used.cached if self.can(Capability.CACHED_TOKENS) else 0,
            used.reasoning if self.can(Capability.REASONING_TOKENS) else 0,
        )

    async def next_turn(self, request):
        """The next `Reply` for `request`: text holding everything that the model is told."""
        script, turn = self.model.answer(request)
        if isinstance(turn, Fail):
            raise ModelFailure(turn.message)
        if turn.stall:
            script.hanging.set()
            while not script.released.is_set():
                await asyncio.sleep(0.01)
        return turn
