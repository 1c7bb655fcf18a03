import anthropic

from tests.clients.drivers.base import Driver, then
from tests.support import model_formats


class Messages(Driver):
    name, provider, wire = "anthropic-messages", "anthropic", model_formats.Anthropic
    lacks = {"embeddings": "Anthropic has none"}  # noqa: RUF012

    def connect(self, retries=0, api_key="unused"):
        kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
        return kind(base_url=self.server.origin, api_key=api_key, max_retries=retries)

    def arguments(self, prompt, model=None, max_tokens=100, temperature=None, **parameters):
        if temperature is not None:  # The newest release has no such argument.
            parameters["extra_body"] = {"temperature": temperature}
        asked = {"model": model or self.model_name, "messages": self.messages(prompt)}
        return {**asked, "max_tokens": max_tokens, **parameters}

    def ask(self, client, prompt, **parameters):
        return client.messages.create(**self.arguments(prompt, **parameters))

    def stream(self, client, prompt, **parameters):
        return self.ask(client, prompt, stream=True, **parameters)

    def text(self, response):
        return response.content[0].text


class BetaHelpers(Messages):
    name = "anthropic-helpers"

    def ask(self, client, prompt, **parameters):
        return client.beta.messages.parse(**self.arguments(prompt, **parameters))

    def stream(self, client, prompt, **parameters):
        manager = client.beta.messages.stream(**self.arguments(prompt, **parameters))
        return manager.__aenter__() if self.is_async else manager.__enter__()


class Raw(Messages):
    name = "anthropic-raw"

    def ask(self, client, prompt, **parameters):
        raw = super().ask(client.with_raw_response, prompt, **parameters)
        return then(raw, lambda raw: raw.parse())


class Bedrock(Messages):
    name, provider = "anthropic-bedrock", "aws.bedrock"
    is_variant = True

    def connect(self, retries=0, api_key="unused"):
        kind = anthropic.AsyncAnthropicBedrock if self.is_async else anthropic.AnthropicBedrock
        keys = {"aws_access_key": "unused", "aws_secret_key": api_key, "aws_region": "us-east-1"}
        return kind(base_url=self.server.origin, max_retries=retries, **keys)


class Vertex(Messages):
    name, provider = "anthropic-vertex", "gcp.vertex_ai"
    is_variant = True

    def connect(self, retries=0, api_key="unused"):
        kind = anthropic.AsyncAnthropicVertex if self.is_async else anthropic.AnthropicVertex
        keys = {"access_token": api_key, "project_id": "unused", "region": "global"}
        return kind(base_url=self.server.url, max_retries=retries, **keys)
