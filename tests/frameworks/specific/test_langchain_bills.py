"""Bills where no client of a provider's is heard, and LangChain's message is all that there is."""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk

import agent_otel as ao
from tests.support.model_bills import BY_NAME, PRIORITY


class Model(GenericFakeChatModel):
    def _get_ls_params(self, **options):
        return {"ls_provider": "unknown"}


async def answered(exported, message):
    await ao.instrument(create_agent(Model(messages=iter([message])))).ainvoke({"messages": "Hi."})
    [call] = exported().model_calls
    return call.attributes


async def test_what_two_chunks_both_said_is_taken_once(driver, exported):
    said = {"model_name": "gpt-5", "finish_reason": "stop", "service_tier": "priority"}
    usage = {"input_tokens": 8000, "output_tokens": 800, "total_tokens": 8800}
    first = AIMessageChunk("Hi.", response_metadata=said)
    call = await answered(
        exported, first + AIMessageChunk("", response_metadata=said, usage_metadata=usage)
    )

    assert call["gen_ai.response.model"] == "gpt-5"
    assert list(call["gen_ai.response.finish_reasons"]) == ["stop"]
    assert call["agent_otel.cost_usd"] == pytest.approx(PRIORITY)


async def test_cache_lifetimes(driver, exported):
    lifetimes = {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 40_000}
    usage = {"input_tokens": 50_100, "output_tokens": 200, "total_tokens": 50_300}
    message = AIMessage(
        "Hi.",
        response_metadata={"model_name": "claude-sonnet-4-6"},
        usage_metadata={**usage, "input_token_details": lifetimes},
    )

    call = await answered(exported, message)
    assert call["agent_otel.cost_usd"] == pytest.approx(BY_NAME["cache-lifetimes"].dollars)
