"""What is particular to `create_agent`: its middleware, its loop and its models."""

import asyncio
import copy
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    before_model,
    wrap_tool_call,
)
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException, tool
from langgraph.func import entrypoint
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

import agent_otel as ao
from agent_otel.adapters.langchain import LangChainAdapter
from agent_otel.adapters.langchain.run import GraphRun
from agent_otel.kit import Adapter
from tests.frameworks.drivers.langchain import answer, question
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call, workload
from tests.support.model_script import RESPONSE_MODEL, Call, Say, Tokens, Use


class CannedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def canned_agent(*replies, tools=()):
    return create_agent(CannedModel(messages=iter(replies)), tools, name="worker")


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
async def test_a_streamed_model_call_is_described(driver, model, exported, use_responses_api):
    script = model.script(Say(ANSWER))
    agent = create_agent(driver.chat_model(use_responses_api=use_responses_api), name="worker")
    await driver.stream(ao.instrument(agent), script.prompt)

    seen = exported()
    [call] = seen.model_calls
    assert call.attributes["gen_ai.provider.name"] == "openai"
    assert call.attributes["gen_ai.response.model"] == RESPONSE_MODEL
    if not use_responses_api:
        assert call.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    assert call.attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert not call.attributes.get("gen_ai.response.id", "").startswith("lc_")
    assert seen.span_tokens() == script.total


async def test_a_streamed_run_has_the_final_state_as_its_output(driver, model, hooks):
    texts = []
    hooks.on_end(ao.Run)(lambda run: texts.append(run.text))
    agent = ao.instrument(driver.build(), hooks=hooks)
    async for _ in agent.astream(
        question(model.script(Say(ANSWER)).prompt), stream_mode="messages"
    ):
        assert ao.current() is None

    assert texts == [ANSWER]


async def test_events_that_are_read_later_keep_their_block_of_using(driver, model, tools, exported):
    script, guards = workload(model), ao.Hooks()
    guards.before(ao.ToolCall)(lambda call: False)
    agent = ao.instrument(driver.build(tools.all))
    with ao.using(tenant="acme", hooks=guards):
        events = agent.astream_events(question(script.prompt))
    assert [event async for event in events]

    found = {
        (s.attributes.get("tenant"), s.attributes["agent_otel.outcome"])
        for s in exported().tool_calls
    }
    assert found == {("acme", "rejected")}


async def test_astream_events_is_one_run(driver, model, tools, exported):
    script = workload(model)
    agent = ao.instrument(driver.build(tools.all))
    events = [event["event"] async for event in agent.astream_events(question(script.prompt))]

    seen = exported()
    assert "on_chat_model_stream" in events
    assert (len(seen.runs), len(seen.tool_calls), seen.span_tokens()) == (1, 3, script.total)


def test_a_batch_is_one_trace_for_each_input(driver, model, exported):
    ao.instrument(driver.build()).batch([question(model.script(Say("a")).prompt) for _ in range(3)])
    assert len(exported().traces) == 3


async def test_a_rewrite_of_a_streamed_response_fails_closed(driver, model, hooks, crashes):
    @hooks.after(ao.ModelCall)
    def redact(call):
        call.output = AIMessage("redacted")

    with pytest.raises(ao.HookError, match="already been delivered"):
        await driver.stream(
            ao.instrument(driver.build(), hooks=hooks), model.script(Say("a")).prompt
        )
    crashes.clear()


def test_the_users_callbacks_and_config_are_kept(driver, model):
    script, usage = model.script(Say(ANSWER)), UsageMetadataCallbackHandler()
    config = {"callbacks": [usage]}
    ao.instrument(driver.build()).invoke(question(script.prompt), config)

    assert usage.usage_metadata[RESPONSE_MODEL]["input_tokens"] == script.total.input
    assert config == {"callbacks": [usage]}


def test_an_answer_from_the_cache_uses_no_tokens(driver, model, exported):
    script = model.script(Say(ANSWER))
    agent = ao.instrument(create_agent(driver.chat_model(cache=InMemoryCache()), name="worker"))
    for _ in range(2):
        assert driver.run_sync(agent, script.prompt) == ANSWER

    seen = exported()
    assert len(seen.model_calls) == 2
    assert seen.span_tokens() == seen.metric_tokens() == script.total


def test_token_details_under_other_names_are_counted(driver, exported):
    usage = {
        "input_tokens": 100,
        "output_tokens": 20,
        "total_tokens": 120,
        "input_token_details": {
            "priority": 70,
            "priority_cache_read": 30,
            "cache_creation": 0,
            "ephemeral_5m_input_tokens": 7,
            "ephemeral_1h_input_tokens": 4,
        },
        "output_token_details": {"priority": 15, "priority_reasoning": 5},
    }
    driver.run_sync(ao.instrument(canned_agent(AIMessage("done", usage_metadata=usage))), "go")

    seen = exported()
    assert seen.span_tokens() == Tokens(100, 20, 30, 5)
    assert seen.model_calls[0].attributes["gen_ai.usage.cache_write.input_tokens"] == 11


def test_a_model_without_usage_reports_none(driver, exported):
    driver.run_sync(ao.instrument(canned_agent("done")), "go")

    [call] = exported().model_calls
    assert [key for key in call.attributes if "usage" in key or "response.id" in key] == []


def test_arguments_that_are_not_json_count_as_a_failure(driver, tools, exported):
    broken = {"name": "add", "args": '{"a": ', "id": "call_1", "error": "not JSON"}
    agent = canned_agent(AIMessage("", invalid_tool_calls=[broken]), "done", tools=tools.all)
    driver.run_sync(ao.instrument(agent), "go")

    assert exported().tool("add").attributes["error.type"] == "InvalidArguments"


def test_a_tools_exception_ends_the_run_by_default(driver, model, tools, exported, hooks):
    steps = []
    hooks.on_end(ao.Step)(lambda step: steps.append(step.outcome))
    agent = ao.instrument(create_agent(driver.chat_model(), tools.all, name="worker"), hooks=hooks)
    with pytest.raises(ValueError, match="out of order"):
        driver.run_sync(agent, one_call(model, "explode", reason="out of order").prompt)

    seen = exported()
    assert [outcome(seen.tool("explode")), outcome(seen.run()), *steps] == ["error"] * 3


async def test_injected_arguments_are_hidden_from_hooks_and_kept(driver, model, hooks):
    def whoami(greeting: str, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> str:
        """Greet."""
        assert state == runtime.state
        return f"{greeting} after {len(state['messages'])} messages"

    @hooks.before(ao.ToolCall)
    def rewrite(call):
        assert call.args == {"greeting": "hi"}
        call.args = {"greeting": "hello"}

    script = one_call(model, "whoami", greeting="hi")
    await driver.run(ao.instrument(driver.build([whoami]), hooks=hooks), script.prompt)
    assert script.told("hello after 2 messages")


async def test_async_hooks_on_a_sync_tool_run_on_the_callers_loop(driver, model, tools, hooks):
    loops = []

    @hooks.before(ao.ToolCall)
    async def note_loop(call):
        loops.append(asyncio.get_running_loop())

    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    assert loops == [asyncio.get_running_loop()]


def test_a_cached_result_answers_a_later_call(driver, model, tools, hooks):
    cache = {}

    @hooks.around(ao.ToolCall)
    def cached(call, proceed):
        return cache.get(call.name) or cache.setdefault(call.name, proceed())

    script = model.script(*[Use(Call("add", a=1, b=2))] * 2, Say(ANSWER))
    state = ao.instrument(driver.build(tools.all), hooks=hooks).invoke(question(script.prompt))

    answered = [m.tool_call_id for m in state["messages"] if isinstance(m, ToolMessage)]
    assert answered == [turn.calls[0].id for turn in script.turns[:2]]
    assert len(tools.ran) == 1


@pytest.mark.parametrize("approve", [True, False])
async def test_approval_call_by_call(driver, model, tools, exported, approve):
    agent = ao.instrument(driver.build_with_approval([tools.add], interrupt_mode="per_call"))
    config = await driver.pause(agent, one_call(model, "add", a=1, b=2).prompt)
    await agent.ainvoke(Command(resume={"type": "approve" if approve else "reject"}), config)

    seen = exported()
    assert [outcome(span) for span in seen.runs] == ["paused", "ok"]
    assert outcome(seen.tool("add")) == ("ok" if approve else "rejected")
    assert seen.count("agent_otel.tool.rejections", rejected_by="human") == (not approve)
    thread = config["configurable"]["thread_id"]
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.spans} == {thread}


def test_a_middlewares_refusal_is_a_rejection(driver, model, tools, exported):
    @wrap_tool_call
    def refuse_lookups(request, handler):
        if request.tool_call["name"] != "lookup":
            return handler(request)
        return ToolMessage("no", tool_call_id=request.tool_call["id"], status="error")

    middleware = [refuse_lookups, ToolCallLimitMiddleware(tool_name="add", run_limit=1)]
    calls = [Call("add", a=1, b=1), Call("add", a=2, b=2), Call("lookup", key="colour")]
    script = model.script(Use(*calls), Say(ANSWER))
    driver.run_sync(ao.instrument(driver.build(tools.all, middleware=middleware)), script.prompt)

    seen = exported()
    assert sorted(s.attributes.get("agent_otel.rejected_by", "") for s in seen.tool_calls) == [
        "",
        "ToolCallLimitMiddleware[add]",
        "middleware",
    ]
    assert seen.count("agent_otel.tool.failures") == 0


def test_a_tool_that_middleware_invokes_by_hand_counts_once(
    driver, model, tools, exported, hooks, caplog
):
    @wrap_tool_call
    def by_hand(request, handler):
        result = request.tool.invoke(request.tool_call["args"])
        return ToolMessage(str(result), tool_call_id=request.tool_call["id"])

    hooks.before(ao.ToolCall)(lambda call: None)
    script = model.script(Use(Call("add", a=1, b=1), Call("add", a=2, b=2)), Say(ANSWER))
    agent = ao.instrument(driver.build(tools.all, middleware=[by_hand]), hooks=hooks)
    driver.run_sync(agent, script.prompt)

    assert [outcome(span) for span in exported().tool_calls] == ["ok", "ok"]
    assert caplog.messages == []


def test_old_answers_that_middleware_returns_do_not_count_again(driver, model, tools, exported):
    @before_model
    def rewrite_history(state, runtime):
        return {"messages": state["messages"]}

    script = model.script(Use(Call("teleport")), Use(Call("add", a=1, b=2)), Say(ANSWER))
    agent = ao.instrument(driver.build(tools.all, middleware=[rewrite_history]))
    driver.run_sync(agent, script.prompt)

    assert [outcome(span) for span in exported().tool_calls] == ["error", "ok"]


@pytest.mark.parametrize("behaviour", ["end", "error"])
def test_a_call_limit_is_a_stop(driver, model, tools, exported, behaviour):
    limit = ModelCallLimitMiddleware(run_limit=2, exit_behavior=behaviour)
    agent = ao.instrument(driver.build(tools.all, middleware=[limit]))
    if behaviour == "end":
        driver.run_sync(agent, endless(model).prompt)
    else:
        with pytest.raises(ModelCallLimitExceededError):
            driver.run_sync(agent, endless(model).prompt)

    assert outcome(exported().run()) == "stopped"


def test_a_message_added_at_each_step_is_sent_but_not_stored(driver, model, tools, hooks):
    @hooks.before(ao.Step)
    def remind(step):
        step.messages.append(SystemMessage(f"This is step {step.index}"))

    script = one_call(model, "add", a=1, b=2)
    state = ao.instrument(driver.build(tools.all), hooks=hooks).invoke(question(script.prompt))

    assert ["step 0" in script.requests[0], "step 0" in script.requests[1]] == [True, False]
    assert "step 1" in script.requests[1]
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai"]


def test_a_vetoed_finish_goes_on_with_the_reason(driver, model, tools, hooks):
    @hooks.after(ao.Step)
    def insist(step):
        if step.text == "I guess 4":
            raise ao.Reject("use the tool")

    script = model.script(Say("I guess 4"), Use(Call("add", a=1, b=2)), Say("3"))
    state = ao.instrument(driver.build(tools.all), hooks=hooks).invoke(question(script.prompt))

    said = [message.text for message in state["messages"][1:]]
    assert said == ["I guess 4", "use the tool", "", "the sum is 3", "3"]


def test_endless_vetoes_end_at_the_recursion_limit(driver, model, exported, hooks):
    hooks.after(ao.Step)(lambda step: False)
    script = model.script(*[Say("done")] * 9)
    agent = ao.instrument(driver.build(), hooks=hooks)
    with pytest.raises(RecursionError):
        agent.invoke(question(script.prompt), {"recursion_limit": 4})

    assert (len(script.requests), outcome(exported().run())) == (4, "stopped")


def test_the_last_steps_output_can_be_rewritten(driver, model, hooks):
    @hooks.after(ao.Step)
    def shout(step):
        step.output = step.text.upper()

    agent = ao.instrument(driver.build(), hooks=hooks)
    state = agent.invoke(question(model.script(Say("done")).prompt))
    assert [message.text for message in state["messages"][1:]] == ["DONE"]


def test_a_structured_answer_is_a_final_step_and_no_tool_call(driver, model, exported, hooks):
    class Verdict(BaseModel):
        guilty: bool

    finals = []
    hooks.on_end(ao.Step)(lambda step: finals.append(step.final))
    script = model.script(Use(Call("Verdict", guilty="perhaps")), Use(Call("Verdict", guilty=True)))
    agent = ao.instrument(driver.build(response_format=ToolStrategy(Verdict)), hooks=hooks)

    assert agent.invoke(question(script.prompt))["structured_response"] == Verdict(guilty=True)
    assert finals == [False, True]
    assert exported().tool_calls == []


def test_a_tool_that_returns_directly_ends_its_step(driver, model, tools, hooks):
    steps = []
    hooks.on_end(ao.Step)(lambda step: steps.append(step.outcome))
    agent = ao.instrument(driver.build([tool(return_direct=True)(tools.add)]), hooks=hooks)

    assert driver.run_sync(agent, one_call(model, "add", a=1, b=2).prompt) == "the sum is 3"
    assert steps == ["ok"]


def test_a_configured_copy_keeps_its_guards(driver, model, tools, exported, hooks):
    hooks.before(ao.ToolCall)(lambda call: False)
    original = ao.instrument(driver.build(tools.all), hooks=hooks)
    copy = original.with_config(tags=["a"]).with_config(tags=["b"])
    for agent in (copy, ao.instrument(original.with_config(tags=["c"]))):
        assert answer(agent.invoke(question(one_call(model, "add", a=1, b=2).prompt))) == ANSWER
    assert (tools.ran, len(exported().runs)) == ([], 2)

    driver.run_sync(ao.uninstrument(copy), one_call(model, "add", a=1, b=2).prompt)
    assert (len(tools.ran), len(exported().runs)) == (1, 2)


def test_the_last_uninstrument_restores_langchains_classes(driver, monkeypatch):
    def methods():
        return [dict(vars(kind)) for kind in (Pregel, BaseChatModel, BaseTool)]

    # Agents of earlier tests keep the usual adapter attached.
    monkeypatch.setattr(Adapter, "loaded", {})
    LangChainAdapter(driver.framework, GraphRun)
    before = methods()
    first, second = ao.instrument(driver.build()), ao.instrument(driver.build())
    ao.uninstrument(first)
    assert methods() != before
    ao.uninstrument(second)
    assert methods() == before


def test_a_part_of_a_graph_is_not_taken(tools):
    with pytest.raises(TypeError, match=r"ToolNode.*an agent, a graph"):
        ao.instrument(ToolNode(tools.all))


def test_a_copy_keeps_its_guards_and_its_own_stay_off_the_original(driver, model, tools, hooks):
    hooks.before(ao.ToolCall, "lookup")(lambda call: False)
    stricter = ao.Hooks()
    stricter.before(ao.ToolCall, "add")(lambda call: False)
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)

    def ran(agent):
        tools.ran.clear()
        driver.run_sync(agent, workload(model).prompt)
        return {name for name, *_ in tools.ran}

    assert ran(copy.copy(agent)) == {"add", "explode"}
    assert ran(ao.instrument(copy.copy(agent), hooks=stricter)) == {"explode"}
    assert ran(ao.uninstrument(copy.copy(agent))) == {"add", "lookup", "explode"}
    assert ran(agent) == {"add", "explode"}


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
async def test_a_stop_that_middleware_swallows_still_reaches_the_caller(
    driver, exported, hooks, way
):
    @hooks.before(ao.ModelCall)
    def enough(call):
        raise ao.Stop("enough")

    agent = driver.build(middleware=[ModelRetryMiddleware(max_retries=0)])
    start = getattr(ao.instrument(agent, hooks=hooks), way)
    with pytest.raises(ao.Stop, match="enough"):
        result = start(question("hello"))
        if way == "ainvoke":
            await result
        elif way == "astream":
            [part async for part in result]
        else:
            list(result)
    assert outcome(exported().run()) == "stopped"


@pytest.mark.parametrize(("order", "kind"), [(1, "ToolException"), ("one", "ValidationError")])
@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
async def test_an_error_that_a_tool_handles_itself_is_a_failure(driver, exported, order, kind, way):
    def refund(order: int):
        """Refund an order."""
        raise ToolException("no such order")

    forgiving = StructuredTool.from_function(
        refund, handle_tool_error="sorry", handle_validation_error="sorry"
    )

    @entrypoint()
    async def clerk(args):
        return forgiving.invoke(args) if way == "invoke" else await forgiving.ainvoke(args)

    assert await ao.instrument(clerk).ainvoke({"order": order}) == "sorry"
    assert exported().count("agent_otel.tool.failures", error_type=kind) == 1


def test_arguments_that_are_not_json_count_in_any_graph(driver, exported):
    broken = {"name": "add", "args": "{", "id": "1", "error": "not JSON"}
    canned = CannedModel(messages=iter([AIMessage("", invalid_tool_calls=[broken])]))

    @entrypoint()
    def ask(prompt):
        return canned.invoke(prompt)

    ao.instrument(ask).invoke("hello")
    assert exported().count("agent_otel.tool.failures", error_type="InvalidArguments") == 1


def test_an_answer_that_breaks_its_schema_is_still_paid_for(driver, model, exported):
    class Total(BaseModel):
        total: int

    @entrypoint()
    def extract(prompt):
        return driver.chat_model().with_structured_output(Total).invoke(prompt)

    script = model.script(Say('{"total": "many"}'))
    with pytest.raises(ValidationError):
        ao.instrument(extract).invoke(script.prompt)

    seen = exported()
    assert [outcome(call) for call in seen.model_calls] == ["error"]
    assert seen.span_tokens() == seen.metric_tokens() == script.total


def test_an_unnamed_graph_takes_its_functions_name_or_its_configured_one(driver, exported):
    @entrypoint()
    def triage(ticket):
        return ticket

    ao.instrument(triage).invoke(1)
    ao.instrument(triage.with_config(run_name="billing")).invoke(1)
    assert [run.name for run in exported().runs] == ["invoke_agent triage", "invoke_agent billing"]
