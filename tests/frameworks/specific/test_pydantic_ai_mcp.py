"""Pydantic AI reaches MCP servers through FastMCP's client."""

import sys

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

import agent_otel as ao
from tests.frameworks.mcp_tools import check_each_call_counts_once
from tests.support.mcp_sessions import SERVER


@pytest.mark.filterwarnings("error::DeprecationWarning:agent_otel")
async def test_a_prefixed_mcp_tool_counts_once_and_sends_its_trace(driver, model, exported):
    transport = StdioTransport(sys.executable, [SERVER], keep_alive=False, log_file=sys.__stderr__)
    tools = MCPToolset(transport, init_timeout=120).prefixed("sums")
    agent = Agent(driver.chat_model(), name="worker", toolsets=[tools], retries=3)
    ao.instrument()  # FastMCP's own spans are watched too.
    await check_each_call_counts_once(driver, model, exported, agent, "sums_", "fastmcp")
