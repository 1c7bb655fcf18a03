"""What passes by the SDK's usual path: realtime sessions, hosted tools and replaced methods."""

from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import agents
import pytest
from agents.realtime import RealtimeAgent, RealtimeModel, RealtimeRunner

import agent_otel as ao
from tests.frameworks.tools import ANSWER, endless, one_call, workload
from tests.support.model_script import REQUEST_MODEL, Say, Use


def guard(*selector):
    hooks = ao.Hooks()
    hooks.before(*selector)(lambda op: False)
    return hooks


def mcp(**options):
    config = {"type": "mcp", "server_label": "files", "server_url": "http://127.0.0.1/mcp"}
    return agents.HostedMCPTool({**config, **options})


@pytest.mark.parametrize("kind", [ao.Run, ao.ModelCall, ao.ToolCall, None])
async def test_a_guard_refuses_a_realtime_session(driver, crashes, caplog, kind):
    ao.instrument(hooks=kind and guard(kind))
    model = Mock(RealtimeModel, connect=AsyncMock(), close=AsyncMock())
    with pytest.raises(ao.HookError, match="realtime session") if kind else nullcontext():
        async with await RealtimeRunner(RealtimeAgent("voice"), model=model).run():
            assert "not recorded: an OpenAI Agents realtime session" in caplog.text
    assert model.connect.called == (kind is None)
    crashes.clear()


@pytest.mark.parametrize(
    ("tool", "hooks", "is_refused"),
    [
        (agents.WebSearchTool(), guard("web_search"), True),
        (agents.WebSearchTool(), guard(ao.ToolCall), True),
        (agents.WebSearchTool(), guard(ao.ToolCall, "delete_*"), False),
        (agents.ShellTool(environment={"type": "container_auto"}), guard("shell"), True),
        (agents.ShellTool(executor=print), guard("shell"), False),
        (mcp(), guard(ao.ToolCall, "delete_*"), True),
        (mcp(allowed_tools=["delete"]), guard("delete"), True),
        (mcp(allowed_tools={"tool_names": ["read"]}), guard("delete"), False),
        (mcp(), ao.policies.budget(tokens=1000), False),
    ],
)
@pytest.mark.parametrize("way", ["run", "stream", "hand-off"])
async def test_a_hosted_tool_is_refused_if_a_guard_selects_it(
    driver, model, crashes, tool, hooks, is_refused, way
):
    agent = ao.instrument(driver.build([tool], name="helper"), hooks=hooks)
    turns = [Say(ANSWER)]
    if way == "hand-off":
        agent, call = driver.build_with_handoff(agent)
        turns.insert(0, Use(call))
    script = model.script(*turns)
    with pytest.raises(ao.HookError, match="provider") if is_refused else nullcontext():
        await (driver.stream if way == "stream" else driver.run)(agent, script.prompt)
    assert script.finished != is_refused
    crashes.clear()


@pytest.fixture(params=["by another model's", "by a wrapper", "by delegation"])
def replaced(request, driver, tools):
    agent = driver.build(tools.all)
    own, other = agent.model, driver.model_class(REQUEST_MODEL, driver.client())
    if request.param == "by another model's":
        own.get_response, own.stream_response = other.get_response, other.stream_response
    elif request.param == "by a wrapper":
        kind = type(own)
        own.get_response = lambda *args, **more: kind.get_response(own, *args, **more)
        own.stream_response = lambda *args, **more: kind.stream_response(own, *args, **more)
    else:

        class Delegating(driver.model_class):
            get_response = property(lambda self: other.get_response)
            stream_response = property(lambda self: other.stream_response)

        agent.model = Delegating(REQUEST_MODEL, driver.client())
    return agent


def test_a_replaced_method_counts_once(replaced, model, exported, run_agent):
    script, before = workload(model), dict(vars(replaced.model))
    assert run_agent(ao.instrument(replaced), script.prompt) == ANSWER
    assert len(exported().model_calls) == 3
    assert exported().metric_tokens() == script.total
    assert vars(replaced.model).get("get_response") is before.get("get_response")


async def test_a_budget_holds_on_a_replaced_method(replaced, driver, model):
    script = endless(model)
    with pytest.raises(ao.Stop):
        await driver.run(ao.instrument(replaced, hooks=ao.policies.budget(tokens=1)), script.prompt)
    assert len(script.served) == 1


async def test_a_call_knows_the_users_function(driver, model, tools):
    functions = []
    ao.hooks.on_end(ao.ToolCall)(lambda call: functions.append(call.function))
    agent = ao.instrument(driver.build([tools.add]))
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    assert functions == [tools.add]
