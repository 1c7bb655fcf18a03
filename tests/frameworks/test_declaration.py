"""Each way of steering either works, or is declared impossible and says so when it is tried.

What an adapter can see is held to its declaration where it is tested: tokens in `test_tokens.py`,
steps and a tool's context in `test_traces.py`, and so on.
"""

from dataclasses import dataclass

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.tools import ANSWER, one_call

pytestmark = pytest.mark.short


@dataclass
class Trial:
    """One run of an agent that calls `add(1, 2)` and answers."""

    script: object
    ran: list
    result: object  # The final text, or the exception.


@pytest.fixture
def attempt(driver, model, tools, crashes):
    """Run with one hook. Return the trial, or None if it failed closed as declared."""

    async def attempt(capability, phase, kind, hook):
        hooks = ao.Hooks()
        getattr(hooks, phase)(kind)(hook)
        script = one_call(model, "add", a=1, b=2)
        agent = driver.instrument(driver.build(tools.all), hooks=hooks)
        try:
            result = await driver.run(agent, f"{script.prompt} A secret.")
        except Exception as error:
            result = error
        driver.settle()
        if driver.can(capability):
            return Trial(script, tools.ran, result)

        assert crashes, f"{capability} is declared impossible, but the hook was not refused"
        for _, error in crashes:
            assert isinstance(error, ao.HookError)
            assert hook.__name__ in str(error)
            assert driver.impossible()[capability] in str(error)
        crashes.clear()
        if kind is ao.ToolCall and phase != "after" and driver.can(Capability.REJECT_TOOL):
            assert tools.ran == []
        elif driver.can(Capability.STOP):
            assert result != ANSWER or not script.told("the sum is 3"), "it went on unguarded"
        return None

    return attempt


def refuse(op):
    raise ao.Reject("not allowed")


async def test_rejecting_a_tool(attempt):
    if trial := await attempt(Capability.REJECT_TOOL, "before", ao.ToolCall, refuse):
        assert trial.ran == []


async def test_rewriting_arguments(attempt):
    def rewrite(call):
        call.args = {"a": 5, "b": 6}

    if trial := await attempt(Capability.REWRITE_ARGS, "before", ao.ToolCall, rewrite):
        assert trial.ran == [("add", 5, 6)]


async def test_rewriting_a_result(attempt):
    def rewrite(call):
        call.output = "a better result"

    if trial := await attempt(Capability.REWRITE_RESULT, "after", ao.ToolCall, rewrite):
        assert trial.script.told("a better result")
        assert not trial.script.told("the sum is 3")


async def test_rejecting_a_result(attempt):
    if trial := await attempt(Capability.REWRITE_RESULT, "after", ao.ToolCall, refuse):
        assert trial.script.told("not allowed")
        assert not trial.script.told("the sum is 3")


async def test_wrapping_a_tool(attempt):
    async def twice(call, proceed):
        await proceed()
        await proceed()

    if trial := await attempt(Capability.WRAP_TOOL, "around", ao.ToolCall, twice):
        assert trial.ran == [("add", 1, 2)] * 2
        assert trial.result == ANSWER


async def test_answering_in_place_of_a_tool(attempt):
    async def cached(call, proceed):
        return "a cached result"

    if trial := await attempt(Capability.WRAP_TOOL, "around", ao.ToolCall, cached):
        assert trial.ran == []
        assert trial.script.told("a cached result")


async def test_rejecting_a_model_call(attempt):
    if trial := await attempt(Capability.REJECT_MODEL_CALL, "before", ao.ModelCall, refuse):
        assert trial.script.requests == []


async def test_rewriting_messages(attempt, driver):
    def redact(call):
        call.messages = driver.replace_text(call.messages, "A secret", "A riddle")

    if trial := await attempt(Capability.REWRITE_MESSAGES, "before", ao.ModelCall, redact):
        assert trial.script.told("A riddle")
        assert not trial.script.told("A secret")


async def test_rewriting_a_response(attempt, driver):
    def rewrite(call):
        call.output = driver.replace_text(call.output, ANSWER, "a better answer")

    if trial := await attempt(Capability.REWRITE_RESPONSE, "after", ao.ModelCall, rewrite):
        assert trial.result == "a better answer"


async def test_rejecting_a_response(attempt):
    if trial := await attempt(Capability.REWRITE_RESPONSE, "after", ao.ModelCall, refuse):
        assert trial.ran == []


async def test_wrapping_a_model_call(attempt):
    requests = []

    async def watch(call, proceed):
        before = call.usage
        await proceed()
        requests.append((before, call.output))

    if trial := await attempt(Capability.WRAP_MODEL_CALL, "around", ao.ModelCall, watch):
        assert trial.result == ANSWER
        assert len(requests) >= 2
        assert all(not usage and output is not None for usage, output in requests)


@pytest.mark.can(Capability.STEPS)
async def test_rewriting_a_step(attempt, driver):
    def redact(step):
        step.messages = driver.replace_text(step.messages, "A secret", "A riddle")

    if trial := await attempt(Capability.REWRITE_STEP, "before", ao.Step, redact):
        assert trial.script.told("A riddle")
        assert not trial.script.told("A secret")


@pytest.mark.can(Capability.STEPS)
async def test_vetoing_the_last_step(attempt):
    def not_yet(step):
        if step.final and step.index == 1:
            raise ao.Reject("check your work")

    if trial := await attempt(Capability.REJECT_STEP, "after", ao.Step, not_yet):
        assert trial.script.told("check your work")


async def test_rewriting_a_runs_input(attempt, driver):
    def redact(run):
        run.input = driver.replace_text(run.input, "A secret", "A riddle")

    if trial := await attempt(Capability.REWRITE_RUN, "before", ao.Run, redact):
        assert trial.script.told("A riddle")
        assert not trial.script.told("A secret")


async def test_rewriting_a_runs_output(attempt, driver):
    def rewrite(run):
        run.output = driver.replace_text(run.output, ANSWER, "a better answer")

    if trial := await attempt(Capability.REWRITE_RUN, "after", ao.Run, rewrite):
        assert trial.result == "a better answer"


async def test_stopping_a_run(attempt):
    def enough(call):
        raise ao.Stop("enough")

    if trial := await attempt(Capability.STOP, "before", ao.ToolCall, enough):
        assert isinstance(trial.result, ao.Stop)
        assert trial.ran == []
        assert len(trial.script.requests) == 1
