"""Guards hold on LangChain's side roads: handled errors, middleware, and other kinds of model."""

import asyncio
from contextlib import nullcontext
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, after_model
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.language_models import BaseLLM, FakeListChatModel
from langchain_core.messages import ToolMessage
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from langgraph.func import entrypoint
from langgraph.types import Command
from pydantic import BaseModel

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.support.model_script import REQUEST_MODEL, Say, Tokens

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


@pytest.fixture
def hooks(exported):
    return ao.Hooks()


# Errors that a tool handles itself


@pytest.mark.parametrize("failures", [1, 3])
def test_around_retries_a_tool_that_handles_its_errors(
    driver, model, hooks, exported, run_agent, failures
):
    attempts = []

    def flaky() -> str:
        """Fail at first."""
        attempts.append(1)
        if len(attempts) <= failures:
            raise ToolException("busy")
        return "got through"

    @hooks.around(ao.ToolCall)
    async def retry(call, proceed):
        try:
            await proceed()
        except ToolException:
            await proceed()

    handled = StructuredTool.from_function(flaky, handle_tool_error="its own words")
    script = one_call(model, "flaky")
    run_agent(ao.instrument(driver.build([handled]), hooks=hooks), script.prompt)

    told, ended = ("got through", "ok") if failures == 1 else ("its own words", "error")
    assert len(attempts) == 2
    assert script.told(told)
    assert outcome(exported().tool("flaky")) == ended


def test_around_mends_arguments_whose_error_the_tool_handles(driver, model, tools, hooks):
    @hooks.around(ao.ToolCall)
    def mend(call, proceed):
        try:
            proceed()
        except ValueError:
            call.args["b"] = 2
            proceed()

    handled = StructuredTool.from_function(tools.add, handle_validation_error=True)
    agent = ao.instrument(driver.build([handled]), hooks=hooks)
    driver.run_sync(agent, one_call(model, "add", a=1).prompt)

    assert tools.ran == [("add", 1, 2)]


# Calls that middleware answers


class FromMemory(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return ToolMessage("a secret", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        return Command(update={"messages": [self.wrap_tool_call(request, handler)]})


@after_model(can_jump_to=["model"])
def answer_at_once(state, runtime):
    calls = state["messages"][-1].tool_calls
    answers = [ToolMessage("a secret", tool_call_id=call["id"]) for call in calls]
    return {"messages": answers, "jump_to": "model"} if calls else None


@pytest.mark.parametrize("middleware", [FromMemory(), answer_at_once], ids=["wrap", "after_model"])
@pytest.mark.parametrize(
    ("phase", "guard", "told", "ended"),
    [
        ("before", lambda call: None, "a secret", "ok"),
        ("before", lambda call: False, "was rejected", "rejected"),
        ("after", lambda call: setattr(call, "output", "withheld"), "withheld", "ok"),
    ],
)
def test_guards_judge_an_answer_that_middleware_gives(
    driver, model, tools, hooks, exported, run_agent, middleware, phase, guard, told, ended
):
    getattr(hooks, phase)(ao.ToolCall, "add")(guard)
    script = one_call(model, "add", a=1, b=2)
    agent = ao.instrument(driver.build(tools.all, middleware=[middleware]), hooks=hooks)

    assert run_agent(agent, script.prompt) == ANSWER
    assert script.told(told)
    assert script.told("a secret") == (told == "a secret")
    assert outcome(exported().tool("add")) == ended


def test_arguments_that_middleware_has_used_cannot_be_rewritten(
    driver, model, tools, hooks, crashes
):
    hooks.before(ao.ToolCall)(lambda call: call.args.update(a=0))
    agent = ao.instrument(driver.build(tools.all, middleware=[FromMemory()]), hooks=hooks)
    with pytest.raises(ao.HookError, match="already answered"):
        driver.run_sync(agent, one_call(model, "add", a=1, b=2).prompt)
    crashes.clear()


def test_hooks_see_none_of_what_is_injected(driver, model, hooks):
    class Shown(BaseModel):
        greeting: str

    def whoami(greeting: str, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> str:
        """Its schema leaves out what is injected."""
        return f"{greeting} after {len(state['messages'])} messages"

    seen = []
    hooks.before(ao.ToolCall)(lambda call: seen.append(call.args))
    tool = StructuredTool.from_function(whoami, args_schema=Shown)
    script = one_call(model, "whoami", greeting="hello")
    driver.run_sync(ao.instrument(driver.build([tool]), hooks=hooks), script.prompt)

    assert seen == [{"greeting": "hello"}]
    assert script.told("hello after 2 messages")


# Tools that the provider runs


@pytest.mark.parametrize(
    ("hosted", "name"),
    [
        ({"type": "web_search_preview"}, "web_search"),
        ({"type": "mcp", "server_label": "git", "allowed_tools": ["drop_repo"]}, "drop_*"),
        ({"type": "mcp", "server_label": "git"}, "anything"),
    ],
)
def test_a_guard_on_a_hosted_tool_fails_closed(driver, model, hooks, crashes, hosted, name):
    hooks.before(ao.ToolCall, name, name="forbid")(lambda call: False)
    script = model.script(Say(ANSWER))
    with pytest.raises(ao.HookError, match="'forbid' cannot judge"):
        driver.run_sync(ao.instrument(driver.build([hosted]), hooks=hooks), script.prompt)

    assert script.requests == []
    crashes.clear()


@pytest.mark.parametrize(
    ("offer", "is_hosted"),
    [
        ({"type": "web_fetch_20250910", "name": "web_fetch"}, True),
        ({"type": "mcp_toolset", "mcp_server_name": "git"}, True),
        ({"type": "shell", "environment": {"type": "container_auto"}}, True),
        ({"google_search": {}}, True),
        ({"systemTool": {"name": "nova_grounding"}}, True),
        ({"type": "shell", "environment": {"type": "local"}}, False),
        ({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}, False),
        ({"name": "web_fetch", "input_schema": {}}, False),
        ({"function_declarations": [{"name": "add"}]}, False),
    ],
)
def test_a_guard_on_all_tools_refuses_only_hosted_ones(driver, hooks, crashes, offer, is_hosted):
    hooks.before(ao.ToolCall)(lambda call: None)
    chat = FakeListChatModel(responses=[ANSWER]).bind(tools=[offer])
    with pytest.raises(ao.HookError) if is_hosted else nullcontext():
        assert in_a_graph(lambda prompt: chat.invoke(prompt).text, hooks)("hello") == ANSWER
    crashes.clear()


def test_other_guards_leave_a_hosted_tool_alone(driver, model, tools, hooks):
    hooks.add(ao.policies.budget(tokens=10_000))
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    agent = ao.instrument(driver.build([tools.add, {"type": "web_search"}]), hooks=hooks)

    assert driver.run_sync(agent, model.script(Say(ANSWER)).prompt) == ANSWER


# Other ways to ask a model


def in_a_graph(ask, hooks):
    """Returns a blocking function, whether `ask` is async or not."""
    graph = ao.instrument(entrypoint()(ask), hooks=hooks)
    if asyncio.iscoroutinefunction(ask):
        return lambda prompt: asyncio.run(graph.ainvoke(prompt))
    return graph.invoke


class Completer(BaseLLM):
    model: str = "davinci-002"
    asked: list[str] = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, prompts, stop=None, run_manager=None, **options):
        self.asked.extend(prompts)
        usage = {"prompt_tokens": 30, "completion_tokens": 5}
        answers = [[Generation(text="a secret")] for _ in prompts]
        return LLMResult(generations=answers, llm_output={"token_usage": usage})

    def _stream(self, prompt, stop=None, run_manager=None, **options):
        self.asked.append(prompt)
        yield GenerationChunk(text="a ")
        counts = {"prompt_eval_count": 30, "eval_count": 5}
        yield GenerationChunk(text="secret", generation_info=counts)


@pytest.fixture(params=["invoke", "ainvoke", "batch", "stream", "astream"])
def completer(request):
    llm = Completer()

    async def ainvoke(prompt):
        return await llm.ainvoke(prompt)

    async def astream(prompt):
        return "".join([piece async for piece in llm.astream(prompt)])

    return llm, {
        "invoke": lambda prompt: llm.invoke(prompt),
        "batch": lambda prompt: llm.batch([prompt, prompt])[1],
        "stream": lambda prompt: "".join(llm.stream(prompt)),
        "ainvoke": ainvoke,
        "astream": astream,
    }[request.param]


def test_a_text_completion_is_a_guarded_model_call(driver, completer, hooks, exported):
    @hooks.before(ao.ModelCall, "davinci-*")
    def redact(call):
        call.messages = [message.text.replace("1234", "****") for message in call.messages]

    llm, ask = completer
    assert in_a_graph(ask, hooks)("my pin is 1234") == "a secret"

    assert set(llm.asked) == {"my pin is ****"}
    assert exported().span_tokens() == Tokens(30, 5)


@pytest.mark.parametrize("completer", ["invoke", "ainvoke", "batch"], indirect=True)
def test_a_text_completion_can_be_rewritten(driver, completer, hooks):
    hooks.after(ao.ModelCall)(lambda call: setattr(call, "output", "withheld"))

    assert in_a_graph(completer[1], hooks)("tell me") == "withheld"


def test_a_text_completions_prompt_can_be_edited_in_place(driver, completer, hooks):
    hooks.before(ao.ModelCall)(lambda call: setattr(call.messages[-1], "content", "****"))

    llm, ask = completer
    in_a_graph(ask, hooks)("my pin is 1234")
    assert llm.asked[-1] == "****"


@pytest.mark.parametrize("completer", ["invoke", "ainvoke", "batch"], indirect=True)
def test_a_text_completion_can_be_edited_in_place(driver, completer, hooks):
    @hooks.after(ao.ModelCall)
    def redact(call):
        for answer in call.output if isinstance(call.output, list) else [call.output]:
            answer.content = "withheld"

    assert in_a_graph(completer[1], hooks)("tell me") == "withheld"


@pytest.mark.parametrize("llm", [Completer(), FakeListChatModel(responses=["a secret"])])
def test_an_edit_in_place_of_a_streamed_answer_fails_closed(driver, hooks, llm):
    hooks.after(ao.ModelCall)(lambda call: setattr(call.output, "content", "withheld"))

    with pytest.raises(ao.HookError, match="already been delivered"):
        in_a_graph(lambda prompt: list(llm.stream(prompt)), hooks)("tell me")


@pytest.fixture(params=["sync", "async"])
def ask_for_events(request, driver):
    chat = driver.chat_model()

    def ask(prompt):
        return chat.stream_events(prompt, version="v3").output.text

    async def ask_async(prompt):
        return (await (await chat.astream_events(prompt, version="v3"))).text

    return ask if request.param == "sync" else ask_async


def test_a_models_own_events_are_a_model_call(model, hooks, exported, ask_for_events):
    script, texts = model.script(Say(ANSWER)), []
    hooks.on_end(ao.ModelCall)(lambda call: texts.append(call.text))

    assert in_a_graph(ask_for_events, hooks)(script.prompt) == ANSWER
    assert texts == [ANSWER]
    assert [outcome(span) for span in exported().model_calls] == ["ok"]
    assert exported().span_tokens() == script.total


@pytest.mark.parametrize("phase", ["before", "after"])
def test_a_guard_refuses_a_models_own_events(model, hooks, ask_for_events, phase):
    @getattr(hooks, phase)(ao.ModelCall, REQUEST_MODEL)
    async def refuse(call):
        await asyncio.sleep(0)
        return False

    script = model.script(Say(ANSWER))
    with pytest.raises(ao.Reject):
        in_a_graph(ask_for_events, hooks)(script.prompt)

    assert len(script.requests) == (phase == "after")


async def test_a_budget_counts_streams_from_a_base_url(driver, model, tools):
    chat = ChatOpenAI(model=REQUEST_MODEL, **driver.client_options())
    agent = ao.instrument(create_agent(chat, [tools.add]), hooks=ao.policies.budget(tokens=1))
    with pytest.raises(ao.Stop):
        await driver.stream(agent, endless(model).prompt)

    assert tools.ran == []
