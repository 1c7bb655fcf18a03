"""SumoSpace's providers return bare text, so tokens are read from each one's real client."""

import json

import httpx
import pytest
from anthropic import AsyncAnthropic
from google import genai
from sumospace.providers import PROVIDERS
from sumospace.schemas import ExecutionPlan

import agent_otel as ao
from tests.support.model_formats import ChatCompletions
from tests.support.model_script import Reply, Say, Tokens

USED = Tokens(input=100, output=20, cached=30, reasoning=5)
TEXT = "some words"


def events(items):
    return "".join(f"event: {item.get('type')}\ndata: {json.dumps(item)}\n\n" for item in items)


def answering(whole, streamed):
    def respond(request):
        if json.loads(request.content).get("stream"):
            return httpx.Response(200, text=streamed)
        return httpx.Response(200, json=whole)

    return httpx.AsyncClient(base_url="http://127.0.0.1", transport=httpx.MockTransport(respond))


def ollama(model):
    last = {"message": {"content": TEXT}, "prompt_eval_count": 100, "eval_count": 20}
    return answering(last, f'{{"message": {{"content": " "}}}}\n{json.dumps(last)}\n')


def vllm(model):
    whole = ChatCompletions().whole(Reply(TEXT, tokens=USED))
    chunk = {"choices": [{"delta": {"content": TEXT}}], "usage": whole["usage"]}
    return answering(whole, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")


def anthropic(model):
    usage = {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 20}
    block = {"type": "text", "text": TEXT}
    message = {"type": "message", "role": "assistant", "content": [block], "usage": usage}
    opening = message | {"content": [], "usage": usage | {"output_tokens": 1}}
    streamed = events(
        [
            {"type": "message_start", "message": opening},
            {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}},
            {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 20}},
            {"type": "message_stop"},
        ]
    )
    return AsyncAnthropic(
        api_key="unused", base_url=model.url, http_client=answering(message, streamed)
    )


def gemini(model):
    return genai.Client(api_key="unused", http_options={"base_url": model.origin})


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        (ollama, Tokens(100, 20)),
        (vllm, USED),
        (anthropic, Tokens(100, 20, cached=30)),
        (gemini, USED),
    ],
)
async def test_tokens_are_exact_whole_or_streamed(
    driver, model, exported, monkeypatch, client, expected
):
    async def connect(provider):
        provider._client = client(model)

    monkeypatch.setattr(PROVIDERS[client.__name__], "initialize", connect)
    kernel = ao.instrument(driver.build(provider=client.__name__, execution_mode="plan"))
    # No committee: the Gemini client refuses the planner's schema before it sends anything.
    kernel._cache.get = lambda task, context: ExecutionPlan(reasoning="", steps=[])
    await kernel.run(model.script(*[Say(TEXT, tokens=USED)] * 2).prompt)

    seen = exported()
    assert [call.attributes.get("error.type") for call in seen.model_calls] == [None, None]
    assert {seen.span_tokens([call]) for call in seen.model_calls} == {expected}
