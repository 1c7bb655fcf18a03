"""A real FastAPI app around an agent, asked without a socket."""

import asyncio
import json
from urllib.parse import urlencode

from fastapi import FastAPI
from opentelemetry import trace
from starlette.middleware.opentelemetry import OpenTelemetryMiddleware

tracer = trace.get_tracer("the.application")


def serving(answer):
    """`answer` is an async function of the prompt. Starlette's spans record exceptions too."""
    app = FastAPI()
    app.add_middleware(OpenTelemetryMiddleware)

    @app.post("/ask/{topic}")
    async def ask(topic: str, q: str, details: dict[str, str], page: int = 1):
        with tracer.start_as_current_span("answer"):
            try:
                return await answer(q)
            except Exception as error:
                raise RuntimeError(f"cannot answer {q}") from error

    return app


async def post(app, topic, **query):
    """The status and the body of the response. `topic` goes in the path and in the body."""
    scope = {
        "type": "http",
        "method": "POST",
        "path": f"/ask/{topic}",
        "query_string": urlencode(query).encode(),
        "headers": [(b"host", b"127.0.0.1"), (b"content-type", b"application/json")],
    }
    request, sent = asyncio.Queue(), []
    request.put_nowait({"type": "http.request", "body": json.dumps({"about": topic}).encode()})

    async def send(message):
        sent.append(message)

    try:
        await app(scope, request.get, send)
    except RuntimeError:  # Raised again for the server to log, after the response.
        assert sent[0]["status"] == 500
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent).decode()
