"""A budget holds when a model has no price, or reports no tokens."""

import pytest

import agent_otel as ao
from agent_otel.policies import budget


def calls_allowed(limit, body, model, messages=None):
    made = 0
    try:
        with ao.Run("lead", hooks=limit), ao.Run("helper"):
            for made in range(1, 201):  # noqa: B007
                ao.ModelCall(model, messages=messages).call(body)
    except ao.Stop:
        return made - 1
    return made


def using(input_tokens, output_tokens):
    return lambda call: setattr(call, "usage", ao.Usage(input_tokens, output_tokens))


@pytest.mark.parametrize(
    ("usage", "allowed"),
    [((10_000, 0), 7), ((0, 1000), 14)],  # $0.15 and $0.075 a call, against $1.
)
def test_unpriced_tokens_count_at_a_high_rate_and_stay_unpriced(usage, allowed, seen):
    assert calls_allowed(budget(cost=1), using(*usage), "home-made") == allowed
    assert seen.operation(ao.Run, "lead").cost is None
    assert seen.metric("agent_otel_unpriced_calls_total") == allowed
    assert seen.metric("agent_otel_cost_usd_total") == 0


def test_a_free_model_is_not_charged():
    def free(call):
        call.usage, call.cost = ao.Usage(1_000_000, 0), 0

    assert calls_allowed(budget(cost=1), free, "home-made") == 200


def test_an_unpriced_attempt_counts_though_its_retry_is_priced():
    hooks = ao.Hooks(budget(cost=1))

    @hooks.around(ao.ModelCall)
    def fall_back(call, proceed):
        proceed()
        return proceed()

    def body(call):
        is_retry = call.state.setdefault("tries", [])
        call.usage, call.cost = ao.Usage(100_000, 0), 0 if is_retry else None
        is_retry.append(True)

    assert calls_allowed(hooks, body, "home-made") == 1


def test_a_call_that_is_still_streaming_counts():
    with pytest.raises(ao.Stop, match="no price"), ao.Run("lead", hooks=budget(cost=1)):
        ao.ModelCall("home-made").start().usage = ao.Usage(20_000_000, 0)
        ao.ToolCall("t").call(pytest.fail)


@pytest.mark.parametrize(
    ("limit", "model", "allowed"),
    [
        ({"tokens": 10_000}, "priced", 6),  # 2,000 tokens a call.
        ({"cost": 0.009}, "priced", 5),  # $0.002
        ({"cost": 1}, "home-made", 12),  # $0.09
    ],
)
def test_a_call_with_no_token_count_is_estimated_for_the_budget_alone(limit, model, allowed, seen):
    messages = [{"content": [{"text": "ab " * 1000}]}]
    assert calls_allowed(budget(**limit), lambda call: "cd " * 1000, model, messages) == allowed
    assert seen.operation(ao.Run, "lead").usage.total_tokens is None


def test_an_image_is_not_estimated_by_its_bytes():
    image = [{"url": "data:image/png;base64," + "A" * 3_000_000}]
    assert calls_allowed(budget(tokens=100_000), lambda call: "ok", "priced", image) == 200
