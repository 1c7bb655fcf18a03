"""CrewAI cuts a long name short, so that its end is no longer the server's name for the tool."""

import sys

from crewai.mcp.client import MCPClient
from crewai.mcp.transports.stdio import StdioTransport
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.utilities.string_utils import sanitize_tool_name

import agent_otel as ao
from tests.frameworks.tools import ANSWER
from tests.support.mcp_sessions import SERVER
from tests.support.model_script import Call, Say, Use


async def test_an_mcp_tool_with_a_long_name_counts_once(driver, model, exported):
    def connect():
        return MCPClient(StdioTransport(sys.executable, [SERVER]), connect_timeout=120)

    tool = MCPNativeTool(connect, "meta", {}, "sums" * 16)
    script = model.script(Use(Call(sanitize_tool_name(tool.name))), Say(ANSWER))
    await driver.run(ao.instrument(driver.build([tool])), script.prompt)

    [call] = exported().tool_calls
    assert call.attributes["mcp.method.name"] == "tools/call"
