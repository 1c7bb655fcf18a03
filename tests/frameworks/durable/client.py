"""Kept out of the sandbox: a discarded client starts a task in whichever workflow is running."""

from openai import AsyncOpenAI

# Each test sets `base_url`.
client = AsyncOpenAI(
    base_url="http://127.0.0.1",
    api_key="unused",
    max_retries=0,
    default_headers={"Connection": "close"},
)
