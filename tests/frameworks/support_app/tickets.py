"""The support agent's MCP server, which asks a model too. It does not import agent_otel."""

import openai
from mcp.server.mcpserver import MCPServer

server = MCPServer("tickets")


@server.tool()
def open_ticket(text: str) -> str:
    """Open a ticket, and give its title."""
    messages = [{"role": "user", "content": text}]
    answer = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
    return answer.choices[0].message.content


server.run()
