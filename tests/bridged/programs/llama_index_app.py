"""A LlamaIndex program that is traced by OpenInference. Arguments: a URL, a prompt, a mode."""

import asyncio
import sys

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

url, prompt, mode = sys.argv[1:]
server = {"api_base": url, "api_key": "unused", "max_retries": 0}
LlamaIndexInstrumentor().instrument()


async def search(query: str) -> str:
    """Search the manual."""
    await OpenAIEmbedding(model="text-embedding-3-small", **server).aget_query_embedding(query)
    return "page 3"


def refund(order: int) -> str:
    """Refund an order."""
    raise PermissionError("a secret of the tool")


async def main():
    usage = {"stream_options": {"include_usage": True}}
    model = OpenAI(model="gpt-4o-mini", additional_kwargs=usage, **server)
    agent = FunctionAgent(
        name="support", llm=model, tools=[search, refund], streaming=mode == "streamed"
    )
    print(await agent.run(prompt))


asyncio.run(main())
