import asyncio
from contextlib import nullcontext

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.exceptions import CallDeferred, FallbackExceptionGroup, ModelAPIError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.wrapper import WrapperModel

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import RESPONSE_MODEL, Call, Hang, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture(params=["capability", "instrument_all"])
def with_own_spans(request, driver, tools, exported):
    settings = InstrumentationSettings()
    if request.param == "capability":
        yield driver.build(tools.all, capabilities=[Instrumentation(settings=settings)])
    else:
        Agent.instrument_all(settings)
        yield driver.build(tools.all)
        Agent.instrument_all(False)


async def test_its_own_spans_stand_in_for_ours(driver, model, with_own_spans, exported, hooks):
    hooks.before(ao.ToolCall, "lookup")(lambda call: False)
    script = workload(model)
    await driver.run(ao.instrument(with_own_spans, hooks=hooks), script.prompt)

    seen = exported()
    assert {span.scope for span in seen.spans} == {"pydantic-ai"}
    assert [len(seen.runs), len(seen.model_calls), len(seen.tool_calls)] == [1, 3, 3]
    assert seen.span_tokens().input == script.total.input
    assert seen.metric_tokens() == script.total
    assert seen.count("agent_otel.tool.failures") == seen.count("agent_otel.tool.rejections") == 1
    assert b"out of order" not in seen.raw


async def test_an_agent_is_still_named_after_its_variable(driver, model, exported):
    concierge = ao.instrument(driver.build(name=None))
    await concierge.run(model.script(Say(ANSWER)).prompt)
    porter = ao.instrument(driver.build(name=None))
    async with porter.iter(model.script(Say(ANSWER)).prompt) as run:
        async for _ in run:
            pass

    names = [span.name for span in exported().runs]
    assert names == ["invoke_agent concierge", "invoke_agent porter"]


async def test_a_wrapper_agent_can_be_instrumented(driver, model, exported):
    wrapper = WrapperAgent(driver.build())
    assert ao.instrument(wrapper) is wrapper
    await driver.run(wrapper, model.script(Say(ANSWER)).prompt)
    assert outcome(exported().run()) == "ok"


async def test_a_model_call_is_not_streamed_because_of_us(driver, model):
    script = model.script(Say(ANSWER))
    await driver.run(ao.instrument(driver.build()), script.prompt)
    assert '"stream":true' not in script.requests[0].replace(" ", "")


async def test_streamed_events_give_a_time_to_first_chunk(driver, model, tools, exported):
    script = workload(model)
    async with ao.instrument(driver.build(tools.all)).run_stream_events(script.prompt) as events:
        async for _ in events:
            pass

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["ok"] * 4
    assert all("gen_ai.response.time_to_first_chunk" in s.attributes for s in seen.model_calls)
    assert seen.span_tokens() == script.total


async def test_an_uncaught_tool_error_fails_the_run(driver, model, tools, exported):
    agent = ao.instrument(Agent(driver.chat_model(), name="worker", tools=tools.all))
    with pytest.raises(ValueError, match="broken"):
        await driver.run(agent, one_call(model, "explode", reason="broken").prompt)

    seen = exported()
    assert [s.attributes["error.type"] for s in (seen.run(), seen.tool("explode"))] == [
        "ValueError"
    ] * 2


async def test_a_model_retry_is_a_failed_tool(driver, model, exported):
    def picky() -> str:
        raise ModelRetry("try another way")

    script = one_call(model, "picky")
    assert await driver.run(ao.instrument(driver.build([picky])), script.prompt) == ANSWER

    assert script.told("try another way")
    assert exported().tool("picky").attributes["error.type"].endswith("ModelRetry")


async def test_a_tool_that_asks_for_approval_is_paused(driver, model, exported):
    def spend(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "spent"

    agent = ao.instrument(driver.build([spend], output_type=[str, DeferredToolRequests]))
    paused = await driver.pause(agent, one_call(model, "spend").prompt)
    await driver.resume(agent, paused, approve=True)

    assert [outcome(span) for span in exported().tool_calls] == ["paused", "ok"]


async def test_a_deferred_call_is_paused_and_no_failure(driver, model, exported):
    def order() -> str:
        raise CallDeferred

    agent = ao.instrument(driver.build([order], output_type=[str, DeferredToolRequests]))
    await agent.run(one_call(model, "order").prompt)

    seen = exported()
    assert (outcome(seen.tool("order")), outcome(seen.run())) == ("paused", "paused")
    assert seen.count("agent_otel.tool.failures") == 0


async def test_structured_output_is_not_a_tool_call(driver, model, exported, hooks):
    class Sum(BaseModel):
        total: int

    finals = []
    hooks.on_end(ao.Step)(lambda step: finals.append(step.final))
    agent = ao.instrument(driver.build(output_type=Sum), hooks=hooks)
    script = model.script(Use(Call("final_result", total=3)))

    assert await driver.run(agent, script.prompt) == Sum(total=3)
    assert (exported().tool_calls, finals) == ([], [True])


async def test_a_fallback_is_named_after_the_model_that_answered(driver, model, exported):
    def down(messages, info):
        raise ModelAPIError("first", "down")

    agent = Agent(FallbackModel(FunctionModel(down), driver.chat_model()), name="worker")
    await driver.run(ao.instrument(agent), model.script(Say(ANSWER)).prompt)

    failed, call = sorted(exported().model_calls, key=outcome)
    assert (failed.name, outcome(failed)) == ("chat function:down:", "error")
    assert failed.attributes["error.type"] == "ModelAPIError"
    assert call.name == f"chat {RESPONSE_MODEL}"
    assert call.attributes["gen_ai.provider.name"] == "openai"


def is_a_guess(response: ModelResponse) -> bool:
    return response.text == "a guess"


@pytest.mark.parametrize("second", [ANSWER, "a guess"])
async def test_answers_that_a_fallback_discards_are_still_paid_for(driver, model, exported, second):
    chain = FallbackModel(driver.chat_model(), driver.chat_model(), fallback_on=is_a_guess)
    script = model.script(Say("a guess"), Say(second))
    with nullcontext() if second == ANSWER else pytest.raises(FallbackExceptionGroup):
        await driver.run(ao.instrument(Agent(chain, name="worker")), script.prompt)

    seen = exported()
    assert len(seen.model_calls) == 2
    assert seen.span_tokens() == seen.metric_tokens() == script.total


async def test_an_around_hook_can_ask_the_model_again(driver, model, exported, hooks):
    @hooks.around(ao.ModelCall)
    async def second_opinion(call, proceed):
        await proceed()
        await proceed()

    script = model.script(Say("a guess"), Say(ANSWER))
    assert await driver.run(ao.instrument(driver.build(), hooks=hooks), script.prompt) == ANSWER
    assert exported().span_tokens() == script.total


async def test_vetoes_do_not_use_up_the_agents_retries(driver, model, hooks):
    hooks.after(ao.Step)(lambda step: step.output == ANSWER)
    script = model.script(Say("one"), Say("two"), Say("three"), Say(ANSWER))
    assert await driver.run(ao.instrument(driver.build(), hooks=hooks), script.prompt) == ANSWER


def test_an_around_hook_can_answer_for_the_agent(driver, hooks, run_agent):
    @hooks.around(ao.Run)
    async def cached(run, proceed):
        return "from the cache"

    assert run_agent(ao.instrument(driver.build(), hooks=hooks), "hello") == "from the cache"


async def test_a_streamed_answer_cannot_be_rewritten_and_says_so(driver, model, hooks, crashes):
    hooks.after(ao.Run)(lambda run: setattr(run, "output", "redacted"))
    with pytest.raises(ao.HookError, match="streamed"):
        await driver.stream(
            ao.instrument(driver.build(), hooks=hooks), model.script(Say(ANSWER)).prompt
        )
    crashes.clear()


async def test_a_prompt_that_another_capability_replaced_stays_replaced(driver, model):
    script = model.script(Say(ANSWER))

    class Replace(AbstractCapability):
        async def before_node_run(self, ctx, *, node):
            if Agent.is_user_prompt_node(node):
                node.user_prompt = script.prompt
            return node

    assert await driver.run(ao.instrument(driver.build(capabilities=[Replace()])), "hi") == ANSWER


async def test_the_runs_timeout_is_a_stop(driver, model, exported):
    with pytest.raises(TimeoutError):
        await ao.instrument(driver.build()).run(model.script(Hang()).prompt, timeout=3)
    assert exported().count("agent_otel.run.stops", stopped_by="RunTimedOut") == 1


@pytest.mark.parametrize("wrap", [lambda chain: chain, WrapperModel], ids=["bare", "wrapped"])
@pytest.mark.parametrize("ending", ["cancelled", "error"])
async def test_a_fallback_that_is_cut_short_keeps_its_attempts(
    driver, model, exported, wrap, ending
):
    asked = asyncio.Event()

    async def second(messages, info):
        asked.set()
        if ending == "cancelled":
            await asyncio.Event().wait()
        raise ValueError("no reason to fall back")

    chain = FallbackModel(driver.chat_model(), FunctionModel(second), fallback_on=is_a_guess)
    script = model.script(Say("a guess"))
    agent = ao.instrument(Agent(wrap(chain), name="worker"))
    task = asyncio.create_task(driver.run(agent, script.prompt))
    await until(lambda: asked.is_set() or task.done())
    with pytest.raises(asyncio.CancelledError if ending == "cancelled" else ValueError):
        if ending == "cancelled":
            task.cancel()
        await task

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert len(seen.model_calls) == 2
    assert outcome(seen.named("chat function:second:")[0]) == ending


async def test_a_wrapped_fallbacks_discarded_answers_count(driver, model, exported):
    chain = FallbackModel(driver.chat_model(), driver.chat_model(), fallback_on=is_a_guess)
    script = model.script(Say("a guess"), Say(ANSWER))
    await driver.run(ao.instrument(Agent(WrapperModel(chain), name="worker")), script.prompt)

    assert exported().span_tokens() == script.total
