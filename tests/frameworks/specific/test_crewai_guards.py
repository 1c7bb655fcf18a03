"""Tools asked for in text, tools that the provider runs, late tokens, and the event bus."""

import asyncio
import gc
import weakref
from unittest import mock

import pytest
from crewai.events.base_events import BaseEvent
from crewai.events.event_bus import CrewAIEventsBus

import agent_otel as ao
from tests.frameworks.tools import ANSWER, one_call
from tests.frameworks.waiting import until
from tests.support.model_script import Hang, Say


class Ping(BaseEvent):
    type: str = "ping"


@pytest.fixture
def hooks(exported):
    return ao.Hooks()


def test_around_sees_the_exception_of_a_tool_asked_for_in_text(driver, model, tools, hooks):
    functions = []

    @hooks.around(ao.ToolCall)
    def fall_back(call, proceed):
        functions.append(call.function)
        try:
            proceed()
        except ValueError:
            return "plan B"

    asking = 'Thought: try\nAction: explode\nAction Input: {"reason": "no"}'
    script = model.script(Say(asking), Say(f"Final Answer: {ANSWER}"))
    with mock.patch.object(type(driver.llm), "supports_function_calling", return_value=False):
        driver.run_sync(ao.instrument(driver.build(tools.all), hooks=hooks), script.prompt)

    assert script.told("plan B")
    assert functions == [tools.explode]


def test_a_guard_on_a_hosted_tool_fails_closed(driver, model, hooks, crashes):
    llm = driver.new_llm(api="responses", builtin_tools=["web_search"])
    agent = ao.instrument(driver.build(llm=llm), hooks=[hooks, ao.policies.budget(steps=5)])
    assert driver.run_sync(agent, model.script(Say(ANSWER)).prompt) == ANSWER

    hooks.before(ao.ToolCall, "web_search")(lambda call: False)
    script = model.script(Say(ANSWER))
    with pytest.raises(ao.HookError, match="web_search"):
        driver.run_sync(agent, script.prompt)

    assert script.requests == []
    crashes.clear()


async def test_late_tokens_count_against_the_budget_of_a_run_that_goes_on(driver, model):
    agent, script = ao.instrument(driver.build()), model.script(Hang())
    with pytest.raises(ao.Stop), ao.Run("outer", hooks=ao.policies.budget(tokens=1)):
        running = asyncio.create_task(driver.run(agent, script.prompt))
        await until(script.hanging.is_set)
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        script.release()
        await driver.join_threads()
        await driver.run(ao.instrument(driver.build()), model.script(Say(ANSWER)).prompt)


def test_an_event_bus_that_starts_in_one_run_ties_no_other_to_it(driver, model, exported):
    bus, heard = object.__new__(CrewAIEventsBus), []  # The real one is a singleton, long started.
    bus._initialize()

    @bus.on(Ping)
    async def handle(source, event):
        heard.append(ao.current() and ao.current().run.name)

    def ping() -> str:
        """Emit an event."""
        bus.emit(None, Ping()).result()
        return "sent"

    runs = weakref.WeakSet()
    ao.hooks.on_start(ao.Run)(runs.add)
    for name in ("first", "second"):
        driver.run_sync(
            ao.instrument(driver.build([ping], name=name)), one_call(model, "ping").prompt
        )
    ping()

    assert heard == ["first", "second", None]
    assert len(exported().traces) == 2
    asyncio.run(until(lambda: gc.collect() >= 0 and not runs))
    bus.shutdown()
