"""Bills where Pydantic AI tries several models, or where no client of a provider's is heard."""

import pytest
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

import agent_otel as ao
from tests.support.model_bills import BY_NAME, GPT_5, PRIORITY
from tests.support.model_script import Say


def costs(seen):
    return [span.attributes.get("agent_otel.cost_usd") for span in seen.model_calls]


async def test_a_discarded_answer_has_its_own_bill(driver, model, exported):
    def is_poor(response: ModelResponse) -> bool:
        return response.text == "Poor."

    dear, cheap = BY_NAME["priority"], BY_NAME["flex"]
    script = model.script(Say("Poor.", extra=dear.extra), Say("Good.", extra=cheap.extra))
    chain = FallbackModel(driver.chat_model("gpt-5"), driver.chat_model("o3"), fallback_on=is_poor)
    await driver.run(ao.instrument(Agent(chain)), script.prompt)

    seen = exported()
    assert sorted(costs(seen)) == pytest.approx([cheap.dollars, dear.dollars])
    assert seen.metric_tokens().input == 16_000


def answering(name, usage, **details):
    def answer(messages, info):
        return ModelResponse([TextPart("Hi.")], usage=usage, provider_details=details)

    class Model(FunctionModel):
        system = "anthropic" if "claude" in name else "openai"

    return Model(answer, model_name=name)


LONG_CACHE = {"cache_write_tokens": 50_000, "cache_write_1h_tokens": 40_000}
PLAIN = RequestUsage(input_tokens=8000, output_tokens=800)


@pytest.mark.parametrize(
    ("own", "tier", "expected"),
    [
        (
            answering(
                "claude-sonnet-4-6",
                RequestUsage(input_tokens=50_100, output_tokens=200, **LONG_CACHE),
            ),
            None,
            BY_NAME["cache-lifetimes"].dollars,
        ),
        (answering("gpt-5", PLAIN, service_tier="priority"), "priority", PRIORITY),
        (answering("gpt-5", PLAIN, cost=0.0128), None, 0.0128),
        (answering("gpt-5", PLAIN), "auto", GPT_5),
        (answering("gpt-5", PLAIN), "priority", None),
    ],
    ids=["lifetimes", "tier", "own-cost", "usual-tier", "tier-not-confirmed"],
)
async def test_what_pydantic_ai_has_kept_stands_in(driver, exported, own, tier, expected):
    await ao.instrument(Agent(own, model_settings={"service_tier": tier})).run("Hello.")

    assert costs(exported()) == [pytest.approx(expected)]
