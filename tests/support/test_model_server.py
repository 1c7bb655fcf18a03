"""The scripted model, read by the official OpenAI client."""

import asyncio
import json
import urllib.request

import openai
import pytest

from tests.support.model_script import Call, Fail, Hang, Say, Tokens, Use
from tests.support.model_server import ModelServer

TOKENS = Tokens(input=100, output=20, cached=64, reasoning=5)


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def client(model):
    async with openai.AsyncOpenAI(base_url=model.url, api_key="unused", max_retries=0) as client:
        yield client


def chat(client, prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model="any", messages=messages, **options)


async def test_chat_completions_follow_the_script(model, client):
    script = model.script(Use(Call("add", a=1), tokens=TOKENS), Say("all done"))
    first = await chat(client, script.prompt)
    stream = await chat(client, script.prompt, stream=True, stream_options={"include_usage": True})
    *chunks, last = [chunk async for chunk in stream]

    assert first.choices[0].message.tool_calls[0].function.arguments == '{"a": 1}'
    assert first.usage.prompt_tokens_details.cached_tokens == 64
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "all done"
    assert last.usage.prompt_tokens == script.total.input - 100


async def test_a_responses_stream_adds_up_to_the_reply(model, client):
    script = model.script(Say("all done", tokens=TOKENS))
    async with client.responses.stream(model="any", input=script.prompt) as stream:
        response = await stream.get_final_response()

    assert response.output_text == "all done"
    assert response.usage.output_tokens_details.reasoning_tokens == 5


def test_gemini_counts_thoughts_apart(model):
    body = json.dumps({"contents": model.script(Say("done", tokens=TOKENS)).prompt}).encode()
    with urllib.request.urlopen(f"{model.url}/models/any:generateContent", body) as response:
        usage = json.load(response)["usageMetadata"]

    assert (usage["candidatesTokenCount"], usage["thoughtsTokenCount"]) == (15, 5)


async def test_a_failure_repeats_for_retries(model, client):
    script = model.script(Fail(400, "no luck"), Say("unreached"))
    for _ in range(2):
        with pytest.raises(openai.BadRequestError, match="no luck"):
            await chat(client, script.prompt)


async def test_a_hang_lasts_until_released(model, client):
    script = model.script(Hang("late"))
    answer = asyncio.ensure_future(chat(client, script.prompt))
    assert await asyncio.to_thread(script.hanging.wait, 60)
    assert not answer.done()

    script.release()
    assert (await answer).choices[0].message.content == "late"
