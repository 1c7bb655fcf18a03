"""Calls of OpenAI's SDK. The answers come from memory, so that no server's time is counted."""

import json
from contextlib import suppress

from benchmarks.own_loop import INPUT_TOKENS, MESSAGES, MODEL, OUTPUT_TOKENS

_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def _reply(kind, choice, number=1, **rest):
    choices = [{"index": 0, "finish_reason": None, **choice}] if choice else []
    head = {"id": f"chatcmpl-{number}", "object": kind, "created": 1, "model": MODEL}
    return {**head, "choices": choices, **rest}


def completion(number):
    said = {"message": {"role": "assistant", "content": "Shipped."}, "finish_reason": "stop"}
    return _reply("chat.completion", said, number, usage=_USAGE)


def requests(instrument):
    import httpx2
    import openai

    whole = json.dumps(completion(1))
    chunks = [_reply("chat.completion.chunk", {"delta": {"content": "word "}})] * 998
    chunks.append(_reply("chat.completion.chunk", {"delta": {}, "finish_reason": "stop"}))
    chunks.append(_reply("chat.completion.chunk", None, usage=_USAGE))
    events = [f"data: {data}\n\n".encode() for data in (*map(json.dumps, chunks), "[DONE]")]

    def answer(request):
        if b'"stream"' in request.content:
            return httpx2.Response(200, content=iter(events))
        return httpx2.Response(200, text=whole, headers={"content-type": "application/json"})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = instrument(openai.OpenAI(api_key="unused", http_client=http))

    def call(**options):
        return client.chat.completions.create(model=MODEL, messages=MESSAGES, **options)

    def stream():
        for _ in call(stream=True, stream_options={"include_usage": True}):
            pass

    return {"A plain OpenAI call": call, "A stream of 1,000 chunks": stream}


def idle_requests(set_up):
    """Calls that nothing is to record. `set_up` is false for the contestant without us.

    A request varies by more than our wrapper costs, so the method that we wrap returns at once.
    """
    import openai
    from openai._base_client import AsyncAPIClient, SyncAPIClient
    from openai._models import FinalRequestOptions

    def request(self, cast_to, options, *, stream=False, stream_cls=None):
        return None

    async def request_async(self, cast_to, options, *, stream=False, stream_cls=None):
        return None

    SyncAPIClient.request, AsyncAPIClient.request = request, request_async
    if set_up:
        unpatched = {request.__code__, request_async.__code__}
        set_up()
        if {SyncAPIClient.request.__code__, AsyncAPIClient.request.__code__} & unpatched:
            raise SystemExit("agent-otel did not attach to OpenAI's SDK")
    settings = {"api_key": "unused", "base_url": "http://127.0.0.1:9"}
    client, async_client = openai.OpenAI(**settings), openai.AsyncOpenAI(**settings)
    options = FinalRequestOptions(method="post", url="/chat/completions", json_data={})

    def call():
        client.request(object, options, stream=False, stream_cls=None)

    def call_async():
        with suppress(StopIteration):
            async_client.request(object, options, stream=False, stream_cls=None).send(None)

    return {"sync": call, "async": call_async}
