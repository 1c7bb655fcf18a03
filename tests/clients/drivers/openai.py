import openai

from tests.clients.drivers.base import Driver
from tests.support.model_formats import ChatCompletions


class Chat(Driver):
    name, provider, wire = "openai-chat", "openai", ChatCompletions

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
