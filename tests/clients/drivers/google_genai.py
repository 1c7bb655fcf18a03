import httpx
from google import genai

from tests.clients.drivers.base import Driver
from tests.support.model_formats import Gemini


class GeminiApi(Driver):
    """Its async client uses aiohttp."""

    name, provider, wire = "google_genai-gemini", "gcp.gemini", Gemini
    model_name = "gemini-2.5-flash"
    lacks = {"embeddings": "older releases drop the Gemini API's count of tokens"}  # noqa: RUF012

    def connect(self, retries=0, api_key="unused"):
        options = {"base_url": self.server.origin, **self.transport()}
        if retries:
            options["retry_options"] = {"attempts": retries + 1, "max_delay": 0.001}
        is_vertex = self.provider == "gcp.vertex_ai"
        return genai.Client(vertexai=is_vertex, api_key=api_key, http_options=options)

    def transport(self):
        return {}

    def side(self, client):
        return client.aio if self.is_async else client

    def ask(self, client, prompt, **parameters):
        return self.side(client).models.generate_content(**self.arguments(prompt, **parameters))

    def stream(self, client, prompt, **parameters):
        arguments = self.arguments(prompt, **parameters)
        return self.side(client).models.generate_content_stream(**arguments)

    def arguments(self, prompt, model=None, system=None, max_tokens=None, **config):
        config |= {"system_instruction": system, "max_output_tokens": max_tokens}
        return {"model": model or self.model_name, "contents": prompt, "config": config}

    def embed(self, client, text):
        return self.side(client).models.embed_content(model="gemini-embedding-001", contents=text)

    def text(self, response):
        return response.text

    def messages(self, prompt):
        return [{"role": "user", "parts": [{"text": prompt}]}]

    def disconnect(self, client):
        return client.aio.aclose() if self.is_async else client.close()


class Vertex(GeminiApi):
    """With an API key, so that it looks for no credentials. Its async client uses httpx."""

    name, provider = "google_genai-vertex", "gcp.vertex_ai"
    lacks = {}  # noqa: RUF012

    def transport(self):
        return {"async_client_args": {"transport": httpx.AsyncHTTPTransport(verify=False)}}
