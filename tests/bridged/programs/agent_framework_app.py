"""An untouched Microsoft Agent Framework program. Arguments: the model's URL, a prompt, a mode."""

import asyncio
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient, OpenAIEmbeddingClient

url, prompt, mode = sys.argv[1:]
server = {"base_url": url, "api_key": "unused"}


async def search(query: str) -> str:
    """Search the manual."""
    await OpenAIEmbeddingClient(model="text-embedding-3-small", **server).get_embeddings([query])
    return "page 3"


def refund(order: int) -> str:
    """Refund an order."""
    raise PermissionError("a secret of the tool")


async def main():
    client = OpenAIChatCompletionClient(model="gpt-4o-mini", **server)
    agent = Agent(client, name="support", tools=[search, refund])
    if mode == "streamed":
        print("".join([update.text async for update in agent.run(prompt, stream=True)]))
    else:
        print((await agent.run(prompt)).text)


asyncio.run(main())
