import openai

from tests.clients.drivers.base import Driver, then
from tests.support import model_formats


class Chat(Driver):
    name, provider, wire = "openai-chat", "openai", model_formats.ChatCompletions

    def connect(self, retries=0, api_key="unused"):
        kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
        return kind(base_url=self.server.url, api_key=api_key, max_retries=retries)

    def ask(self, client, prompt, model=None, system=None, **parameters):
        messages = [{"role": "system", "content": system}] * bool(system) + self.messages(prompt)
        model = model or self.model_name
        return client.chat.completions.create(model=model, messages=messages, **parameters)

    def stream(self, client, prompt, **parameters):
        usage = {"include_usage": True}
        return self.ask(client, prompt, stream=True, stream_options=usage, **parameters)

    def embed(self, client, text):
        return client.embeddings.create(model="text-embedding-3-small", input=text)

    def text(self, response):
        return response.choices[0].message.content


class RawChat(Chat):
    """As LangChain asks."""

    name = "openai-raw"

    def ask(self, client, prompt, **parameters):
        raw = super().ask(client.with_raw_response, prompt, **parameters)
        return then(raw, lambda raw: raw.parse())


class Azure(Chat):
    name, provider = "openai-azure", "azure.ai.openai"
    is_variant = True

    def connect(self, retries=0, api_key="unused"):
        kind = openai.AsyncAzureOpenAI if self.is_async else openai.AzureOpenAI
        endpoint = self.server.origin
        return kind(azure_endpoint=endpoint, api_version="1", api_key=api_key, max_retries=retries)


class Responses(Chat):
    name, wire = "openai-responses", model_formats.Responses

    def ask(self, client, prompt, model=None, system=None, max_tokens=None, **parameters):
        given = {"instructions": system, "max_output_tokens": max_tokens}
        parameters |= {name: value for name, value in given.items() if value}
        model = model or self.model_name
        return client.responses.create(model=model, input=self.messages(prompt), **parameters)

    def stream(self, client, prompt, **parameters):
        return self.ask(client, prompt, stream=True, **parameters)

    def text(self, response):
        return response.output_text
