"""Bills where no client of a provider's is heard, as in a Temporal workflow."""

import pytest
from agents import Agent, ModelResponse, ModelSettings, OpenAIResponsesModel, Runner, Usage
from openai.types.responses import Response

import agent_otel as ao
from tests.support.model_bills import BY_NAME
from tests.support.model_formats import Responses
from tests.support.model_script import Say, Tokens


@pytest.mark.parametrize(
    ("name", "tier", "is_priced"),
    [("web-search", None, True), ("responses-priority", "priority", False)],
)
async def test_what_the_sdk_has_kept_stands_in(driver, exported, name, tier, is_priced):
    bill = BY_NAME[name]

    class Elsewhere(OpenAIResponsesModel):
        async def get_response(self, *args, **kwargs):
            answer = Response.construct(
                **Responses().whole(Say("Hi.", tokens=Tokens(), extra=bill.extra))
            )
            return ModelResponse(answer.output, Usage(1, 8000, output_tokens=800), None)

    settings = ModelSettings(extra_args={"service_tier": tier})
    agent = Agent("worker", model=Elsewhere("gpt-5", driver.client()), model_settings=settings)
    await Runner.run(ao.instrument(agent), "Hello.")

    [call] = exported().model_calls
    expected = pytest.approx(bill.dollars) if is_priced else None
    assert call.attributes.get("agent_otel.cost_usd") == expected
