import sys

from agents.mcp import MCPServerStdio, MCPUtil

from tests.frameworks.mcp_tools import check_each_call_counts_once
from tests.support.mcp_sessions import SERVER


async def test_an_mcp_tool_counts_once_and_sends_its_trace(driver, model, exported):
    command = {"command": sys.executable, "args": [SERVER]}
    async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
        await check_each_call_counts_once(driver, model, exported, driver.build([server]))
        exported.forget()

        agent = driver.build()
        tools = {
            tool.name: MCPUtil.to_function_tool(tool, server, False)
            for tool in await server.list_tools()
        }
        tools["divide"].name = "share"  # As when the SDK cuts a long name short.
        agent.tools = list(tools.values())
        await check_each_call_counts_once(driver, model, exported, agent, ("share", "meta"))
