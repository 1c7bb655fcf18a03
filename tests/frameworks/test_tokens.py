"""Token counts equal the script's, on spans and in metrics."""

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.tools import ANSWER, workload
from tests.support.model_script import Say, Tokens


@pytest.mark.short
def test_tokens_are_exact_on_each_of_three_runs(driver, model, tools, exported, run_agent):
    agent = driver.instrument(driver.build(tools.all))
    for _ in range(3):
        script = workload(model)
        run_agent(agent, script.prompt)

        seen = exported()
        assert seen.span_tokens() == driver.visible_tokens(script)
        assert seen.span_tokens(seen.model_calls) == driver.visible_tokens(script)
        assert seen.metric_tokens() == driver.visible_tokens(script)
        exported.forget()


@pytest.mark.cannot(Capability.TOKENS)
async def test_unknown_usage_is_absent_and_never_zero(driver, model, exported):
    await driver.run(driver.instrument(driver.build()), model.script(Say(ANSWER)).prompt)

    seen = exported()
    assert seen.model_calls
    assert [key for s in seen.spans for key in s.attributes if key.startswith("gen_ai.usage")] == []
    assert seen.count("agent_otel.unpriced.calls") == len(seen.model_calls)


@pytest.mark.needs("uses_openai_client")
@pytest.mark.parametrize("spans", [False, "except_model_calls"])
async def test_tokens_stay_true_beside_a_client_instrumentor(driver, model, tools, exported, spans):
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    try:
        script = workload(model)
        await driver.run(driver.instrument(driver.build(tools.all), spans=spans), script.prompt)
    finally:
        OpenAIInstrumentor().uninstrument()

    seen = exported()
    summed, used = seen.span_tokens(), sum(driver.model_calls(script), Tokens())
    assert len(seen.model_calls) == len(driver.model_calls(script))
    assert (summed.input, summed.output) == (used.input, used.output)
    assert seen.metric_tokens() == driver.visible_tokens(script)
    assert "agent_otel" not in {span.scope for span in seen.model_calls}
    if spans:
        assert len(seen.traces) == 1
        assert [span.scope for span in seen.runs + seen.tool_calls] == ["agent_otel"] * 4
        assert all(seen.run_of(span) is seen.run() for span in seen.model_calls + seen.tool_calls)


@pytest.mark.parametrize("spans", ["false", "except_models", 0])
def test_an_unknown_setting_for_spans_is_refused(driver, spans):
    for target in (driver.build(), None):
        with pytest.raises(ao.ConfigError, match='True, False or "except_model_calls", not'):
            ao.instrument(target, spans=spans)
