from datetime import UTC, date, datetime

import genai_prices
import pytest
from genai_prices.data import providers

import agent_otel as ao
from agent_otel import pricing
from tests.support.model_bills import LIST_HAS_DETAILS

PRICES = {
    "Own": {"input": 3, "cache_read": 0.30, "cache_write": 3.75, "output": 15},
    "free": {"input": 0, "output": 0},
    "gpt-4o-mini": {" Input ": "1", "output": 2},
}
ANTHROPIC = {
    "input_tokens": 100,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 200,
    "output_tokens": 50,
}
OPENAI = {
    "prompt_tokens": 1100,
    "prompt_tokens_details": {"cached_tokens": 1000},
    "completion_tokens": 50,
    "completion_tokens_details": {"reasoning_tokens": 30},
}
pytestmark = pytest.mark.agent_otel(prices=PRICES)


@pytest.mark.parametrize(
    ("model", "usage", "input_tokens", "dollars"),
    [
        ("own", ANTHROPIC, 1300, 0.0021),
        ("OWN ", OPENAI, 1100, 0.00135),
        ("free", OPENAI, 1100, 0),
        ("gpt-4o-mini", OPENAI, 1100, 0.0012),
    ],
)
def test_cached_and_reasoning_tokens_are_priced_once(seen, model, usage, input_tokens, dollars):
    with ao.ModelCall(model) as call:
        call.record({"usage": usage})
    attributes = seen.span("chat *").attributes
    assert attributes["gen_ai.usage.input_tokens"] == input_tokens
    assert attributes["agent_otel.cost_usd"] == pytest.approx(dollars)
    assert seen.metric("agent_otel_cost_usd_total") == pytest.approx(dollars)
    assert seen.metric("agent_otel_unpriced_calls_total") == 0


@pytest.mark.parametrize(
    ("model", "provider"),
    [("unlisted", "openai"), ("unlisted", None), (None, None), ("deepseek-r1", "ollama")],
)
def test_an_unknown_price_is_unpriced_and_never_free(seen, model, provider):
    with ao.ModelCall(model, provider) as call:
        call.usage = ao.Usage(100, 10)
    assert "agent_otel.cost_usd" not in seen.spans[0].attributes
    assert seen.metric("agent_otel_unpriced_calls_total") == 1


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o", None),
        ("GPT-4o", " OpenAI"),
        ("openai/gpt-4o", None),
        ("gpt-4o", "azure.ai.openai"),
        ("gemini-2.5-flash", "gcp.gen_ai"),
        ("grok-3", "x_ai"),
    ],
)
def test_listed_models_are_found_as_people_and_the_conventions_name_them(seen, model, provider):
    with ao.ModelCall(model, provider) as call:
        call.usage = ao.Usage(100, 10)
    assert call.cost > 0


def test_the_model_that_answered_sets_the_price(seen):
    with ao.ModelCall("my-deployment", "openai") as call:
        call.usage, call.response_model = ao.Usage(1_000_000, 0), "gpt-4o-2024-08-06"
    assert call.cost == 2.5


def test_installing_again_keeps_the_overrides(seen):
    pricing.install()
    with ao.ModelCall("own") as call:
        call.usage = ao.Usage(1_000_000)
    assert call.cost == 3


def as_providers_bill(price, sent):
    """Corrects two faults in the arithmetic of old genai-prices releases.

    They charge a long-context rate only for the tokens past its start, not for the whole request.
    They also charge nothing for cached tokens that have no rate of their own, which are input.
    """
    rates = dict(vars(price))
    for name, rate in rates.items():
        if hasattr(rate, "tiers"):
            rates[name] = [rate.base, *(t.price for t in rate.tiers if sent > t.start)][-1]
    for name in ("cache_read_mtok", "cache_write_mtok"):
        if rates[name] is None:
            rates[name] = rates["input_mtok"]
    return type(price)(**rates)


@pytest.mark.parametrize("sent", [5_000, 200_000, 200_001, 900_000])
def test_our_arithmetic_agrees_with_genai_prices_on_its_models(sent, monkeypatch):
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    monkeypatch.setattr(pricing, "time", now.timestamp)
    counts = {"input_tokens": sent, "output_tokens": 700}
    counts |= {"cache_read_tokens": 1_000, "cache_write_tokens": 300}
    compared = 0
    for provider in providers:
        for model in provider.models[:80]:
            ours = pricing.cost(ao.ModelCall(model.id, provider.id), ao.Usage(**counts))
            if ours is not None:
                theirs = genai_prices.calc_price(
                    genai_prices.Usage(**counts),
                    model.id,
                    provider_id=provider.id,
                    genai_request_timestamp=now,
                )
                expected = theirs.total_price
                if not LIST_HAS_DETAILS:
                    price = as_providers_bill(theirs.model_price, sent)
                    expected = price.calc_price(genai_prices.Usage(**counts))["total_price"]
                assert ours == pytest.approx(float(expected)), model.id
                compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        ({"m": 3}, "'m' needs a mapping such as"),
        ({"m": {"input": 1}}, "'m' has no output price"),
        ({"m": {"input": 1, "outptu": 1}}, "'m' has 'outptu'; use input, output"),
        ({"m": {"input": -1, "output": 1}}, "input of 'm' is -1"),
        ({"m": {"input": 1, "output": float("nan")}}, "output of 'm' is nan"),
        ({"m": {"input": "$3", "output": 1}}, "expected dollars per million"),
        ({"": {"input": 1, "output": 1}}, "'' is not a model name"),
        ({"m": {"input": 1, "output": 1}, "M": {"input": 2, "output": 1}}, "listed twice"),
    ],
)
def test_a_malformed_table_is_refused_with_the_cause(prices, message):
    with pytest.raises(ao.ConfigError, match=message):
        pricing.install(prices)


def test_a_stream_left_before_its_usage_came_is_unpriced(seen):
    chunks = ({"choices": [{"delta": {"content": word}}]} for word in "ab")
    stream = ao.ModelCall("gpt-4o", "openai").call(lambda call: chunks)
    next(stream)
    stream.close()
    assert seen.metric("agent_otel_unpriced_calls_total") == 1


def test_geminis_long_model_name_has_the_short_ones_price(seen):
    costs = []
    for model in ("gemini-2.5-flash", "models/gemini-2.5-flash"):
        with ao.ModelCall(model, "gcp.gemini") as call:
            call.usage = ao.Usage(1000, 1000)
        costs.append(call.cost)
    assert costs[0] == costs[1] > 0


def test_the_lists_date_is_its_newest_check_and_not_a_change_to_come(monkeypatch):
    assert pricing.list_date() >= date(2025, 12, 11)
    comment = "Rates verified on 2090-03-04. They double from 2091-01-01. Checked 2090-13-01."
    monkeypatch.setattr(providers[0].models[0], "price_comments", comment)
    assert pricing.list_date() == date(2090, 3, 4)


def test_a_newer_claude_on_vertex_is_not_priced_as_an_older_one():
    with ao.ModelCall("claude-opus-4-5@20251101", "gcp.vertex_ai") as call:
        call.usage = ao.Usage(1000, 1000)
    assert call.cost == pytest.approx(0.005 + 0.025)
