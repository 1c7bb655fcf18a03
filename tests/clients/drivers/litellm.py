"""LiteLLM is imported at first use, since that takes seconds."""

from importlib import import_module

import pytest

import agent_otel as ao
from tests.clients.drivers.base import Driver
from tests.support.model_formats import Anthropic, ChatCompletions


class _Forgetful(dict):
    def __setitem__(self, key, value):
        pass


def load():
    # This points tiktoken at LiteLLM's own copy of its data, which it would otherwise download.
    import_module("litellm.litellm_core_utils.default_encoding")
    litellm = import_module("litellm")
    litellm.error_logs = _Forgetful()  # Older releases keep their latest stream there, for ever.
    return litellm


class Completion(Driver):
    """Sends with OpenAI's SDK."""

    name, provider, wire = "litellm-completion", "openai", ChatCompletions
    lacks = {"breaks": "its async streams may ignore a connection that is lost late"}  # noqa: RUF012

    def connect(self, retries=0, api_key="unused"):
        self.options = {"api_base": self.server.url, "api_key": api_key, "max_retries": retries}
        return load()

    def ask(self, client, prompt, model=None, system=None, **parameters):
        messages = [{"role": "system", "content": system}] * bool(system) + self.messages(prompt)
        send = client.acompletion if self.is_async else client.completion
        model = f"{self.provider}/{model or self.model_name}"
        return send(model, messages, **self.options, **parameters)

    def stream(self, client, prompt, **parameters):
        usage = {"include_usage": True}
        return self.ask(client, prompt, stream=True, stream_options=usage, **parameters)

    def embed(self, client, text):
        send = client.aembedding if self.is_async else client.embedding
        return send("text-embedding-3-small", [text], **self.options)

    def text(self, response):
        return response.choices[0].message.content

    async def close(self, stream):
        if hasattr(stream, "close"):
            return await stream.aclose() if self.is_async else stream.close()
        self.server.release_all()  # Its call must end all the same.
        _ = [chunk async for chunk in stream] if self.is_async else list(stream)
        pytest.skip("this release's streams cannot be closed")

    def disconnect(self, client):
        ao.uninstrument(client)  # The module outlives the test.
        client.in_memory_llm_clients_cache.flush_cache()


class OverHttpx(Completion):
    """Sends with LiteLLM's own client."""

    name, provider, wire = "litellm-httpx", "anthropic", Anthropic
    model_name = "claude-sonnet-4-5"
    lacks = Completion.lacks | {"embeddings": "Anthropic has none"}

    def connect(self, retries=0, api_key="unused"):
        self.options = {"api_base": self.server.origin, "api_key": api_key, "num_retries": retries}
        return load()
