import asyncio
import copy
import dataclasses
import gc
import pickle

import pytest
from google.adk.agents import LlmAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.models import BaseLlm, Gemini, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.workflow import Workflow
from google.genai import types
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from pydantic import BaseModel

import agent_otel as ao
from tests.frameworks.drivers.google_adk import STREAMED, said, text
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Hang, Say, Tokens, Use

OWN_SCOPE = "gcp.vertex.agent"


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture(params=["no hooks", "around"])
def bystanders(request, hooks):
    """Hooks that change nothing."""
    if request.param == "around":

        @hooks.around(ao.Run)
        async def watch(run, proceed):
            await proceed()

    return hooks


class Canned(BaseLlm):
    model: str = "canned"
    reply: LlmResponse

    async def generate_content_async(self, llm_request, stream=False):
        yield self.reply


@pytest.mark.parametrize("schema", ["1", "2"])
async def test_its_own_spans_are_silenced_only_while_attached(
    driver, model, tools, exported, monkeypatch, schema
):
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", schema)
    runner = ao.instrument(driver.build(tools.all))
    await driver.run(runner, workload(model).prompt)
    seen = exported()
    assert {span.scope for span in seen.spans} == {"agent_otel"}
    assert [key for span in seen.spans for key in span.attributes if OWN_SCOPE in key] == []

    exported.forget()
    await driver.run(driver.build(tools.all), workload(model).prompt)
    await driver.run(ao.uninstrument(runner), workload(model).prompt)
    assert [span.scope for span in exported().runs] == [OWN_SCOPE] * 2


async def test_spans_false_keeps_its_own_spans(driver, model, tools, exported):
    script = workload(model)
    await driver.run(ao.instrument(driver.build(tools.all), spans=False), script.prompt)

    seen = exported()
    assert {span.scope for span in seen.spans} == {OWN_SCOPE}
    assert (len(seen.traces), len(seen.runs), len(seen.model_calls)) == (1, 1, 3)
    assert seen.metric_tokens() == script.total
    assert b"out of order" not in seen.raw


@pytest.mark.parametrize("schema", ["1", "2"])  # The first has prompts in its spans.
async def test_spans_that_cannot_be_silenced_leak_nothing_and_add_no_tokens(
    driver, model, tools, exported, remove_seams, caplog, monkeypatch, schema
):
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", schema)
    remove_seams({"google.adk.telemetry:tracer.start_span"})
    secret = "canary7c1f"
    script = model.script(
        Use(Call("lookup", key=secret), Call("explode", reason=secret)), Say(secret)
    )
    await driver.run(ao.instrument(driver.build(tools.all)), f"{script.prompt} {secret}")

    seen = exported()
    assert "we lose the silencing of ADK's own spans" in caplog.text
    assert {span.scope for span in seen.spans} == {"agent_otel", OWN_SCOPE}
    assert secret.encode() not in seen.raw
    assert seen.span_tokens(seen.spans) == seen.metric_tokens() == script.total
    assert len(seen.traces) == seen.count("agent_otel.runs") == 1


async def test_its_metrics_of_the_same_name_do_not_count_twice(driver, model, tools):
    def recorded():
        [resource] = reader.get_metrics_data().resource_metrics
        return {metric.name for scope in resource.scope_metrics for metric in scope.metrics}

    ours_too = {"gen_ai.client.inference.usage.input_tokens", "gen_ai.execute_tool.duration"}
    reader = InMemoryMetricReader()
    metrics.set_meter_provider(MeterProvider([reader]))
    for spans in (True, False):
        await driver.run(
            ao.instrument(driver.build(tools.all), spans=spans), workload(model).prompt
        )
    assert not recorded() & ours_too

    await driver.run(driver.build(tools.all), workload(model).prompt)
    assert recorded() >= ours_too


async def test_hooks_on_a_runner_an_app_and_an_agent_add_up(driver, model, exported):
    heard = []

    def noting(name):
        hooks = ao.Hooks()
        hooks.on_end(ao.ModelCall)(lambda call: heard.append(name))
        return hooks

    agent = ao.instrument(driver.agent(), hooks=noting("agent"))
    app = ao.instrument(App(name="shop", root_agent=agent), hooks=noting("app"))
    runner = ao.instrument(InMemoryRunner(app=app), hooks=noting("runner"))
    await driver.run(runner, model.script(Say(ANSWER)).prompt)

    assert sorted(heard) == ["agent", "app", "runner"]
    assert outcome(exported().run()) == "ok"


def test_an_instrumented_agent_can_still_be_copied_and_pickled():
    agent = ao.instrument(LlmAgent(name="worker", model="gemini-2.5-flash"))
    try:
        copies = [agent.clone(), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
        assert [each.model_dump() for each in copies] == [agent.model_dump()] * 3
    finally:
        ao.uninstrument(agent)


async def test_leaving_at_the_final_response_is_ok(driver, model, exported, operations, bystanders):
    runner = ao.instrument(driver.build(), hooks=bystanders)
    message = said(model.script(Say(ANSWER)).prompt)
    async for event in runner.run_async(new_message=message, **await driver.session(runner)):
        if event.is_final_response():
            break
    await operations.all_ended()

    assert text(event) == ANSWER
    assert outcome(exported().run()) == "ok"


@pytest.mark.parametrize("kind", [SequentialAgent, ParallelAgent, Workflow])
async def test_composed_agents_are_sub_agents(driver, model, exported, kind):
    first, second = driver.agent(), driver.agent(name="helper")
    if kind is Workflow:
        team = Workflow(name="team", edges=[("START", first, second)])
    else:
        team = kind(name="team", sub_agents=[first, second])
    script = model.script(Say("a draft"), Say(ANSWER))
    # A workflow's second agent is told only what the first one said.
    script.turns[0] = dataclasses.replace(script.turns[0], text=script.prompt)
    await driver.run(InMemoryRunner(node=ao.instrument(team)), script.prompt)

    seen = exported()
    assert seen.run_of(seen.run("worker")) is seen.run_of(seen.run("helper")) is seen.run("team")
    assert [outcome(span) for span in seen.runs] == ["ok"] * 3
    assert seen.span_tokens() == script.total


async def test_an_agent_that_transfers_onwards_is_ok(driver, model, exported, bystanders):
    middle = driver.agent(name="middle", sub_agents=[driver.agent(name="last")])
    transfers = (Use(Call("transfer_to_agent", agent_name=name)) for name in ("middle", "last"))
    script = model.script(*transfers, Say(ANSWER))
    await driver.run(
        ao.instrument(driver.build(sub_agents=[middle]), hooks=bystanders), script.prompt
    )

    assert [outcome(span) for span in exported().runs] == ["ok"] * 3


async def test_an_unhandled_tool_error_fails_the_run(driver, model, tools, exported):
    runner = ao.instrument(driver.build(tools.all, on_tool_error_callback=None))
    with pytest.raises(ValueError, match="out of order"):
        await driver.run(runner, one_call(model, "explode", reason="out of order").prompt)

    seen = exported()
    assert {s.attributes["error.type"] for s in (seen.run(), seen.tool("explode"))} == {
        "ValueError"
    }


@pytest.mark.parametrize(("answer", "expected"), [("error", "rejected"), ("result", "ok")])
async def test_a_callback_that_answers_for_a_tool(driver, model, tools, exported, answer, expected):
    runner = driver.build(tools.all, before_tool_callback=lambda **_: {answer: "from the callback"})
    await driver.run(ao.instrument(runner), one_call(model, "add", a=1, b=2).prompt)

    seen = exported()
    assert outcome(seen.tool("add")) == expected
    assert seen.count("gen_ai.execute_tool.duration") == 0


async def test_an_abort_signal_cancels_the_run(driver, model, exported):
    runner, abort = ao.instrument(driver.build()), asyncio.Event()
    options = {"run_config": STREAMED, "abort_signal": abort, **await driver.session(runner)}
    async for _ in runner.run_async(new_message=said(model.script(Hang()).prompt), **options):
        abort.set()

    assert outcome(exported().run()) == "cancelled"


async def test_a_blocked_response_fails_the_run(driver, exported):
    runner = driver.build(model=Canned(reply=LlmResponse(error_code="SAFETY")))
    await driver.events(ao.instrument(runner), said("hello"))

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["error"] * 2


async def test_thoughts_already_in_the_output_are_not_added_again(driver, exported):
    usage = types.GenerateContentResponseUsageMetadata(
        prompt_token_count=100,
        candidates_token_count=30,
        thoughts_token_count=10,
        total_token_count=130,
    )
    reply = LlmResponse(content=types.ModelContent(ANSWER), usage_metadata=usage)
    await driver.run(ao.instrument(driver.build(model=Canned(reply=reply))), "hello")

    assert exported().metric_tokens() == Tokens(100, 30, 0, 10)


async def test_the_reason_for_a_veto_stays_in_later_requests(driver, model, tools, hooks):
    @hooks.after(ao.Step)
    def not_yet(step):
        if step.index == 0:
            raise ao.Reject("check your work")

    script = model.script(Say("a guess"), Use(Call("add", a=1, b=2)), Say(ANSWER))
    runner = ao.instrument(driver.build(tools.all), hooks=hooks)
    events = await driver.events(runner, said(script.prompt))

    assert [text(event) for event in events if event.is_final_response()] == [ANSWER]
    assert [request.count("check your work") for request in script.requests] == [0, 1, 1]


async def test_compacting_the_session_is_a_model_call(driver, model, exported):
    config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    app = App(name="shop", root_agent=driver.agent(), events_compaction_config=config)
    script = model.script(Say(ANSWER), Say("a summary"))
    assert await driver.run(ao.instrument(InMemoryRunner(app=app)), script.prompt) == ANSWER
    await until(lambda: script.finished)

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["ok"] * 3


async def test_a_live_run_says_that_it_is_not_watched(driver, caplog):
    runner = ao.instrument(driver.build())
    await runner.run_live(live_request_queue=None, **await driver.session(runner)).aclose()

    assert "not recorded: ADK's run_live" in caplog.text


def test_leaving_at_the_final_response_is_ok_as_the_loop_ends(driver, model, exported, caplog):
    runner = ao.instrument(driver.build())

    async def main():
        message = said(model.script(Say(ANSWER)).prompt)
        async for event in runner.run_async(new_message=message, **await driver.session(runner)):
            if event.is_final_response():
                break
        return text(event)

    assert asyncio.run(main()) == ANSWER
    gc.collect()
    assert outcome(exported().run()) == "ok"
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize("copy_of", [LlmAgent.clone, copy.copy])
async def test_a_copy_has_the_originals_hooks_and_its_own(driver, model, tools, hooks, copy_of):
    async def allowed(agent):
        tools.ran.clear()
        script = model.script(Use(Call("add", a=1, b=2), Call("lookup", key="k")), Say(ANSWER))
        await driver.run(InMemoryRunner(agent), script.prompt)
        return [name for name, *_ in tools.ran]

    stricter = ao.Hooks()
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    stricter.before(ao.ToolCall, "lookup")(lambda call: False)
    original = ao.instrument(driver.agent(tools.all), hooks=hooks)

    assert await allowed(ao.instrument(copy_of(original), hooks=stricter)) == []
    assert await allowed(original) == ["lookup"]
    assert sorted(await allowed(ao.uninstrument(copy_of(original)))) == ["add", "lookup"]
    assert await allowed(original) == ["lookup"]


async def test_structured_output_is_no_tool_call(driver, model, tools, exported, hooks):
    class Total(BaseModel):
        value: int

    hooks.before(ao.ToolCall)(lambda call: call.name == "add")
    agent = ao.instrument(driver.agent(tools.all, output_schema=Total), hooks=hooks)
    script = model.script(Use(Call("set_model_response", value=3)), Say("refused"))

    assert await driver.run(InMemoryRunner(agent), script.prompt) == '{"value": 3}'
    assert exported().tool_calls == []


async def test_a_model_that_calls_its_base_class_makes_one_call(driver, model, exported):
    runner = ao.instrument(driver.build())
    inner = runner.agent.model

    class DefinedLater(type(inner)):
        async def generate_content_async(self, llm_request, stream=False):
            assert isinstance(ao.current(), ao.ModelCall)
            async for reply in super().generate_content_async(llm_request, stream):
                yield reply

    runner.agent.model = DefinedLater(model=inner.model, client=driver.client)
    script = model.script(Say(ANSWER))
    assert await driver.run(runner, script.prompt) == ANSWER

    seen = exported()
    assert (len(seen.model_calls), seen.metric_tokens()) == (1, script.total)


async def test_a_model_that_a_hook_or_a_callback_asks_begins_no_step(driver, model, hooks):
    judge, verdicts, steps = Canned(reply=LlmResponse(content=types.ModelContent("safe"))), [], []

    async def ask(*_, **__):
        verdicts.extend([text(reply) async for reply in judge.generate_content_async(LlmRequest())])

    hooks.before(ao.ModelCall)(ask)
    hooks.on_end(ao.ModelCall)(ask)
    hooks.on_end(ao.Step)(lambda step: steps.append(step.text))
    runner = ao.instrument(driver.build(before_model_callback=ask), hooks=hooks)
    await driver.run(runner, model.script(Say(ANSWER)).prompt)

    assert (verdicts, steps) == (["safe"] * 3, [ANSWER])


async def test_a_client_that_cannot_be_made_fails_the_call_and_not_the_adapter(driver, exported):
    class Keyless(Gemini):
        @property
        def api_client(self):
            raise ValueError("no API key")

    with pytest.raises(ValueError, match="no API key"):
        await driver.run(ao.instrument(driver.build(model=Keyless())), "hello")

    assert [outcome(span) for span in exported().model_calls] == ["error"]
