"""A support agent. Its arguments are a question and a budget in dollars."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import mcp
import openai
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from mcp.client.stdio import stdio_client

import agent_otel as ao

chat = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)
summary = ChatPromptTemplate([("user", "Summarise: {text}")]) | chat | StrOutputParser()
manuals = InMemoryVectorStore(
    OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
)
manuals.store["1"] = {"id": "1", "vector": [0.6, 0.8], "text": "Returns", "metadata": {}}
pool, gpt, claude = ThreadPoolExecutor(3), openai.OpenAI(), anthropic.AsyncAnthropic()
tickets = mcp.StdioServerParameters(
    command=sys.executable,
    args=["-m", "agent_otel", "run", str(Path(__file__).with_name("tickets.py"))],
    env=dict(os.environ),
)


def search(text: str) -> str:
    """Search the manuals."""
    return manuals.as_retriever().invoke(text)[0].page_content


async def digest(text: str) -> str:
    """Summarise a thread."""
    return "".join([chunk async for chunk in summary.astream({"text": text})])


def classify(text: str) -> str:
    """Take three votes."""

    def vote(_):
        messages = [{"role": "user", "content": text}]
        return gpt.chat.completions.create(model="gpt-4o-mini", messages=messages)

    return " ".join(answer.choices[0].message.content for answer in pool.map(vote, range(3)))


async def review(text: str) -> str:
    """Get a second opinion."""
    messages = [{"role": "user", "content": text}]
    answer = await claude.messages.create(
        model="claude-haiku-4-5", max_tokens=999, messages=messages
    )
    return answer.content[0].text


async def file_ticket(text: str) -> str:
    """File a ticket."""
    async with stdio_client(tickets) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        return (await session.call_tool("open_ticket", {"text": text})).content[0].text


async def main(question, dollars):
    agent = create_agent(chat, [search, digest, classify, review, file_ticket], name="support")
    ao.setup()
    ao.instrument(agent, hooks=ao.policies.budget(cost=float(dollars)))
    try:
        state = await agent.ainvoke({"messages": [("user", question)]})
        print(state["messages"][-1].text)
    except ao.Stop as stop:
        print("stopped by", stop.by)


asyncio.run(main(*sys.argv[1:]))
