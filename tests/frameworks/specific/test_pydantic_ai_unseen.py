"""What passes by the capability: realtime sessions, native tools and batches."""

from contextlib import nullcontext

import pytest
from pydantic_ai import Agent, FunctionToolset
from pydantic_ai.capabilities import BatchModelRequests, NativeTool, WebSearch
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.native_tools import MCPServerTool, WebSearchTool

import agent_otel as ao
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Say

URL = "http://127.0.0.1/mcp"


def guard(*selector):
    hooks = ao.Hooks()
    hooks.before(*selector)(lambda op: False)
    return hooks


@pytest.mark.parametrize("kind", [ao.Run, ao.ModelCall, ao.ToolCall])
async def test_a_guard_refuses_a_realtime_session(driver, crashes, kind):
    agent = ao.instrument(driver.build())
    realtime = agent.realtime("unknown:model")
    ao.instrument(agent, hooks=guard(kind))
    with pytest.raises(ao.HookError, match="realtime session"):
        async with realtime.session():
            pass
    with pytest.raises(ao.HookError, match="realtime session"):
        await realtime.create_client_secret()
    crashes.clear()


@pytest.mark.parametrize("is_watched", [True, False])
async def test_without_a_guard_a_realtime_session_only_warns(driver, caplog, is_watched):
    watched, other = ao.instrument(driver.build()), driver.build()
    with pytest.raises(Exception, match="unknown"):
        async with (watched if is_watched else other).realtime("unknown:model").session():
            pass
    assert caplog.text.count("not recorded: a Pydantic AI realtime session") == is_watched


@pytest.mark.parametrize(
    ("tool", "hooks", "is_refused"),
    [
        (WebSearchTool(), guard("web_search"), True),
        (WebSearchTool(), guard(ao.ToolCall), True),
        (WebSearchTool(), guard(ao.ToolCall, "delete_*"), False),
        (MCPServerTool(id="files", url=URL), guard(ao.ToolCall, "delete_*"), True),
        (MCPServerTool(id="files", url=URL, allowed_tools=["delete"]), guard("delete"), True),
        (MCPServerTool(id="files", url=URL, allowed_tools=["read"]), guard("delete"), False),
        (MCPServerTool(id="files", url=URL), ao.policies.budget(tokens=1000), False),
    ],
)
async def test_a_native_tool_is_refused_if_a_guard_selects_it(
    driver, crashes, tool, hooks, is_refused
):
    asked = []

    def answer(messages, info):
        asked.append(info)
        return ModelResponse([TextPart(ANSWER)])

    agent = ao.instrument(
        Agent(FunctionModel(answer), capabilities=[NativeTool(tool)]), hooks=hooks
    )
    with pytest.raises(ao.HookError, match="provider") if is_refused else nullcontext():
        await agent.run("hello")
    assert len(asked) == (not is_refused)
    crashes.clear()


async def test_a_native_tool_that_a_local_one_replaces_is_guarded_as_usual(driver, model, tools):
    agent = driver.build(capabilities=[WebSearch(local=tools.lookup)])
    script = one_call(model, "lookup", key="colour")
    assert await driver.run(ao.instrument(agent, hooks=guard(ao.ToolCall)), script.prompt) == ANSWER
    assert tools.ran == []


async def test_a_batched_request_is_judged(driver, model):
    responses = OpenAIResponsesModel("gpt-4o-mini", provider=driver.chat_model().provider)
    agent = Agent(responses, capabilities=[BatchModelRequests(max_requests=1)])
    with pytest.raises(ao.Reject):
        await ao.instrument(agent, hooks=guard(ao.ModelCall)).run(model.script(Say(ANSWER)).prompt)


@pytest.mark.parametrize("prefix", ["", "my"])
async def test_a_call_knows_the_users_function(driver, model, tools, prefix):
    functions, toolset = [], FunctionToolset([tools.add])
    ao.hooks.on_end(ao.ToolCall)(lambda call: functions.append(call.function))
    agent = driver.build(toolsets=[toolset.prefixed(prefix) if prefix else toolset])
    script = one_call(model, "my_add" if prefix else "add", a=1, b=2)
    await driver.run(ao.instrument(agent), script.prompt)
    assert functions == [tools.add]
