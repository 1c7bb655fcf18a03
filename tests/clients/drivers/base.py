"""How the client contract uses one API of one SDK. Each module here defines one or more drivers."""

import inspect

from tests.support.model_script import REQUEST_MODEL


class Driver:
    """Methods return what the SDK does: an awaitable or an async iterator, for an async client."""

    name = None  # In the tests' ids.
    provider = None  # `gen_ai.provider.name`
    wire = None  # Its class in `model_formats`, which picks the bills that it gets.
    model_name = REQUEST_MODEL
    is_variant = False  # Another driver's API through another client. It gets only a few tests.
    # What the SDK does not have, with the reason: "async", "embeddings" or "retries".
    lacks = {}  # noqa: RUF012

    def __init__(self, server, is_async):
        self.server, self.is_async = server, is_async

    def connect(self, retries=0, api_key="unused"):
        """A client: what `instrument` takes."""
        raise NotImplementedError

    def ask(self, client, prompt, **parameters):
        """`parameters` may have `model`, `system`, `temperature` and `max_tokens`."""
        raise NotImplementedError

    def stream(self, client, prompt, **parameters):
        """The object that gives the chunks. It must carry usage."""
        raise NotImplementedError

    def embed(self, client, text):
        raise NotImplementedError

    def text(self, response):
        raise NotImplementedError

    def messages(self, prompt):
        """The request's messages, as a hook would rewrite them."""
        return [{"role": "user", "content": prompt}]

    def close(self, stream):
        return (getattr(stream, "aclose", None) or stream.close)()

    def disconnect(self, client):
        return client.close()


async def settled(value):
    return await value if inspect.isawaitable(value) else value


def then(value, function):
    """`function(value)`, as an awaitable if `value` is one."""

    async def later():
        return await settled(function(await value))

    return later() if inspect.isawaitable(value) else function(value)


class Api:
    """A driver and its client, with the same async methods whether the client is sync or not."""

    def __init__(self, driver):
        self.driver, self._clients = driver, []
        self.connect()

    def connect(self, **options):
        self.client = self.driver.connect(**options)
        self._clients.append(self.client)
        return self.client

    async def ask(self, prompt, **parameters):
        return await settled(self.driver.ask(self.client, prompt, **parameters))

    async def embed(self, text):
        return await settled(self.driver.embed(self.client, text))

    async def stream(self, prompt, **parameters):
        return await settled(self.driver.stream(self.client, prompt, **parameters))

    async def read(self, stream, limit=None):
        """Leaves by `break` after `limit` chunks."""
        chunks = []
        if self.driver.is_async:
            async for chunk in stream:
                chunks.append(chunk)
                if len(chunks) == limit:
                    break
        else:
            for chunk in stream:
                chunks.append(chunk)
                if len(chunks) == limit:
                    break
        return chunks

    async def ask_streamed(self, prompt, **parameters):
        return await self.read(await self.stream(prompt, **parameters))

    async def close(self, stream):
        await settled(self.driver.close(stream))

    async def disconnect(self):
        for client in self._clients:
            await settled(self.driver.disconnect(client))
