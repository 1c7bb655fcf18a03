"""Guards hold on every release when a program replaces a method, or ADK drops a private name."""

import copy
import functools

import pytest
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.models import LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Say, Use

BEFORE_TOOL = "google.adk.plugins:PluginManager.run_before_tool_callback"


@pytest.fixture
def hooks(exported):
    return ao.Hooks()


@pytest.fixture(params=["instance", "class", "class, with wraps"])
def replace(request, monkeypatch):
    """Put a function that takes no `self` in a method's place."""

    def put(owner, name, function):
        if request.param == "instance":
            monkeypatch.setitem(vars(owner), name, function)
            return

        def method(_, *args, **options):
            return function(*args, **options)

        if "wraps" in request.param:
            functools.update_wrapper(method, getattr(type(owner), name))
        monkeypatch.setattr(type(owner), name, method)

    return put


async def test_guards_hold_on_a_model_whose_method_was_replaced(driver, hooks, exported, replace):
    asked = []

    async def generate(llm_request, stream=False):
        asked.append(llm_request.contents[-1].parts[0].text)
        yield LlmResponse(content=types.ModelContent(ANSWER))

    hooks.before(ao.ModelCall)(lambda call: "secret" not in str(call.messages))
    runner = ao.instrument(driver.build(), hooks=hooks)
    replace(runner.agent.model, "generate_content_async", generate)

    assert await driver.run(runner, "hello") == ANSWER
    with pytest.raises(ao.Reject):
        await driver.run(runner, "a secret")
    assert asked == ["hello"]
    assert [outcome(span) for span in exported().model_calls] == ["ok", "rejected"]


async def test_guards_hold_on_a_tool_until_its_method_is_put_back(
    driver, model, tools, hooks, replace, monkeypatch
):
    replaced = []

    async def run(*, args, tool_context):
        replaced.append(args["a"])
        return "replaced"

    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 1)
    tool = FunctionTool(tools.add)
    runner, attributes = ao.instrument(driver.build([tool]), hooks=hooks), {*vars(tool)}
    replace(tool, "run_async", run)
    for a in (1, 2):
        await driver.run(runner, one_call(model, "add", a=a, b=0).prompt)
    monkeypatch.undo()
    await driver.run(runner, one_call(model, "add", a=3, b=0).prompt)

    assert (replaced, tools.ran) == ([2], [("add", 3, 0)])
    assert "run_async" not in vars(tool).keys() - attributes


async def test_a_copy_of_a_tool_whose_method_was_replaced_has_its_own_name(driver, model, hooks):
    def first() -> str:
        """Do nothing."""

    async def run(*, args, tool_context):
        return "done"

    names, tool = [], FunctionTool(first)
    tool.run_async = run
    hooks.before(ao.ToolCall)(lambda call: names.append(call.name))
    runner = ao.instrument(driver.build([tool]), hooks=hooks)
    await driver.run(runner, one_call(model, "first").prompt)
    runner.agent.tools = [renamed := copy.copy(tool)]  # As a toolset with a prefix does.
    renamed.name = "second"
    await driver.run(runner, one_call(model, "second").prompt)

    assert names == ["first", "second"]


@pytest.mark.parametrize("owner", ["instance", "class"])
async def test_guards_hold_on_a_tool_that_is_no_base_tool(driver, model, tools, hooks, owner):
    inner = FunctionTool(tools.add)

    async def run(*_, args, tool_context):
        return tools.add(**args)

    class Lookalike:
        def __getattr__(self, name):
            return getattr(inner, name)

        async def process_llm_request(self, *, tool_context, llm_request):
            llm_request.append_tools([self])

    class Toolset(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [tool]

    tool = Lookalike()
    (tool if owner == "instance" else Lookalike).run_async = run
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 1)
    runner = ao.instrument(driver.build([Toolset()]), hooks=hooks)
    for a in (1, 3):
        await driver.run(runner, one_call(model, "add", a=a, b=2).prompt)

    assert tools.ran == [("add", 3, 2)]


async def test_a_model_that_is_no_base_llm_is_not_used_past_a_guard(driver, hooks, crashes):
    class Lookalike:
        def __getattr__(self, name):
            return getattr(driver.gemini(), name)

        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=types.ModelContent(ANSWER))

    class Agent(LlmAgent):
        @property
        def canonical_model(self):
            return Lookalike()

    runner = ao.instrument(InMemoryRunner(Agent(name="worker")))
    assert await driver.run(runner, "hello") == ANSWER

    hooks.after(ao.ModelCall)(lambda call: False)
    with pytest.raises(ao.HookError, match="BaseLlm"):
        await driver.run(ao.instrument(runner, hooks=hooks), "hello")
    crashes.clear()


async def test_a_tool_that_a_callback_runs_does_not_change_the_calls_arguments(
    driver, model, tools, exported
):
    async def look_up_first(tool, args, tool_context):
        await FunctionTool(tools.lookup).run_async(args={"key": "k"}, tool_context=tool_context)

    runner = ao.instrument(driver.build(tools.all, before_tool_callback=look_up_first))
    await driver.run(runner, one_call(model, "add", a=1, b=2).prompt)

    assert tools.ran == [("lookup", "k"), ("add", 1, 2)]
    assert [outcome(span) for span in exported().tool_calls] == ["ok", "ok"]


@pytest.mark.parametrize("lost", [set(), {BEFORE_TOOL}], ids=["all seams", "no plugin manager"])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_guards_judge_each_answer_of_a_callback_once(
    driver, model, tools, hooks, remove_seams, lost, is_nested
):
    def answer(tool, args, tool_context):
        return {"result": f"cached{args['a']}"} if args["a"] else None

    judged = []

    @hooks.before(ao.ToolCall)
    def refuse_one(call):
        judged.append((call.args["a"], call.function))
        return call.args["a"] != 1

    remove_seams(lost)
    agent = driver.agent(tools.all, before_tool_callback=answer)
    root = SequentialAgent(name="team", sub_agents=[agent]) if is_nested else agent
    script = model.script(Use(*(Call("add", a=a, b=2) for a in range(3))), Say(ANSWER))
    await driver.run(ao.instrument(InMemoryRunner(root), hooks=hooks), script.prompt)

    assert judged == [(a, tools.add) for a in range(3)]
    assert (script.told("cached1"), script.told("cached2")) == (False, True)
