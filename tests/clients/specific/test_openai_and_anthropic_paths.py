"""Paths, hosts and clouds that the scripted model lacks. A transport answers, with no network."""

import base64
import json
import struct
import sys
import threading

import anthropic
import openai
import pytest
from websockets.sync.server import serve

import agent_otel as ao
from agent_otel.testing import capture
from tests.support import model_formats
from tests.support.model_script import Reply, Tokens

LONG = Reply("Yes.", tokens=Tokens(100_000, 0), id="one")
HI = [{"role": "user", "content": "Hi"}]


def connect(kind, *answers, **settings):
    """A client that gets these answers in turn. A list is a stream."""
    sdk, left = sys.modules[kind.__module__.partition(".")[0]], list(answers)
    base = next(each for each in sdk.DefaultHttpxClient.__mro__ if each.__name__ == "Client")
    httpx = sys.modules[base.__module__.partition(".")[0]]

    def answer(request):
        if not isinstance(data := left.pop(0), list):
            return httpx.Response(200, json=data)
        return httpx.Response(200, content=(f"data: {json.dumps(e)}\n\n".encode() for e in data))

    settings = settings if kind.__name__.startswith("Anthropic") else {"api_key": "x", **settings}
    return kind(http_client=httpx.Client(transport=httpx.MockTransport(answer)), **settings)


def chat(model):
    return {**model_formats.ChatCompletions().whole(LONG), "model": model}


@pytest.mark.parametrize(
    ("url", "model_name", "provider", "is_priced"),
    [
        ("https://api.openai.com/v1", "gpt-4o", "openai", True),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "groq", True),
        ("https://api.deepseek.com", "deepseek-chat", "deepseek", True),
        ("https://shop.openai.azure.com/openai/v1", "gpt-4o", "azure.ai.openai", True),
        ("https://notgroq.com", "gpt-4o", "openai", True),
        ("http://localhost:11434/v1", "deepseek-chat", "openai", False),
        ("http://localhost:11434/v1", "gpt-oss:120b", "openai", False),
        ("http://localhost:8000/v1", "gpt-oss-120b", "openai", False),
        ("http://localhost:8000/v1", "openai/gpt-oss-120b", "openai", False),
    ],
)
def test_the_host_gives_the_provider_and_a_local_model_has_no_price(
    url, model_name, provider, is_priced
):
    client = connect(openai.OpenAI, chat(model_name), base_url=url)
    with capture() as seen, ao.Run("worker"):
        client.chat.completions.create(model=model_name, messages=HI)

    call = seen.operation(ao.ModelCall)
    assert (call.provider, call.cost is not None) == (provider, is_priced)


@pytest.mark.parametrize(("answered", "dollars"), [("gpt-4o-2024-08-06", 0.25), ("unlisted", None)])
def test_a_deployment_is_priced_as_the_model_that_answered(answered, dollars):
    where = {"azure_endpoint": "https://gateway.example", "api_version": "1"}
    client = connect(openai.AzureOpenAI, chat(answered), **where)
    with ao.Run("worker") as run:
        client.chat.completions.create(model="gpt-4o-mini", messages=HI)

    assert run.cost == pytest.approx(dollars)


KEYS = {"aws_access_key": "x", "aws_secret_key": "x", "aws_region": "us-east-1"}
VERTEX = {"access_token": "x", "project_id": "x", "region": "global"}
SONNET = "claude-sonnet-4-5-20250929"


@pytest.mark.parametrize(
    ("kind", "settings", "asked", "provider", "dollars"),
    [
        ("AnthropicBedrock", KEYS, f"global.anthropic.{SONNET}-v1:0", "aws.bedrock", 0.3),
        ("AnthropicBedrock", KEYS, f"us.anthropic.{SONNET}-v1:0", "aws.bedrock", 0.33),
        ("AnthropicVertex", VERTEX, "claude-sonnet-4-5@20250929", "gcp.vertex_ai", 0.3),
        (
            "AnthropicFoundry",
            {"api_key": "x", "resource": "shop"},
            "mine",
            "azure.ai.inference",
            0.3,
        ),
    ],
)
def test_claude_in_a_cloud_has_that_clouds_name_and_price(kind, settings, asked, provider, dollars):
    answer = {**model_formats.Anthropic().whole(LONG), "model": SONNET}
    client = connect(getattr(anthropic, kind), answer, **settings)
    with capture() as seen, ao.Run("worker"):
        client.messages.create(model=asked, max_tokens=9, messages=HI)

    call = seen.operation(ao.ModelCall)
    assert (call.provider, call.cost) == (provider, pytest.approx(dollars))


def test_counting_tokens_is_no_call(exported):
    client = connect(anthropic.Anthropic, {"input_tokens": 7}, api_key="x")
    with ao.Run("worker"):
        assert client.messages.count_tokens(model=SONNET, messages=HI).input_tokens == 7

    seen = exported()
    assert (seen.model_calls, seen.count("agent_otel.unpriced.calls")) == ([], 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_legacy_completions_have_text_and_tokens(exported):
    def part(text, **rest):
        return {"id": "c", "object": "text_completion", "choices": [{"text": text}], **rest}

    usage, texts = {"prompt_tokens": 5, "completion_tokens": 2}, []
    stream = [part("one"), part(" two"), part("", usage=usage)]
    client = connect(openai.OpenAI, part("whole", usage=usage), stream)
    ao.hooks.on_end(ao.ModelCall)(lambda call: texts.append((call.messages, call.text)))
    with ao.Run("worker"):
        client.completions.create(model="m", prompt="Count")
        list(client.completions.create(model="m", prompt="Count", stream=True))

    seen = exported()
    assert texts == [("Count", "whole"), ("Count", "one two")]
    assert (len(seen.named("text_completion m")), seen.metric_tokens()) == (2, Tokens(10, 4))


def test_embeddings_are_still_decoded():
    vector = base64.b64encode(struct.pack("2f", 0.5, 1)).decode()
    answer = {**model_formats.Embeddings().whole(LONG), "data": [{"embedding": vector}]}
    with ao.Run("worker") as run:
        made = connect(openai.OpenAI, answer).embeddings.create(model=answer["model"], input="Hi")

    assert (made.data[0].embedding, run.cost) == ([0.5, 1], pytest.approx(0.002))


def test_compacting_is_a_call():
    usage = {"input_tokens": 100_000, "output_tokens": 0}
    answer = {"id": "c", "object": "response.compaction", "output": [], "usage": usage}
    with ao.Run("worker") as run:
        connect(openai.OpenAI, answer).responses.compact(model="gpt-4o", input=HI)

    assert run.cost == pytest.approx(0.25)


@pytest.mark.parametrize("around", ["nothing", "all", "the polls"])
def test_a_background_response_counts_once_and_a_stored_one_never(around, exported):
    done = model_formats.Responses().whole(Reply("Yes.", tokens=Tokens(100, 10), id=around[:3]))
    queued = {**done, "status": "queued", "usage": None, "output": []}
    client = connect(openai.OpenAI, queued, queued, done, done, done, {**done, "id": "old"})

    def block(name):
        return ao.ModelCall("mine") if around == name else ao.Action("waiting")

    with ao.Run("worker") as run:
        with block("all"):
            id = client.responses.create(model="gpt-4o-mini", input="Hi", background=True).id
            with block("the polls") as call:
                answer = [client.responses.retrieve(id) for _ in range(3)][-1]
                if around == "the polls":
                    call.record(answer)
        client.responses.retrieve(id)
        client.responses.retrieve("old")

    assert exported().metric_tokens() == Tokens(100, 10)
    assert run.usage.total_tokens == 110
    assert exported().count("agent_otel.unpriced.calls") == (around != "all")


def test_an_image_counts_as_missing(exported):
    with ao.Run("worker"):
        connect(openai.OpenAI, {"data": []}).images.generate(model="gpt-image-1", prompt="A cat")

    assert exported().count("agent_otel.unpriced.calls", gen_ai_request_model="gpt-image-1") == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("kind", "ask"),
    [
        (openai.OpenAI, lambda c: c.beta.threads.runs.create("thread", assistant_id="a")),
        (openai.OpenAI, lambda c: c.realtime.connect(model="gpt-realtime")),
        (anthropic.Anthropic, lambda c: c.messages.batches.create(requests=[])),
    ],
)
def test_a_route_that_we_cannot_see_does_not_pass_by_a_guard(kind, ask, exported, crashes):
    client, rules = ao.instrument(connect(kind, {}, api_key="x")), ao.Hooks()
    ask(client)
    assert exported().count("agent_otel.unpriced.calls") == 1
    rules.before(ao.ModelCall)(lambda call: True)
    with pytest.raises(ao.HookError, match="cannot judge"):
        ask(ao.instrument(client, hooks=rules))
    crashes.clear()


def test_a_socket_that_was_opened_earlier_does_not_pass_by_a_runs_guard(crashes):
    rules, received = ao.Hooks(), []
    rules.before(ao.ModelCall)(lambda call: True)
    with serve(received.extend, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        client = openai.OpenAI(api_key="x", websocket_base_url=url)
        with client.realtime.connect(model="m") as connection:
            with pytest.raises(ao.HookError), ao.Run("worker", hooks=rules):
                connection.response.create()
            with ao.Run("worker", hooks=rules), ao.ModelCall("judged"):
                connection.response.create()
    crashes.clear()
