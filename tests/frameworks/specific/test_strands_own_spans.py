"""Strands' spans, which `spans=False` keeps in place of ours."""

import pytest
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

import agent_otel as ao
from tests.frameworks.tools import workload


@pytest.fixture(params=["alone", "beside a client instrumentor"])
def client_spans(request):
    if request.param != "alone":
        OpenAIInstrumentor().instrument()
    yield
    if request.param != "alone":
        OpenAIInstrumentor().uninstrument()


async def test_tokens_are_not_repeated(driver, model, tools, exported, client_spans):
    script = workload(model)
    await driver.run(ao.instrument(driver.build(tools.all), spans=False), script.prompt)

    summed, used = exported().span_tokens(), driver.visible_tokens(script)
    assert (summed.input, summed.output) == (used.input, used.output)
