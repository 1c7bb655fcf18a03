"""Pydantic AI's spans, which stand in for ours, and the Anthropic SDK's spans beneath a call."""

import anthropic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.providers.anthropic import AnthropicProvider

import agent_otel as ao
from agent_otel.testing import capture
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Call, Say, Use

KEY = "sk-live-4f9a"


@pytest.mark.parametrize("capabilities", [[], [Instrumentation()]], ids=["ours", "theirs"])
def test_the_anthropic_sdks_spans_add_no_tokens(driver, model, exported, run_agent, capabilities):
    client = anthropic.AsyncAnthropic(**driver.client_options() | {"base_url": model.origin})
    claude = AnthropicModel(
        "claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=client)
    )
    script = model.script(Say(ANSWER))
    run_agent(ao.instrument(Agent(claude, name="worker", capabilities=capabilities)), script.prompt)

    seen = exported()
    summed, [used] = seen.span_tokens(), script.served
    assert any("anthropic" in span.scope for span in seen.spans)
    assert (summed.input, summed.output) == (used.input, used.output)


@pytest.mark.parametrize("capture_content", [True, False])
async def test_redact_holds_in_a_provider_given_only_to_it(driver, model, tools, capture_content):
    provider, theirs = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(theirs))
    own = Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))
    agent = ao.instrument(driver.build(tools.all, capabilities=[own]))
    script = model.script(Use(Call("lookup", key=KEY), Call("explode", reason=KEY)), Say(KEY))
    with capture(capture_content=capture_content, redact=[r"\bsk-[\w-]+"]):
        assert await driver.run(agent, f"{script.prompt}\n{KEY}") == KEY

    spans = [span.to_json() for span in theirs.get_finished_spans()]
    assert len(spans) == 5
    assert [span for span in spans if KEY in span or "[redacted]" not in span] == []


@pytest.mark.parametrize(
    "options",
    [{}, {"spans": False}, {"skip": "pydantic_ai"}],
    ids=["adapter", "no_spans", "bridged"],
)
async def test_its_own_spans_count_once_after_instrument(driver, model, tools, options):
    script = model.script(Use(Call("lookup", key="a")), Say(ANSWER))
    with capture() as seen:
        settings = InstrumentationSettings(tracer_provider=seen.tracer_provider)
        ao.instrument(**options)
        try:
            agent = driver.build(tools.all, capabilities=[Instrumentation(settings=settings)])
            await driver.run(agent, script.prompt)
        finally:
            ao.uninstrument()

        assert seen.metric("agent_otel_runs_total") == 1
        assert seen.metric("gen_ai_execute_tool_duration_seconds_count") == 1
        assert seen.metric("gen_ai_client_inference_duration_seconds_count") == 2
        assert seen.metric("gen_ai_client_inference_usage_input_tokens_total") == script.total.input
