"""Run by `test_pydantic_ai_renamed.py`, once the private names that we read are gone."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import BatchModelRequests
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIResponsesModel

import agent_otel as ao
from tests.frameworks.tools import ANSWER, workload
from tests.support.model_script import Hang, Say


async def test_a_stream_is_guarded_and_counted(driver, model, tools, exported, caplog):
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    script = workload(model)
    assert await driver.stream(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER
    assert tools.ran == []
    assert exported().metric_tokens() == script.total
    assert caplog.text.count("has no _get_event_iterator") == 1


async def test_a_timeout_reaches_the_caller(driver, model, caplog):
    with pytest.raises(TimeoutError):
        await ao.instrument(driver.build()).run(model.script(Hang()).prompt, timeout=1)
    assert caplog.text.count("has no _cancellation") == 1


async def test_a_fallbacks_error_reaches_the_caller(driver, caplog):
    chain = FallbackModel(FunctionModel(lambda messages, info: 1 / 0), driver.chat_model())
    with pytest.raises(ZeroDivisionError):
        await ao.instrument(Agent(chain)).run("hello")
    assert caplog.text.count("carried_attempts") == 1


async def test_a_batched_request_fails_closed(driver, model, crashes):
    responses = OpenAIResponsesModel("gpt-4o-mini", provider=driver.chat_model().provider)
    ao.hooks.before(ao.ModelCall)(lambda call: False)
    agent = ao.instrument(Agent(responses, capabilities=[BatchModelRequests(max_requests=1)]))
    with pytest.raises(ao.HookError, match="batched"):
        await agent.run(model.script(Say(ANSWER)).prompt)
    crashes.clear()


def test_a_realtime_session_is_still_refused(driver, crashes):
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    with pytest.raises(ao.HookError, match="realtime"):
        ao.instrument(driver.build()).realtime("unknown:model")
    crashes.clear()
