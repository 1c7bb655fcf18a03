"""Pydantic AI reaches MCP servers through FastMCP's client."""

import sys

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from mcp import MCPError
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

import agent_otel as ao
from tests.frameworks.mcp_tools import check_each_call_counts_once
from tests.support.mcp_sessions import SERVER

OPTIONS = {"keep_alive": False, "log_file": sys.__stderr__}


@pytest.mark.filterwarnings("error::DeprecationWarning:agent_otel")
async def test_a_renamed_or_prefixed_mcp_tool_counts_once_and_sends_its_trace(
    driver, model, exported
):
    transport = StdioTransport(sys.executable, [SERVER], **OPTIONS)
    tools = MCPToolset(transport, init_timeout=120).renamed({"share": "divide"}).prefixed("sums")
    agent = Agent(driver.chat_model(), name="worker", toolsets=[tools], retries=3)
    ao.instrument()  # FastMCP's own spans are watched too.
    names = ("sums_share", "sums_meta")
    await check_each_call_counts_once(driver, model, exported, agent, names, "fastmcp")


async def test_fastmcps_own_spans_have_no_content(driver, exported):
    async with Client(StdioTransport(sys.executable, [SERVER], **OPTIONS)) as client:
        with pytest.raises(MCPError, match="CANARY"):
            await client.read_resource("people://CANARY")

    seen = exported()
    assert "fastmcp" in {span.scope for span in seen.named("resources/read")}
    assert b"CANARY" not in seen.raw
