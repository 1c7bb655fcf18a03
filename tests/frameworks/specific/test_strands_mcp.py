"""Strands runs each MCP session on a thread and an event loop of its own."""

from mcp.client.stdio import stdio_client
from strands.tools.mcp import MCPAgentTool, MCPClient

from tests.frameworks.mcp_tools import check_each_call_counts_once
from tests.support.mcp_sessions import command


async def test_a_renamed_or_prefixed_mcp_tool_counts_once_and_sends_its_trace(
    driver, model, exported
):
    with MCPClient(lambda: stdio_client(command(None)), prefix="sums") as client:
        agent = driver.build()
        tools = {tool.tool_name: tool for tool in client.list_tools_sync()}
        renamed = MCPAgentTool(tools["sums_divide"].mcp_tool, client, name_override="share")
        agent.tool_registry.process_tools([renamed, tools["sums_meta"]])
        await check_each_call_counts_once(driver, model, exported, agent, ("share", "sums_meta"))
