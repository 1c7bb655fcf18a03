"""Calls of a provider's SDK that nothing is to record.

A real request takes a millisecond, and varies by more than our wrapper costs. So the method that we
wrap is replaced by one that returns at once, and is called as the SDK calls it.
"""

from contextlib import suppress


def idle_requests(set_up):
    """`set_up` is false for the contestant without us."""
    import openai
    from openai._base_client import AsyncAPIClient, SyncAPIClient
    from openai._models import FinalRequestOptions

    def request(self, cast_to, options, *, stream=False, stream_cls=None):
        return None

    async def request_async(self, cast_to, options, *, stream=False, stream_cls=None):
        return None

    SyncAPIClient.request, AsyncAPIClient.request = request, request_async
    if set_up:
        set_up()
        if SyncAPIClient.request is request or AsyncAPIClient.request is request_async:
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
