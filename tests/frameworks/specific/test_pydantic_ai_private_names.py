"""What must hold with or without the private names that we read. `test_renames.py` renames them."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import BatchModelRequests
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIResponsesModel

import agent_otel as ao
from tests.frameworks.tools import ANSWER, workload
from tests.support.model_script import Call, Hang, Say, Use


async def test_a_stream_is_guarded_and_counted(driver, model, tools, exported):
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    script = workload(model)
    assert await driver.stream(ao.instrument(driver.build(tools.all)), script.prompt) == ANSWER
    assert tools.ran == []
    assert exported().metric_tokens() == script.total


async def test_a_timeout_reaches_the_caller(driver, model):
    with pytest.raises(TimeoutError):
        await ao.instrument(driver.build()).run(model.script(Hang()).prompt, timeout=1)


async def test_a_fallbacks_error_reaches_the_caller(driver):
    chain = FallbackModel(FunctionModel(lambda messages, info: 1 / 0), driver.chat_model())
    with pytest.raises(ZeroDivisionError):
        await ao.instrument(Agent(chain)).run("hello")


async def test_a_forbidden_request_is_not_batched(driver, model, crashes):
    responses = OpenAIResponsesModel("gpt-4o-mini", provider=driver.chat_model().provider)
    ao.hooks.before(ao.ModelCall, name="no_batched_requests")(lambda call: False)
    agent = ao.instrument(Agent(responses, capabilities=[BatchModelRequests(max_requests=1)]))
    with pytest.raises((ao.Reject, ao.HookError), match="no_batched_requests"):
        await agent.run(model.script(Say(ANSWER)).prompt)
    crashes.clear()


async def test_a_forbidden_output_function_does_not_run(driver, model, tools, crashes):
    ao.hooks.before(ao.ToolCall)(lambda call: ao.Stop("enough"))
    script = model.script(Use(Call("final_result", a=1, b=2)))
    with pytest.raises((ao.Stop, ao.HookError)):
        await ao.instrument(driver.build(output_type=tools.add)).run(script.prompt)
    assert tools.ran == []
    crashes.clear()


async def test_a_guarded_realtime_session_is_refused(driver, crashes):
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    with pytest.raises(ao.HookError, match="realtime"):
        async with ao.instrument(driver.build()).realtime("unknown:model").session():
            pass
    crashes.clear()
